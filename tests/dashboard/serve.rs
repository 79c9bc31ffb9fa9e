//! The `jobgate serve` program.

use std::process::Stdio;

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    http::{BEARER, Site, TOKEN, assert_has},
    support::{Bench, by_key, job},
};

fn serve(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_jobgate"));
    command.env_clear().arg("serve").args(args).stdout(Stdio::piped()).kill_on_drop(true);
    command
}

async fn listening(command: &mut Command) -> (Child, Site) {
    let mut child = command.spawn().unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert!(line.starts_with("Serving http://127.0.0.1:"), "{line}");
    (child, Site::at(line.split('/').nth(2).unwrap()))
}

#[tokio::test]
async fn it_is_read_only_and_discreet_until_told_otherwise() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    gate.enqueue(job(1, "W", json!(["k", "hunter2"]))).await.unwrap();
    let (url, page) = (bench.redis.url(), "/?group=W&key=k");

    let (mut child, site) = listening(&mut serve(&["--url", &url, "--listen", "0"])).await;
    assert!(!site.page(page).await.contains("hunter2"));
    assert_has(&site.page("/metrics").await, &["jobgate_parked_jobs{group=\"W\"} 1\n"]);
    assert_eq!(site.post(page, &[BEARER], "control=pause").await.status, 403);
    assert_eq!(site.get(page, &[("host", "rebound.example")]).await.status, 403);

    let taken = serve(&["--url", &url, "--listen", &site.host]).output().await.unwrap();
    assert_eq!(taken.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&taken.stderr), &["cannot listen on"]);

    assert!(
        Command::new("sh").arg("-c").arg(format!("kill {}", child.id().unwrap())).status().await.unwrap().success()
    );
    assert!(child.wait().await.unwrap().success());

    let mut command = serve(&["--url", &url, "--listen", "127.0.0.1:0", "--show-args"]);
    let (_child, site) = listening(command.env("JOBGATE_TOKEN", TOKEN)).await;
    assert_has(&site.page(page).await, &["hunter2"]);
    assert_eq!(site.post(page, &[], "control=pause").await.status, 401);
    assert_eq!(site.post(page, &[BEARER], "control=pause").await.status, 303);
}

/// It is given no Redis, so it could not get as far as listening even if it did not refuse.
#[tokio::test]
async fn it_refuses_to_listen_beyond_loopback_without_a_token() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let output = serve(&["--listen", address]).output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_has(&String::from_utf8_lossy(&output.stderr), &["beyond loopback", "JOBGATE_TOKEN"]);
    }
}
