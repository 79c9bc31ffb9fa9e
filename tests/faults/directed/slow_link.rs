//! Large jobs on a link of 40 Mbit/s.

use jobgate::{
    Queue, Sidekiq,
    testing::{TestRedis, eventually},
};

use crate::rig::{proxy::Proxy, server::ask};

#[tokio::test]
async fn a_push_may_outlast_the_time_out_and_holds_up_no_other() {
    let redis = TestRedis::start();
    let proxy = Proxy::to(redis.port());
    proxy.throttle(5_000_000);
    let queue = Sidekiq::new(&proxy.url()).unwrap();
    let [large, small] = [12 << 20, 1].map(|bytes| [Sidekiq::job("W", "default", ["x".repeat(bytes)]).unwrap()]);
    let push_small = async {
        eventually("the large job is on its way", async || proxy.carried() > 100_000).await;
        queue.push(&small).await
    };
    tokio::try_join!(queue.push(&large), push_small).unwrap();
    let newest_first: Vec<String> = ask(&redis, &["LRANGE", "queue:default", "0", "-1"]).unwrap();
    assert_eq!(Vec::from_iter(newest_first.iter().map(|job| job.len() > 1 << 20)), [true, false]);
}
