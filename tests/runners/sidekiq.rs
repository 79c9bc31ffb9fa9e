//! rusty-sidekiq.

use std::sync::Arc;

use jobgate::{
    Gate, Job, Sidekiq, async_trait,
    testing::{Probe, Runner, TestRedis, check_conformance},
};
use sidekiq::{
    ChainIter, Processor, ProcessorConfig, RedisConnectionManager, RedisPool, Scheduled, ServerMiddleware, WorkerRef,
};

pub async fn pool(redis: &TestRedis, namespace: Option<&str>) -> RedisPool {
    let mut builder = bb8::Pool::builder().max_size(32);
    if let Some(namespace) = namespace {
        builder = builder.connection_customizer(sidekiq::with_custom_namespace(namespace.into()));
    }
    builder.build(RedisConnectionManager::new(redis.url()).unwrap()).await.unwrap()
}

struct RustySidekiq {
    redis: TestRedis,
    pool: RedisPool,
}

/// Middleware stands in for a worker, which would see neither the id nor the count of retries.
struct Handler(Probe);

#[async_trait]
impl ServerMiddleware for Handler {
    async fn call(&self, _: ChainIter, job: &sidekiq::Job, _: Arc<WorkerRef>, _: RedisPool) -> sidekiq::Result<()> {
        let (number,) = serde_json::from_value(job.args.clone())?;
        Ok(self.0.run(number, &job.jid, job.retry_count.map_or(0, |count| count + 1)).await?)
    }
}

#[async_trait]
impl Runner for RustySidekiq {
    type Queue = Sidekiq;

    async fn start() -> Self {
        let redis = TestRedis::start();
        Self { pool: pool(&redis, None).await, redis }
    }

    fn queue(&self) -> Sidekiq {
        Sidekiq::new(&self.redis.url()).unwrap()
    }

    fn job(&self, number: u32) -> Job {
        Sidekiq::job(Probe::WORKER, "default", number).unwrap()
    }

    async fn enqueue_directly(&self, number: u32) {
        sidekiq::perform_async(&self.pool, Probe::WORKER.into(), "default".into(), number).await.unwrap();
    }

    async fn consume(&self, gate: Gate, concurrency: usize, probe: Probe) {
        let config = ProcessorConfig::default().num_workers(concurrency);
        let mut processor = Processor::new(pool(&self.redis, None).await, vec!["default".into()]).with_config(config);
        gate.attach_to_sidekiq(&mut processor).await;
        processor.using(Handler(probe.clone())).await;
        let stop = processor.get_cancellation_token();
        let stop = async {
            probe.stopping().await;
            stop.cancel();
        };
        tokio::join!(stop, processor.run());
    }

    async fn hasten_retries(&self) {
        let later = sidekiq::periodic::Utc::now() + std::time::Duration::from_secs(3600);
        Scheduled::new(self.pool.clone()).enqueue_jobs(later, &vec!["retry".into()]).await.unwrap();
    }
}

#[tokio::test]
async fn conforms() {
    check_conformance::<RustySidekiq>().await;
}
