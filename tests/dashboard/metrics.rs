//! The metrics of a fleet and of one process.

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
    time::Duration,
};

use jobgate::{Dashboard, Rate, Rule, testing::eventually};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::json;

use crate::{
    http::{Site, assert_has},
    support::{Bench, by_key, job, keyed, start},
};

/// The recorder is the whole program's, so every test's groups are in it.
static RECORDER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().set_buckets(&[0.01, 1.0]).unwrap().install_recorder().unwrap());

/// Each name, and how it must appear in a label.
const AWKWARD_NAMES: [(&str, &str); 5] =
    [(r#"a""#, r#"a\""#), (r#"a\""#, r#"a\\\""#), (r"a\", r"a\\"), (r"a\\", r"a\\\\"), ("é},x=1 #", "é},x=1 #")];

fn of_group(metrics: &str, group: &str) -> String {
    metrics.split_inclusive('\n').filter(|line| line.starts_with('#') || line.contains(&format!("{group:?}"))).collect()
}

fn assert_documented(metrics: &str) {
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(include_str!("../../docs/metrics.md").contains(&format!("| `{name}` |")), "{name} is not documented");
    }
}

#[tokio::test]
async fn a_scrape_has_the_fleets_figures_and_no_key() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(10).key_limit(3), Rule::worker("Gone").limit(1)]).await;
    for id in 0..7 {
        gate.enqueue(keyed(id, "tenant/1")).await.unwrap();
    }
    let _running = start(&gate, bench.pop().await).await.unwrap();
    gate.drop_new_jobs("W", true).await.unwrap();
    gate.enqueue(keyed("dropped", "tenant/1")).await.unwrap();
    let site = Site::of(Dashboard::new(gate.clone())).await;
    let metrics = site.page("/metrics").await;
    assert_documented(&metrics);
    assert_has(
        &metrics,
        &[
            "jobgate_parked_jobs{group=\"W\"} 4\n",
            "jobgate_ready_jobs{group=\"W\"} 2\n",
            "jobgate_running_jobs{group=\"W\"} 1\n",
            "jobgate_set_aside_jobs{group=\"W\"} 0\n",
            "jobgate_limit{group=\"W\"} 10\n",
            "jobgate_width{group=\"W\"} 3\n",
            "jobgate_slots_in_use{group=\"W\"} 3\n",
            "jobgate_worker_limit{group=\"Gone\",worker=\"Gone\"} 1\n",
            "jobgate_dropped_jobs_total{group=\"W\",worker=\"W\"} 1\n",
            "jobgate_reaped_leases_total{group=\"W\"} 0\n",
            "jobgate_resume_loop_last_pass_timestamp_seconds 0\n",
        ],
    );
    assert!(!metrics.contains("tenant"));
}

#[tokio::test]
async fn any_name_is_one_label_value_until_it_is_forgotten() {
    let bench = Bench::new();
    let gate = bench.gate([]).await;
    for (name, _) in AWKWARD_NAMES {
        gate.scope(name).override_limit(5, None).await.unwrap();
    }
    let site = Site::of(Dashboard::new(gate.clone())).await;
    assert_documented(&site.page("/metrics").await);
    for (name, escaped) in AWKWARD_NAMES {
        let line = format!("jobgate_limit{{group=\"{escaped}\"}} 5\n");
        assert_eq!(site.page("/metrics").await.matches(&line).count(), 1, "{line}");
        gate.forget(name).await.unwrap();
        assert!(!site.page("/metrics").await.contains(&line));
    }
}

#[tokio::test]
async fn a_process_counts_and_times_its_own_jobs() {
    let recorder = &*RECORDER;
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("Counted").key(|job| Ok(job.arg(0)?)).key_limit(2)]).await;
    for id in 0..5 {
        gate.enqueue(job(id, "Counted", json!(["tenant/1"]))).await.unwrap();
    }
    bench.run(&gate, 4).await;
    let _ = gate.perform(bench.pop().await, async |lease| lease.report_failure()).await;
    assert!(start(&gate, job("bad-key", "Counted", json!([]))).await.is_err());
    gate.drop_new_jobs("Counted", true).await.unwrap();
    gate.enqueue(job("dropped", "Counted", json!(["tenant/1"]))).await.unwrap();
    gate.shutdown().await.unwrap();

    let resumed = "jobgate_jobs_total{group=\"Counted\",outcome=\"resumed\"} 3\n";
    eventually("the last push is counted", async || recorder.render().contains(resumed)).await;
    let all = recorder.render();
    let metrics = of_group(&all, "Counted");
    assert_documented(&metrics);
    for (outcome, jobs) in
        [("ready", 2), ("parked", 3), ("started", 5), ("released", 5), ("failed", 1), ("set_aside", 1), ("dropped", 1)]
    {
        assert_has(&metrics, &[&format!("jobgate_jobs_total{{group=\"Counted\",outcome=\"{outcome}\"}} {jobs}\n")]);
    }
    let timed =
        ["jobgate_parked_duration_seconds_count{group=\"Counted\"} 3\n", "jobgate_call_duration_seconds_bucket{"];
    assert_has(&metrics, &timed);
    assert!(!all.contains("tenant") && !all.contains("key="), "{all}");
}

#[tokio::test]
async fn what_jobs_ask_for_is_measured() {
    let recorder = &*RECORDER;
    let bench = Bench::new();
    let rule = Rule::worker("Asks")
        .weight(3)
        .rates(["10/h, burst 10", "8 jobs/h, burst 8"].map(|rate| rate.parse::<Rate>().unwrap()));
    let rule = rule.priority(|job| Ok(job.arg::<String>(0)?.parse()?)).cost(|job| Ok(job.arg(1)?));
    let gate = bench.gate([rule.unique(|job| Ok(job.arg(0)?))]).await;
    let _held = gate.permit("Asks", ("normal", 1), Duration::ZERO).await.unwrap();
    for id in 0..2 {
        gate.enqueue(job(id, "Asks", json!(["high", 5]))).await.unwrap();
    }
    let running = start(&gate, bench.pop().await).await.unwrap();
    running.lease.report_cost(29);
    running.lease.back_off(Duration::from_secs(3600)).unwrap();
    let _ = running.end().await;
    assert!(gate.permit("Asks", ("normal", 1), Duration::ZERO).await.is_err());

    let backed_off = "jobgate_jobs_total{group=\"Asks\",outcome=\"backed_off\"} 1\n";
    eventually("the back-off is counted", async || recorder.render().contains(backed_off)).await;
    let own = of_group(&recorder.render(), "Asks");
    assert_documented(&own);
    assert_has(
        &own,
        &[
            "jobgate_jobs_total{group=\"Asks\",outcome=\"duplicate\"} 1\n",
            "jobgate_priority_starts_total{group=\"Asks\",priority=\"high\"} 1\n",
            "jobgate_cost_total{group=\"Asks\",kind=\"at_start\"} 5\n",
            "jobgate_cost_total{group=\"Asks\",kind=\"charged\"} 24\n",
            "jobgate_permits_total{group=\"Asks\",outcome=\"granted\"} 1\n",
            "jobgate_permits_total{group=\"Asks\",outcome=\"refused\"} 1\n",
        ],
    );
    let fleet = Site::of(Dashboard::new(gate.clone())).await.page("/metrics").await;
    let value = |name: &str| -> f64 {
        let line = fleet.lines().find(|line| line.starts_with(name)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let hours = ["jobgate_worker_back_off_seconds", "jobgate_rate_debt_seconds"].map(|name| value(name) / 3600.0);
    assert!(hours[0].round() == 1.0 && hours[1] > 0.9, "{hours:?}");
    let used = |counts| value(&format!("jobgate_rate_used_ratio{{group=\"Asks\",counts=\"{counts}\""));
    assert_eq!([used("jobs"), used("cost")], [0.25, 3.0]);
    assert_eq!([value("jobgate_held_permits"), value("jobgate_worker_weight")], [1.0, 3.0]);
}

#[tokio::test]
#[ignore = "it needs promtool: scripts/lint runs it"]
async fn promtool_accepts_the_metrics_of_a_fleet_and_of_a_process() {
    let recorder = &*RECORDER;
    let bench = Bench::new();
    let name = r#"é\"},x=1 #\"#;
    let rule = Rule::worker(name).limit(1).weight(3).rate("1000/s".parse::<Rate>().unwrap());
    let gate = bench.gate([rule.priority(|_| Ok("high".parse()?)).cost(|_| Ok(2))]).await;
    let held = gate.permit(name, (), Duration::ZERO).await.unwrap();
    gate.enqueue(job(0, name, json!([]))).await.unwrap();
    drop(held);
    bench.run(&gate, 1).await;
    for (name, _) in AWKWARD_NAMES {
        gate.scope(name).override_limit(5, None).await.unwrap();
    }
    let fleet = Site::of(Dashboard::new(gate.clone())).await.page("/metrics").await;
    let process = recorder.render();
    assert_has(&fleet, &["jobgate_worker_weight{", "jobgate_parked_jobs{"]);
    let counted = ["jobs_total{", "priority_starts_total{", "cost_total{", "permits_total{", "parked_duration_seconds"];
    assert_has(&process, &counted);

    for metrics in [fleet, process] {
        let mut command = Command::new("promtool");
        command.args(["check", "metrics"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut promtool = command.spawn().expect("promtool is on the PATH: install Prometheus");
        promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
        let output = promtool.wait_with_output().unwrap();
        assert!(output.status.success(), "{}\n{metrics}", String::from_utf8_lossy(&output.stderr));
    }
}
