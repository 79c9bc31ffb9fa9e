#[allow(dead_code, reason = "the fault tests use the rest")]
#[path = "../../tests/faults/rig/proxy.rs"]
mod proxy;

use self::proxy::Proxy;
use super::*;
use crate::testing::{TestRedis, eventually};

#[tokio::test]
async fn an_expected_reply_may_outlast_the_time_out_and_holds_up_no_other_call() {
    const BYTES: usize = 12 << 20;
    let redis = TestRedis::start();
    let proxy = Proxy::to(redis.port());
    proxy.throttle(5_000_000);
    let link = Link::new("url", &proxy.url()).unwrap();
    link.command::<()>(redis::cmd("SETRANGE").arg("large").arg(BYTES - 1).arg("x")).await.unwrap();

    let (get, patient) = (Cmd::get("large"), link.expecting(BYTES));
    let small_call = async {
        eventually("the reply is on its way", async || proxy.carried() > 100_000).await;
        link.command::<()>(&redis::cmd("PING")).await.map(|()| proxy.carried())
    };
    let (large, carried_by_then) = tokio::try_join!(patient.command::<Vec<u8>>(&get), small_call).unwrap();
    assert_eq!(large.len(), BYTES);
    assert!(carried_by_then < BYTES as u64);
    assert!(link.command::<Vec<u8>>(&get).await.is_err(), "the link is not slow enough to show anything");
}
