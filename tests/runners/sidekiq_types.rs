//! Rules and jobs made from a rusty-sidekiq worker's type.

use std::time::Duration;

use jobgate::{Enqueued, Sidekiq, async_trait};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sidekiq::{Scheduled, Worker, WorkerOpts};

use crate::{
    queues::now,
    sidekiq::pool,
    sidekiq_jobs::App,
    support::{counts_become, redis},
};

/// Read from the whole array of arguments, `tenant` would be the object around it.
#[derive(Deserialize, Serialize)]
struct Prompt {
    tenant: Value,
}

struct LLMJob;

#[async_trait]
impl Worker<Prompt> for LLMJob {
    fn opts() -> WorkerOpts<Prompt, Self> {
        WorkerOpts::new().queue("models").retry(3).retry_queue("slow")
    }

    async fn perform(&self, _: Prompt) -> sidekiq::Result<()> {
        std::future::pending().await
    }
}

fn prompt(tenant: u64) -> Prompt {
    Prompt { tenant: tenant.into() }
}

#[tokio::test]
async fn a_rule_from_the_type_limits_the_class_that_rusty_sidekiq_uses() {
    let by_tenant = Sidekiq::keyed_rule::<LLMJob, _>(|prompt| format!("tenant/{}", prompt.tenant));
    let app = App::start([by_tenant.key_limit(1)]).await;
    app.gate.scope("LlmJob").key("tenant/7").pause(None).await.unwrap();
    let _consumer = app.consumer("models", |processor| processor.register(LLMJob)).await;
    LLMJob::perform_async(&pool(&app.queue, None).await, prompt(7)).await.unwrap();
    counts_become(&app.gate, (0, 0, 1)).await;

    for outcome in [Enqueued::Ready, Enqueued::Parked] {
        assert_eq!(app.gate.enqueue(Sidekiq::job_for::<LLMJob, _>(prompt(8)).unwrap()).await.unwrap(), outcome);
    }
    counts_become(&app.gate, (1, 0, 2)).await;
}

#[tokio::test]
async fn a_job_from_the_type_has_its_options_and_can_be_delayed() {
    let app = App::start([Sidekiq::rule::<LLMJob, _>().limit(0)]).await;
    let (job, hour, began) = (Sidekiq::job_for::<LLMJob, _>(prompt(7)).unwrap(), Duration::from_secs(3600), now());
    assert!(Sidekiq::delay(job.clone(), Duration::MAX).is_err());
    assert_eq!(app.gate.enqueue(Sidekiq::delay(job.clone(), hour).unwrap()).await.unwrap(), Enqueued::Scheduled);

    let (json, due): (String, f64) = redis(&app.queue, &["ZRANGE", "schedule", "0", "-1", "WITHSCORES"]);
    assert!((began - 2..=now()).contains(&((due * 1000.0) as u64 - 3_600_000)), "{due}");
    let stored: Value = serde_json::from_str(&json).unwrap();
    let fields = ["class", "jid", "queue", "retry", "retry_queue", "args"].map(|name| &stored[name]);
    assert_eq!(json!(fields), json!(["LlmJob", job.id(), "models", 3, "slow", [{"tenant": 7}]]));
    assert!(stored["created_at"].as_f64().unwrap() < due);

    let _consumer = app.consumer("models", |processor| processor.register(LLMJob)).await;
    let later = sidekiq::periodic::Utc::now() + 2 * hour;
    Scheduled::new(pool(&app.queue, None).await).enqueue_jobs(later, &vec!["schedule".into()]).await.unwrap();
    counts_become(&app.gate, (0, 0, 1)).await;
}

#[test]
fn a_worker_with_unique_for_is_refused_rather_than_enqueued_twice() {
    struct Once;

    #[async_trait]
    impl Worker<()> for Once {
        fn opts() -> WorkerOpts<(), Self> {
            WorkerOpts::new().unique_for(Duration::from_secs(60))
        }

        async fn perform(&self, (): ()) -> sidekiq::Result<()> {
            Ok(())
        }
    }

    assert!(Sidekiq::job_for::<Once, _>(()).unwrap_err().to_string().contains("`unique_for`"));
}
