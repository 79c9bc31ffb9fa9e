//! What jobs ask for shows in `why` and in `status`.

use std::time::Duration;

use jobgate::{Rate, Rule, testing::eventually};

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_back_off_is_shown_with_its_end() {
    let fleet = Fleet::with([by_tenant("Hook")]).await;
    enqueue(&fleet.gate, [job("Hook", ["acme"])]).await;
    let running = start(&fleet.gate, fleet.fetch("default").unwrap()).await.unwrap();
    running.lease.back_off(HOUR).unwrap();
    let _ = running.end().await;
    counts_become(&fleet.gate, (0, 0, 1)).await;
    let why = fleet.says("why Hook", &["because a job has backed off, which holds the key tenant/acme for "]).await;
    fleet.says("status Hook", &["tenant/acme", "back-off ends in "]).await;
    fleet.says("jobs Hook", &["back-offs: 1"]).await;
    assert!(why.ends_with("To change that: jobgate end-hold Hook tenant/acme\n"), "{why}");
    fleet.says("end-hold Hook tenant/acme --by ana", &["1 ready, 0 parked", "Ended: the hold."]).await;
    fleet.says("end-hold Hook tenant/acme", &["Nothing changed: it has no hold"]).await;
    fleet.says("changes", &["ana", "Hook tenant/acme", "end the hold"]).await;
}

#[tokio::test]
async fn priorities_names_and_weights_are_shown() {
    let rule = by_tenant("Mail").limit(1).priority(|job| Ok(job.arg::<String>(1)?.parse()?));
    let fleet = Fleet::with([rule.unique(|job| Ok(job.arg::<u32>(2)?.to_string()))]).await;
    let priorities = ["normal", "high", "high", "low"].into_iter().zip(0..);
    enqueue(&fleet.gate, priorities.map(|(priority, name)| job("Mail", ("acme", priority, name)))).await;
    let _running = start(&fleet.gate, fleet.fetch("default").unwrap()).await.unwrap();
    fleet.says("weight Mail tenant/acme --to 4", &["In force: weight 4"]).await;
    let order = ["2 jobs of high priority go first", "1 job of low priority goes last", "a weight of 4", "are unique"];
    fleet.says("why Mail", &order).await;
    fleet.says("status Mail", &["unique jobs", "weight 4; 2 of high priority; 1 of low priority"]).await;
}

#[tokio::test]
async fn every_rate_is_shown_and_the_debt_that_a_cost_left() {
    let rate = |text: &str, burst| text.parse::<Rate>().unwrap().with_burst(burst).unwrap();
    let rule = Rule::worker("Llm").rates([rate("10/h", 5), rate("30/h", 30)]).cost(|job| Ok(job.arg(0)?));
    let fleet = Fleet::with([rule]).await;
    enqueue(&fleet.gate, [job("Llm", [25]), job("Llm", [3])]).await;
    let _running = start(&fleet.gate, fleet.fetch("default").unwrap()).await.unwrap();
    let rates =
        ["Llm is held to 10/1h, burst 5, where jobs' costs have left a debt of 20", "burst 30, of which 5 is left"];
    fleet.says("why Llm", &rates).await;
    fleet.says("status", &["rate 10/1h, burst 5 (debt of 20, next start in ", " and 30/1h, burst 30"]).await;
    fleet.says("jobs Llm --state parked", &["cost 3"]).await;
}

#[tokio::test]
async fn permits_that_are_held_and_awaited_are_shown() {
    let fleet = Fleet::with([by_tenant("Api").key_limit(1)]).await;
    let _held = fleet.gate.permit("Api", ["acme"], Duration::ZERO).await.unwrap();
    let look = async {
        let both = "1 running under a permit; 1 waiting for a permit";
        eventually("`status` shows both", async || fleet.run("jobgate status Api").await.contains(both)).await;
        fleet.says("why Api", &["1 running, 1 of them under a permit", "callers that wait for a permit"]).await;
    };
    tokio::select! {
        _ = fleet.gate.permit("Api", ["acme"], HOUR) => unreachable!(),
        () = look => {}
    }
}
