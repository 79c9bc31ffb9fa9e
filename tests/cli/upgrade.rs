//! `jobgate upgrade`.

use jobgate::testing::TestRedis;

use crate::{fleet::Fleet, support::redis};

#[tokio::test]
async fn upgrade_asks_before_it_shuts_the_first_release_out() {
    let (fleet, old) = (Fleet::new().await, TestRedis::start());
    redis::<()>(&old, &["HSET", "jobgate:{registry}", "format", "1", "version", "1"]);
    let format = || redis::<u32>(&old, &["HGET", "jobgate:{registry}", "format"]);
    let upgrade = format!("jobgate --url {} upgrade", old.url());

    let refused = fleet.shell(&format!("echo n | {upgrade}")).await;
    assert!(refused.code == 1 && refused.err.contains("shut out") && format() == 1, "{refused:?}");
    assert_eq!(fleet.run(&format!("{upgrade} --yes")).await, "The fleet is at storage format 2.\n");
    assert_eq!(format(), 2);
}
