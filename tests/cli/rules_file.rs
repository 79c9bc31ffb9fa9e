//! The commands that take a rules file.

use jobgate::{Gate, Limit, Rule, Sidekiq, testing::eventually};

use crate::{
    fleet::{Fleet, job},
    support::*,
};

fn saved(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// The exit code, and all that it printed.
fn check(text: &str) -> (i32, String) {
    let (file, mut command) = (saved(text), std::process::Command::new(env!("CARGO_BIN_EXE_jobgate")));
    let output = command.args(["rules", "--check"]).arg(file.path()).env_clear().output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed.replace(file.path().to_str().unwrap(), "FILE"))
}

#[test]
fn a_file_is_checked_without_redis() {
    let example = include_str!("../../examples/rules/shop.toml");
    assert_eq!(check(example), (0, "FILE is valid: 2 workers and 1 group.\n".into()));
    assert_eq!(check("[workers.W]\nkey_limit = 1\nfunctions = ['key']").0, 0);
    for (text, says) in [
        (example.replace("limit = 5", "limit = 'five'"), "(FILE, line 9): \"five\" is not a limit"),
        (example.replace("\"shop\"", "\"shops\""), "(FILE, line 7): group needs [groups.\"shops\"]"),
    ] {
        let (code, printed) = check(&text);
        assert!(code == 2 && printed.contains(says), "{printed}");
    }
}

#[test]
fn the_manuals_files_are_valid() {
    let pages = concat!(include_str!("../../docs/rules.md"), include_str!("../../docs/recipes.md"));
    let blocks = Vec::from_iter(pages.split("```toml\n").skip(1));
    assert!(!blocks.is_empty());
    for block in blocks {
        let (code, printed) = check(block.split("```").next().unwrap());
        assert_eq!(code, 0, "{printed}");
    }
}

#[test]
fn a_file_that_is_full_of_rules_is_checked() {
    let text: String = (0..20_000).map(|n| format!("[groups.g{n}]\n[workers.w{n}]\ngroup = 'g{n}'\n")).collect();
    assert_eq!(check(&text), (0, "FILE is valid: 20000 workers and 20000 groups.\n".into()));
}

#[tokio::test]
async fn a_killed_canary_is_shown_and_its_rules_go_with_it() {
    let fleet = Fleet::new().await;
    let file = saved("[workers.Report]\nlimit = 20");
    let mut command = fleet.command("jobgate");
    let mut canary = command.args(["resume-loop", "--rules"]).arg(file.path()).env("RUST_LOG", "warn").spawn().unwrap();
    eventually("its rule is in force", async || fleet.run("jobgate rules").await.contains("limit 20")).await;
    let shown = fleet.run("jobgate rules Report | sed 's|by .*/|by HOST/|'").await;
    let (theirs, ours) = (canary.id().unwrap(), std::process::id());
    let expected = format!("limit 20\n  declared by HOST/{theirs}\n  not in force: limit 8, declared by HOST/{ours}\n");
    assert_eq!(shown, format!("worker Report: {expected}"));
    assert_eq!(fleet.shell("jobgate rules report").await.code, 4);

    // Rather than wait out its lease of 30 s, the test moves that lease's end.
    canary.kill().await.unwrap();
    let roster = "jobgate:{registry}:processes";
    let members: Vec<String> = redis(&fleet.state, &["ZRANGE", roster, "0", "-1"]);
    let member = members.iter().find(|member| member.contains(&format!("/{theirs}/"))).unwrap();
    redis::<()>(&fleet.state, &["ZADD", roster, "1", member]);
    let builder = Gate::builder(fleet.state.url()).queue(Sidekiq::new(&fleet.queue.url()).unwrap());
    let _other = builder.rule(Rule::worker("Report").limit(8)).connect().await.unwrap();
    let rules: serde_json::Value = serde_json::from_str(&fleet.run("jobgate rules Report --json").await).unwrap();
    assert_eq!(rules[0]["in_force"]["settings"], serde_json::json!({"limit": "8"}));
    assert!(fleet.run("jobgate changes").await.contains("rule: limit from 20 to 8"));
}

#[tokio::test]
async fn a_resume_loop_declares_a_files_rules_but_never_one_without_its_function() {
    let fleet = Fleet::new().await;
    let file = saved("[workers.Import]\nlimit = 3\n[workers.Export]\nfunctions = ['limit_with']");
    let builder = Gate::builder(fleet.state.url()).queue(Sidekiq::new(&fleet.queue.url()).unwrap());
    let gate = builder.rule(Rule::worker("Export").limit_with(async |_| Ok(1))).connect().await.unwrap();
    enqueue(&gate, (0..3).map(|n| job("Export", [n]))).await;

    let mut command = fleet.command("jobgate");
    let mut process =
        command.args(["resume-loop", "--rules"]).arg(file.path()).env("RUST_LOG", "warn").spawn().unwrap();
    let limit = async |worker| gate.scope(worker).status().await.map(|status| status.limit);
    eventually("the file's limit is in force", async || limit("Import").await == Ok(Limit::from(3))).await;
    fleet.run(&format!("kill -TERM {}", process.id().unwrap())).await;
    assert!(process.wait().await.unwrap().success());
    assert_eq!((limit("Export").await, counts(&gate).await), (Ok(Limit::from(1)), (0, 1, 2)));

    let refused = fleet.shell("JOBGATE_RULES=absent.toml jobgate resume-loop").await;
    assert!(refused.code == 2 && refused.err.contains("(absent.toml): the file cannot be read"), "{refused:?}");
}
