//! The manual's query for an autoscaler, as Prometheus evaluates it.

use std::process::Command;

use serde_json::json;

const MANUAL: &str = include_str!("../../docs/metrics.md");

/// KEDA takes an empty answer for 0 unless it is told not to, and any number for the replicas to run.
#[test]
#[ignore = "it needs promtool: scripts/lint runs it"]
fn promtool_gives_the_autoscaler_no_number_during_an_outage() {
    let (_, recipe) = MANUAL.split_once("```promql").unwrap();
    let query = recipe.split("```").next().unwrap();
    // By the minute: all is well, jobs wait, one shard is away, and the whole state Redis is away.
    let series = [
        (r#"jobgate_running_jobs{group="A"}"#, "20 20 20 stale"),
        (r#"jobgate_running_jobs{group="B"}"#, "80 80 stale"),
        (r#"jobgate_width{group="A"}"#, "50 50 50 stale"),
        (r#"jobgate_width{group="B"}"#, "200 200 stale"),
        (r#"jobgate_urgency_seconds{group="A"}"#, "0 60 0 stale"),
        ("jobgate_unreachable_groups", "0 0 1 stale"),
    ];
    let answers = [("0m", Some(5)), ("1m", Some(10)), ("2m", None), ("3m", None)].map(|(time, replicas)| {
        let samples = Vec::from_iter(replicas.map(|replicas| json!({"labels": "{}", "value": replicas})));
        json!({"expr": query, "eval_time": time, "exp_samples": samples})
    });
    let series = series.map(|(series, values)| json!({"series": series, "values": values}));
    let file = tempfile::NamedTempFile::new().unwrap();
    let test = json!({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": answers}]});
    std::fs::write(&file, test.to_string()).unwrap();
    let output = Command::new("promtool").args(["test", "rules"]).arg(file.path()).output();
    let output = output.expect("promtool is on the PATH: install Prometheus");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert!(recipe.contains(r#"ignoreNullValues: "false""#));
}
