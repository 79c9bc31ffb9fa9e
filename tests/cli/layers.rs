//! Controls are layers, and each command says what it did to them.

use jobgate::{Rule, testing::eventually};

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

async fn recorded(fleet: &Fleet) -> Vec<String> {
    fleet.gate.changes(2000).await.unwrap().into_iter().rev().map(|change| change.what).collect()
}

#[tokio::test]
async fn a_pause_never_shortens_a_longer_one() {
    let fleet = Fleet::new().await;
    let unchanged = "Nothing changed: it is already paused for at least that long.";
    fleet.says("pause Report --for 2h --by ana", &["In force: paused (ends in "]).await;
    fleet.says("pause Report --for 1s --by bo", &[unchanged, "In force: paused (ends in 1h 59m; set by ana"]).await;
    fleet
        .says("pause Report --by bo", &["Replaced: paused (ends in ", "set by ana", "In force: paused (set by bo"])
        .await;
    fleet.says("pause Report --for 1s", &[unchanged, "In force: paused (set by bo"]).await;
    assert_eq!(recorded(&fleet).await, ["pause for 2h", "pause"]);
}

#[tokio::test]
async fn a_pause_covers_a_limit_and_a_refresh_and_only_unpause_ends_it() {
    let fleet = Fleet::new().await;
    for place in ["Report", "SyncTenant tenant/acme"] {
        let says = async |verb, options, texts: &[&str]| fleet.says(&format!("{verb} {place} {options}"), texts).await;
        says("limit", "--to 1 --by ana", &["limit 1 (override)"]).await;
        says("pause", "--by bo", &["limit 0", "In force: paused", "Beneath the pause: limit 1 (set by ana"]).await;
        says("refresh", "--to 5", &["limit 0", "In force: paused (set by bo", "Beneath the pause: refreshed to 5"])
            .await;
        let uncovered = ["limit 1", "Ended: the pause (set by bo", "In force: limit 1", "Beneath the override: refre"];
        says("unpause", "", &uncovered).await;
        says("pause", "--by cy", &["limit 0"]).await;
        let stays = format!("Still paused: only `jobgate unpause {place}` ends a pause.");
        let beneath = "Beneath the pause: limit 3";
        says("limit", "--to 3", &["limit 0", "Replaced: limit 1", "In force: paused (set by cy", beneath, &stays])
            .await;
        says("limit", "--clear", &["limit 0", "Ended: limit 3", "In force: paused (set by cy", &stays]).await;
        says("limit", "--clear", &["limit 0", "Nothing changed", &stays]).await;
        says("unpause", "", &["Ended: the pause (set by cy"]).await;
    }
}

#[tokio::test]
async fn no_job_starts_until_unpause() {
    let fleet = Fleet::new().await;
    fleet.run("jobgate pause Report").await;
    enqueue(&fleet.gate, (0..3).map(|_| job("Report", [0]))).await;
    for words in [
        "limit Report --to 1",
        "limit Report --to unlimited --for 1h",
        "limit Report --clear",
        "refresh Report --to 9",
        "rate Report --clear",
        "undefer Report",
        "end-hold Report",
    ] {
        fleet.says(words, &["Still paused: only `jobgate unpause Report` ends a pause."]).await;
        assert_eq!(counts(&fleet.gate).await, (0, 0, 3), "{words}");
    }
    assert!(!fleet.says("unpause Report", &["3 ready, 0 parked"]).await.contains("Still"));
}

#[tokio::test]
async fn a_limit_with_an_end_lies_over_one_without() {
    let fleet = Fleet::new().await;
    fleet.run("jobgate limit Report --to 2").await;
    fleet.says("limit Report --to 5 --for 1h", &["In force: limit 5 (ends in ", "Once that ends: limit 2"]).await;
}

#[tokio::test]
async fn a_command_says_when_it_covers_workers_that_it_did_not_name() {
    let member = |worker| by_tenant(worker).in_group("shop");
    let fleet = Fleet::with([Rule::group("shop"), member("Import"), member("Export"), by_tenant("Alone")]).await;
    let key = "This covers that key for every worker of the group shop: Export, Import.";
    fleet.says("pause Import tenant/acme", &[key]).await;
    enqueue(&fleet.gate, [job("Export", ["acme"])]).await;
    assert_eq!(counts(&fleet.gate).await, (0, 0, 1));
    for words in ["limit shop --to 4", "queue-depth Import --to 9"] {
        fleet.says(words, &["This covers every worker of the group shop: Export, Import."]).await;
    }
    for words in ["pause Import", "defer Export", "pause Alone tenant/acme"] {
        assert!(!fleet.says(words, &["In force"]).await.contains("covers"), "{words}");
    }
}

#[tokio::test]
async fn a_command_that_changes_nothing_says_so_and_is_not_recorded() {
    let fleet = Fleet::new().await;
    for (set, clear) in [
        ("pause Report", "unpause Report"),
        ("limit Report --to 3", "limit Report --clear"),
        ("refresh Report --to 3", "limit Report --clear"),
        ("rate Report --to 5/s", "rate Report --clear"),
        ("defer Report --allow 5%", "undefer Report"),
        ("drop Report --yes", "undrop Report"),
        ("queue-depth Report --to 9", "queue-depth Report --clear"),
        ("weight SyncTenant tenant/acme --to 4", "weight SyncTenant tenant/acme --clear"),
    ] {
        let before = recorded(&fleet).await.len();
        for (words, says) in [(set, "\nIn force: "), (clear, "\nEnded: ")] {
            assert!(!fleet.says(words, &[says]).await.contains("Nothing changed"), "{words}");
            fleet.says(words, &["\nNothing changed: "]).await;
        }
        assert_eq!(recorded(&fleet).await.len(), before + 2, "{set}");
    }
}

#[tokio::test]
async fn lifting_one_stop_says_what_still_stops_the_jobs() {
    let fleet = Fleet::with([Rule::group("shop"), by_tenant("Import").in_group("shop")]).await;
    fleet.run("jobgate pause shop --by ana && jobgate defer Import --by bo && jobgate pause shop tenant/a").await;
    let (paused, deferred) = ("the group shop is paused (set by ana", "Import is deferred (set by bo");
    fleet.says("unpause Import tenant/a", &["Ended: the pause", paused, "`jobgate unpause shop`", deferred]).await;
    fleet.says("unpause Import", &["Nothing changed", "In force: deferred (set by bo", paused]).await;
    fleet.says("undefer Import", &["Ended: deferred", paused]).await;
    assert!(!fleet.says("unpause shop", &["Ended: the pause"]).await.contains("Still"));
}

#[tokio::test]
async fn a_defer_and_a_rate_end_by_themselves() {
    let fleet = Fleet::new().await;
    fleet.says("defer Report --for 2h", &["In force: deferred (ends in "]).await;
    fleet.says("rate Report --to 1/h --for 2h", &["In force: rate 1/1h (ends in "]).await;
    enqueue(&fleet.gate, (0..3).map(|_| job("Report", [0]))).await;
    fleet.run("jobgate defer Report --allow 50% --for 200ms && jobgate rate Report --to 2/h --for 200ms").await;
    let _tending = resume_loop(&fleet.gate);
    counts_become(&fleet.gate, (0, 3, 0)).await;
    eventually("no control is left", async || !fleet.run("jobgate status").await.contains("Controls:")).await;
}

#[tokio::test]
async fn a_ramp_starts_from_the_share_now_allowed_and_warns_if_it_lowers_the_limit() {
    let fleet = Fleet::new().await;
    let warning =
        "warning: this ramp lowers the limit of Report from 8 to 1 at first; `jobgate undefer Report` ends it";
    fleet.says("ramp Report --over 7h", &[warning]).await;
    fleet.run("jobgate defer Report --allow 50%").await;
    let said =
        fleet.says("ramp Report --over 7h", &["limit 4", "Ended: deferred, 50%", "on a ramp, 50% allowed"]).await;
    assert!(!said.contains("warning"), "{said}");
}

#[tokio::test]
async fn a_control_shows_who_set_it_and_why_as_typed_after_any_number_of_changes() {
    let fleet = Fleet::new().await;
    let reason = "डेटाबेस धीमा है 👩‍🚒";
    fleet.run(&format!("jobgate pause SyncTenant tenant/acme --by 'अना' -m '{reason}'")).await;
    enqueue(&fleet.gate, [job("SyncTenant", ("acme", 1))]).await;
    let other = fleet.gate.scope("SyncTenant").key("tenant/globex");
    for first in (1..1200_u32).step_by(50) {
        let changes = (first..first + 50).map(|limit| other.override_limit(limit, None));
        futures_util::future::try_join_all(changes).await.unwrap();
    }
    for words in ["status SyncTenant", "why SyncTenant", "key acme", "changes -n 2000"] {
        fleet.says(words, &["अना", reason]).await;
    }
}
