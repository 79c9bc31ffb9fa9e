//! `jobgate upgrade`.

use jobgate::testing::TestRedis;

use crate::{fleet::Fleet, support::redis};

#[tokio::test]
async fn only_upgrade_converts_and_it_asks_before_it_shuts_earlier_releases_out() {
    let (fleet, folder) = (Fleet::new().await, tempfile::tempdir().unwrap());
    let snapshot = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format/format-2.rdb");
    std::fs::copy(snapshot, folder.path().join("dump.rdb")).unwrap();
    let old = TestRedis::start_with(&["--dir", folder.path().to_str().unwrap()]);
    let format = || redis::<u32>(&old, &["HGET", "jobgate:{registry}", "format"]);
    let jobgate = format!("jobgate --url {}", old.url());

    for command in ["status", "doctor", "rules", "jobs Mail", "pause Mail"] {
        let refused = fleet.shell(&format!("{jobgate} {command}")).await;
        assert!(refused.code == 1 && refused.err.contains("`jobgate upgrade`"), "{command}: {refused:?}");
    }
    let refused = fleet.shell(&format!("echo n | {jobgate} upgrade")).await;
    assert!(refused.code == 1 && refused.err.contains("shut out") && format() == 2, "{refused:?}");
    for _ in 0..2 {
        assert_eq!(fleet.run(&format!("{jobgate} upgrade --yes")).await, "The fleet is at storage format 3.\n");
    }
    assert!(fleet.run(&format!("{jobgate} jobs Mail")).await.contains("Mail/high"));
}
