//! Each command, its messages and its exit code.

use jobgate::{Gate, testing::eventually};
use serde_json::{Value, json};

use crate::{
    fleet::{Fleet, job},
    support::*,
};

async fn with_backlog() -> Fleet {
    let fleet = Fleet::new().await;
    enqueue(&fleet.gate, (0..6).map(|n| job("SyncTenant", ("acme", 2, format!("secret{n}"))))).await;
    fleet.gate.shutdown().await.unwrap();
    fleet
}

#[tokio::test]
async fn status_why_and_jobs_show_a_backlog_and_hide_its_arguments() {
    let fleet = with_backlog().await;
    let status: Value = serde_json::from_str(&fleet.run("jobgate status --json").await).unwrap();
    let totals = ["parked", "ready", "running", "set_aside", "width"].map(|total| &status[total]);
    assert_eq!(json!(totals), json!([4, 2, 0, 0, 2]));
    assert!(fleet.run("jobgate status").await.contains("No resume loop is alive"));
    assert!(fleet.run("jobgate status SyncTenant").await.contains("key limit 2 (function)"));
    assert_eq!(fleet.run("jobgate status --watch --json | head -2").await.lines().count(), 2);

    for line in ["jobgate jobs SyncTenant", "jobgate jobs SyncTenant tenant/acme --json"] {
        let jobs = fleet.run(line).await;
        assert!(jobs.matches("parked").count() == 4 && !jobs.contains("secret"), "{jobs}");
    }
    assert!(fleet.run("jobgate jobs SyncTenant --state Parked --args -n 1 --skip 1").await.contains("secret3"));

    let _running = start_together(&fleet.gate, std::iter::from_fn(|| fleet.fetch("default"))).await;
    let why = fleet.run("jobgate why SyncTenant").await;
    assert!(why.starts_with("4 jobs are parked, the oldest for "), "{why}");
    fleet.run(why.split("To change that: ").nth(1).unwrap()).await;
    assert_eq!(counts(&fleet.gate).await, (2, 2, 2));
}

#[tokio::test]
async fn each_control_says_what_is_now_in_force_and_goes_on_the_record() {
    let fleet = Fleet::new().await;
    for (words, says) in [
        ("defer Report --allow 25", "Report: limit 2 (defer flag); deferred, 25% allowed (operator); 0 running"),
        ("defer ' Report ' --allow '50 %'", "limit 4 (defer flag)"),
        ("ramp Report --over '1 Hour'", "limit 4 (defer flag); deferred, 50% allowed, ramp ends in "),
        ("undefer Report", "limit 8 (constant); 0 running"),
        ("pause Report --for 10m", "limit 0 (override); override ends in "),
        ("unpause Report", "limit 8 (constant)"),
        ("limit Report --to 20", "limit 20 (override)"),
        ("limit Report --to -1", "limit unlimited (override)"),
        ("limit Report --clear", "limit 8 (constant)"),
        ("refresh SyncTenant tenant/a --to 3", "tenant/a: limit 3 (refresh)"),
        ("rate SyncTenant tenant/a --to '5 per minute' --burst 2", "rate 5/min, burst 2"),
        ("rate SyncTenant tenant/a --clear", "(refresh); 0 running"),
        ("queue-depth Report --to 100", "fewer than 100 jobs"),
        ("drop Report --yes", "dropping new jobs (operator)"),
        ("undrop Report --by on-call -m 'all clear'", "limit 8 (constant); 0 running"),
    ] {
        let said = fleet.run(&format!("jobgate {words}")).await;
        assert!(said.contains(says), "{words}: {said}");
    }
    fleet.run("jobgate rate Report --to 5/min").await;
    let status: Value = serde_json::from_str(&fleet.run("jobgate status Report --json").await).unwrap();
    assert_eq!(status["rate"], json!({"count": 5, "period": 60.0, "burst": 1}));
    let changes: Value = serde_json::from_str(&fleet.run("jobgate changes --json").await).unwrap();
    assert_eq!(changes.as_array().unwrap().len(), 16);
    assert_eq!(
        json!([changes[1]["who"], changes[1]["what"], changes[1]["why"]]),
        json!(["on-call", "undrop", "all clear"])
    );
}

#[tokio::test]
async fn a_bad_value_says_what_is_allowed_and_changes_nothing() {
    let fleet = Fleet::new().await;
    for (words, code, says) in [
        ("defer Report --allow 120%", 2, "from 0 to 100"),
        ("defer Report --allow -5", 2, "from 0 to 100"),
        ("limit Report --to 1.5", 2, "a whole number"),
        ("limit Report --to 3 --for 5", 2, "such as 90s"),
        ("limit Report --to 3 --for 0s", 2, "invalid duration"),
        ("rate Report --to 5", 2, "such as 10/s"),
        ("rate Report --to 5/s --burst 0", 2, "at least 1"),
        ("why reprot", 4, "did you mean Report?"),
        ("purge SyncTenants --yes", 4, "did you mean SyncTenant?"),
        ("status --url nonsense", 2, "invalid state URL"),
    ] {
        let output = fleet.shell(&format!("jobgate {words}")).await;
        assert!(output.code == code && output.err.contains(says), "{words}: {output:?}");
    }
    assert!(fleet.gate.changes(1).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_worker_never_seen_is_deferred_with_a_warning() {
    let fleet = Fleet::new().await;
    let output = fleet.shell("jobgate defer report").await;
    assert!(output.code == 0 && output.err.contains("did you mean Report?"), "{output:?}");
    assert_eq!(fleet.gate.status().await.unwrap().groups.len(), 3);
    fleet.run("jobgate forget report --yes").await;
    assert_eq!(fleet.gate.status().await.unwrap().groups.len(), 2);
}

#[tokio::test]
async fn a_destructive_command_says_how_many_and_asks() {
    let fleet = with_backlog().await;
    assert!(fleet.run("jobgate purge SyncTenant --dry-run --yes").await.contains("would discard 4 parked jobs"));
    for line in ["jobgate purge SyncTenant", "echo n | jobgate purge SyncTenant"] {
        let output = fleet.shell(line).await;
        assert!(output.code == 1 && output.err.contains("will discard 4 parked jobs of SyncTenant"), "{output:?}");
    }
    assert_eq!(fleet.shell("jobgate drop SyncTenant").await.code, 1);
    assert_eq!((counts(&fleet.gate).await.2, fleet.gate.changes(1).await.unwrap().len()), (4, 0));
    assert_eq!(
        fleet.run("echo ' Yes' | jobgate purge SyncTenant tenant/acme --matching secret3").await,
        "Discarded 1.\n"
    );
    fleet.says("purge SyncTenant -y", &["Discarded 3.\n2 ready jobs remain"]).await;
}

#[tokio::test]
async fn a_users_text_cannot_drive_the_terminal_and_a_suggested_command_still_works() {
    let fleet = Fleet::new().await;
    enqueue(&fleet.gate, (0..2).map(|_| job("SyncTenant", ("\x1b[2J\n'$(exit 9)", 1)))).await;
    let _running = start(&fleet.gate, fleet.fetch("default").unwrap()).await.unwrap();
    let why = fleet.run("jobgate why SyncTenant").await;
    fleet.run(&format!("{} -m $'\\e[31m'", why.split("To change that: ").nth(1).unwrap().trim())).await;
    assert_eq!(counts(&fleet.gate).await, (1, 1, 0));
    let shown = why + &fleet.run("jobgate status SyncTenant; jobgate jobs SyncTenant --args; jobgate changes").await;
    assert!(!shown.contains('\x1b'), "{shown}");
}

#[tokio::test]
async fn redis_being_away_is_one_line_without_the_password() {
    let mut fleet = Fleet::new().await;
    redis::<()>(&fleet.state, &["CONFIG", "SET", "requirepass", "right"]);
    let address = format!("127.0.0.1:{}", fleet.state.port());
    for scheme in ["redis", "killed", "redis+cluster"] {
        if scheme == "killed" {
            fleet.state.kill();
        }
        let url = format!("{}://:hunter2@{address}", scheme.replace("killed", "redis"));
        let output = fleet.shell(&format!("JOBGATE_URL={url} jobgate status")).await;
        assert_eq!((output.code, output.err.lines().count()), (3, 1), "{output:?}");
        assert!(output.err.contains(&address) && !output.err.contains("hunter2"), "{output:?}");
        assert!(!fleet.run(&format!("JOBGATE_URL={url} jobgate status --help")).await.contains("hunter2"));
    }
}

#[tokio::test]
async fn doctor_passes_a_sound_state_and_fails_a_damaged_one() {
    let fleet = with_backlog().await;
    redis::<()>(&fleet.state, &["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let sound = fleet.run("jobgate doctor").await;
    assert!(sound.contains("maxmemory-policy volatile-lru") && sound.ends_with("Faults: 0.\n"), "{sound}");
    redis::<()>(&fleet.state, &["DEL", "jobgate:group:{SyncTenant}:ready"]);
    let output = fleet.shell("jobgate doctor").await;
    assert!(output.code == 1 && output.out.contains("fault: SyncTenant: an index out of step"), "{output:?}");
}

#[tokio::test]
async fn the_resume_loop_process_pushes_what_a_gate_without_a_queue_freed_and_stops_on_sigterm() {
    let fleet = with_backlog().await;
    let operator = Gate::builder(fleet.state.url()).connect().await.unwrap();
    operator.scope("SyncTenant").key("tenant/acme").override_limit(6, None).await.unwrap();
    let mut process = fleet.command("jobgate").arg("resume-loop").env("RUST_LOG", "warn").spawn().unwrap();
    eventually("all six are queued", async || redis::<u64>(&fleet.queue, &["LLEN", "queue:default"]) == 6).await;
    fleet.run(&format!("kill -TERM {}", process.id().unwrap())).await;
    assert!(process.wait().await.unwrap().success());
    assert!(fleet.run("jobgate completions Bash").await.contains("queue-depth"));
}
