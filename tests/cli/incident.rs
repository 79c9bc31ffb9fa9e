//! One tenant's jobs and controls among many others, and text that is hard to show.

use std::time::Duration;

use futures_util::future::try_join_all;
use jobgate::{Limit, testing::eventually};

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

#[tokio::test]
async fn a_tenant_whose_jobs_are_all_set_aside_is_shown_with_its_count_and_its_max_wait() {
    let fleet = Fleet::with([by_tenant("Import").limit(0).max_wait(Duration::from_millis(1))]).await;
    let tending = resume_loop(&fleet.gate);
    for (tenant, jobs, all) in [("noisy", 120, 120), ("acme", 3, 123)] {
        enqueue(&fleet.gate, (0..jobs).map(|_| job("Import", [tenant]))).await;
        eventually("they are set aside", async || fleet.gate.status().await.unwrap().set_aside == all).await;
    }
    drop(tending);
    fleet.says("key acme", &["tenant/acme", "3 set aside", "`jobgate replay Import tenant/acme`"]).await;
    assert_eq!(fleet.json("key acme").await[0]["set_aside"], 3);
    assert_eq!(fleet.json("status Import").await["set_aside"], 123);
    let max_wait = "`max_wait` of 1ms";
    let why = ["the key tenant/acme has 3 jobs that are set aside", "3 jobs have the reason", max_wait];
    assert!(!fleet.says("why Import tenant/acme", &why).await.contains("idle"));
    fleet.says("jobs Import tenant/acme", &[max_wait, "come straight back"]).await;
    fleet.says("replay Import tenant/acme --dry-run", &[max_wait, "replay 3 set-aside jobs"]).await;
}

#[tokio::test]
async fn status_lists_every_key_that_has_a_control_and_changes_has_those_of_one_key() {
    let fleet = Fleet::with([by_tenant("Import").limit(0)]).await;
    enqueue(&fleet.gate, (0..50).map(|number| job("Import", [(number / 2).to_string()]))).await;
    fleet.run("jobgate pause Import tenant/small -m 'the very first'").await;
    let busy = fleet.gate.scope("Import").key("tenant/busy");
    try_join_all((1..=120_u32).map(|limit| busy.override_limit(limit, None))).await.unwrap();
    fleet.says("status Import", &["Controls:", "tenant/busy: limit", "tenant/small: paused"]).await;
    assert_eq!(fleet.json("status Import").await["controlled_keys"][1]["name"], "tenant/small");
    assert!(!fleet.says("changes Import tenant/small", &["the very first"]).await.contains("busy"));
    assert!(!fleet.says("changes", &["--skip 20 shows older ones"]).await.contains("the very first"));
    assert!(!fleet.says("changes --skip 120", &["the very first"]).await.contains("--skip"));
}

#[tokio::test]
async fn at_a_terminal_a_ramp_that_would_cut_the_limit_asks_first() {
    let fleet = Fleet::new().await;
    for (answer, limit) in [("n", 8), ("y", 1)] {
        let output =
            fleet.shell(&format!("echo {answer} | script -qec 'jobgate ramp Report --over 7h' /dev/null")).await;
        assert!(output.out.contains("Report is not deferred"), "{output:?}");
        assert_eq!(fleet.gate.scope("Report").status().await.unwrap().limit, Limit::from(limit));
    }
}

#[tokio::test]
async fn an_error_repeats_what_was_typed_briefly_and_harmlessly() {
    let fleet = Fleet::new().await;
    let long = "x".repeat(100_000);
    for text in [&*long, "a\u{1b}[2J\r\n\u{202e}b"] {
        let option = format!("--{text}");
        for words in [
            &[text][..],
            &["pause", text],
            &["why", text],
            &["pause", "Report", &option],
            &["pause", "Report", "key", text],
            &["pause", "Report", "key", "--per", text],
            &["limit", "Report", "--to", text],
            &["rate", "Report", "--to", text],
            &["defer", "Report", "--allow", text],
            &["jobs", "Report", "--state", text],
        ] {
            let output = fleet.command("jobgate").args(words).output().await.unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(!output.status.success() && said.len() < 1000, "{:.20}: {said:.2000}", words[0]);
            assert!(!said.contains(['\u{1b}', '\r', '\u{202e}']), "{said:?}");
        }
    }
    for words in ["why क्षमा⚠️", "limit Report --to क्षमा⚠️"] {
        let said = fleet.shell(&format!("jobgate {words}")).await.err;
        assert!(said.contains("क्षमा⚠️") && !said.contains(r"\u"), "{said}");
    }
}
