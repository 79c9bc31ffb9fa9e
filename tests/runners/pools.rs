//! The gate and its queues on deadpool's pools: the application's own, and those made from a URL.

use std::time::Duration;

use deadpool_redis::{Hook, HookError, Manager, Pool};
use futures_util::future::join_all;
use jobgate::{
    Apalis, Enqueued, GateBuilder, Job, PushError, Queue, Rule, Sidekiq,
    testing::{MemoryQueue, TestRedis, eventually},
};

use crate::support::{counts, keyed, redis, start};

pub fn pool(url: &str, size: usize) -> Pool {
    Pool::builder(Manager::new(url).unwrap()).max_size(size).build().unwrap()
}

fn mail() -> Job {
    Sidekiq::job("Mail", "default", [1]).unwrap()
}

fn builder(pool: &Pool) -> GateBuilder {
    GateBuilder::from_pool(pool.clone()).timeout(Duration::from_secs(30))
}

#[tokio::test]
async fn one_pool_of_one_connection_serves_the_state_and_the_queue_with_its_hooks() {
    let server = TestRedis::start();
    let select = Hook::async_fn(|connection, _| {
        Box::pin(async { redis::cmd("SELECT").arg(5).exec_async(connection).await.map_err(HookError::Backend) })
    });
    let manager = Manager::new(format!("{}?protocol=resp3", server.url())).unwrap();
    let pool = Pool::builder(manager).max_size(1).post_create(select).build().unwrap();
    let builder = builder(&pool).queue(Sidekiq::from_pool(pool.clone())).rule(Rule::worker("Mail").limit(1));
    let gate = builder.connect().await.unwrap();

    // This outlasts the pool's own response time-out.
    redis::<()>(&server, &["CLIENT", "PAUSE", "700", "WRITE"]);
    gate.enqueue(mail()).await.unwrap();
    let large = Sidekiq::job("Mail", "default", ["x".repeat(1 << 20)]).unwrap();
    assert_eq!(gate.enqueue(large).await.unwrap(), Enqueued::Parked);
    gate.shutdown().await.unwrap();
    assert_eq!(counts(&gate).await, (0, 1, 1));
    assert_eq!(gate.audit().await.unwrap().warnings, [""; 0]);
    assert_eq!(redis::cmd("LLEN").arg("queue:default").query_async(&mut pool.get().await.unwrap()).await, Ok(1));
    assert_eq!(redis::<u32>(&server, &["DBSIZE"]), 0);
}

#[tokio::test]
async fn the_gate_keeps_its_connection_until_it_fails() {
    let server = TestRedis::start();
    let pool = pool(&server.url(), 1);
    let gate = builder(&pool).queue(MemoryQueue::default()).rule(Rule::worker("W").limit(0)).connect().await.unwrap();
    {
        let _the_whole_pool = pool.get().await.unwrap();
        gate.enqueue(keyed(1, "")).await.unwrap();
    }
    redis::<()>(&server, &["CLIENT", "KILL", "TYPE", "normal"]);
    gate.enqueue(keyed(2, "")).await.unwrap();
    assert_eq!(counts(&gate).await, (0, 0, 2));
}

#[tokio::test]
async fn leases_are_renewed_while_the_runtime_that_filled_the_pool_is_blocked() {
    let server = TestRedis::start();
    let pool = pool(&server.url(), 2);
    drop(pool.get().await.unwrap());
    let builder = builder(&pool).lease(Duration::from_millis(600)).queue(MemoryQueue::default());
    let gate = builder.rule(Rule::worker("W").limit(1)).connect().await.unwrap();
    let _running = start(&gate, keyed(1, "")).await.unwrap();
    redis::<()>(&server, &["CONFIG", "RESETSTAT"]);
    let deadline = std::time::Instant::now() + Duration::from_secs(20);
    while !redis::<String>(&server, &["INFO", "commandstats"]).contains("cmdstat_eval") {
        assert!(std::time::Instant::now() < deadline, "no lease was renewed");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[tokio::test]
async fn a_push_right_after_its_connection_was_closed_succeeds() {
    let server = TestRedis::start();
    for queue in [Sidekiq::new(&server.url()).unwrap(), Sidekiq::from_pool(pool(&server.url(), 2))] {
        for _ in 0..3 {
            queue.push(&[mail()]).await.unwrap();
            redis::<()>(&server, &["CLIENT", "KILL", "TYPE", "normal"]);
        }
    }
    assert_eq!(redis::<u32>(&server, &["LLEN", "queue:default"]), 6);
}

#[tokio::test]
async fn pushes_that_come_together_share_a_checkout() {
    let server = TestRedis::start();
    let pool = pool(&server.url(), 1);
    let (queue, job) = (Sidekiq::from_pool(pool.clone()), [mail()]);
    assert!(join_all((0..20).map(|_| queue.push(&job))).await.iter().all(Result::is_ok));
    assert_eq!(redis::<u32>(&server, &["LLEN", "queue:default"]), 20);
    assert!(!redis::<String>(&server, &["INFO", "commandstats"]).contains("cmdstat_unwatch"));
    eventually("the connection is back in the pool", async || pool.status().available == 1).await;
}

#[tokio::test]
async fn a_pool_that_gives_no_connection_has_certainly_pushed_nothing() {
    let server = TestRedis::start();
    let (pool, storage) = (pool(&server.url(), 1), crate::apalis::storage(&server, "q").await);
    let (queue, jobs) = (Apalis::from_pool(pool.clone()), [1, 2].map(|n| Apalis::job("W", &storage, n).unwrap()));
    let the_whole_pool = pool.get().await.unwrap();
    assert!(matches!(queue.push(&jobs).await, Err(PushError::NotPushed(_))));
    drop(the_whole_pool);
    queue.push(&jobs).await.unwrap();
    assert_eq!(queue.depth("q").await.unwrap(), Some(2));
}
