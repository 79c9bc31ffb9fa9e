//! The runbook, command by command, against a running fleet.

use jobgate::{Performed, testing::eventually};

use crate::{
    fleet::{Fleet, job},
    support::*,
};

#[tokio::test(flavor = "multi_thread")]
async fn the_runbook_works_as_written() {
    let fleet = Fleet::new().await;
    let _running = fleet.consume();
    let mail = async || fleet.gate.scope("Mail").status().await.unwrap();
    let mut checked = 0;
    for line in include_str!("../../docs/runbook.md").lines().filter(|line| line.starts_with("jobgate ")) {
        let command = line.split(" #").next().unwrap().trim();
        if command.ends_with("--watch") {
            assert!(fleet.run(&format!("{command} | head -5")).await.contains("Mail"));
            continue;
        }
        let printed = fleet.run(&format!("{command} <<< y")).await;
        checked += 1;
        match command.split(" -m ").next().unwrap() {
            "jobgate defer Mail" => {
                eventually("the fleet has the flag", async || fleet.gate.is_gated("Mail", None)).await;
                enqueue(&fleet.gate, (0..300).map(|n| job("Mail", [if n < 100 { "newsletter" } else { "receipt" }])))
                    .await;
                assert_eq!(mail().await.parked, 300);
                assert_eq!(fleet.gate.perform(job("SyncTenant", [[0]]), async |_| ()).await, Performed::SetAside);
            }
            "jobgate why Mail" => assert!(printed.contains("300 jobs are parked") && printed.contains("undefer Mail")),
            "jobgate drop Mail" => {
                assert_eq!(enqueue(&fleet.gate, [job("Mail", [0])]).await, [jobgate::Enqueued::Dropped])
            }
            "jobgate purge Mail --matching newsletter --dry-run" => assert!(printed.contains("100 parked jobs")),
            "jobgate purge Mail --matching newsletter" => assert_eq!(mail().await.parked, 200),
            "jobgate defer Mail --allow 5%" => assert_eq!(mail().await.limit, 5.into()),
            "jobgate ramp Mail --over 30m" => assert_eq!(mail().await.limit, 5.into()),
            "jobgate undefer Mail" => counts_become(&fleet.gate, (0, 0, 0)).await,
            "jobgate jobs SyncTenant --state set-aside" => assert!(printed.contains("key failed")),
            "jobgate replay SyncTenant" => assert_eq!(printed, "Replayed 1.\n"),
            "jobgate changes" => assert!(printed.contains("the database is lagging")),
            "jobgate key acme" | "jobgate why SyncTenant tenant/acme" => assert!(printed.contains("is idle")),
            "jobgate doctor --repair" => assert!(printed.ends_with("Faults: 0.\n")),
            _ => checked -= 1,
        }
    }
    assert_eq!(checked, 14, "a step that this test checks has left the runbook");
}
