//! A Sidekiq fleet with the example's rules, and a shell in which `jobgate` reaches it.

use std::{path::Path, process::Stdio, time::Duration};

use jobgate::{
    Gate, Job, Rule, Sidekiq,
    testing::{TestRedis, eventually},
};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Running, redis, resume_loop, start};

pub struct Fleet {
    pub state: TestRedis,
    pub queue: TestRedis,
    pub gate: Gate,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// The rule of a worker whose key is `tenant/` and its first argument.
pub fn by_tenant(worker: &str) -> Rule {
    Rule::worker(worker).key(|job| Ok(format!("tenant/{}", job.arg::<String>(0)?)))
}

pub fn job(worker: &str, args: impl serde::Serialize) -> Job {
    Sidekiq::job(worker, "default", args).unwrap()
}

impl Fleet {
    pub async fn new() -> Self {
        let sync = by_tenant("SyncTenant").key_limit_with(async |job| Ok(job.arg::<u32>(1)?));
        Self::with([Rule::worker("Report").limit(8), sync]).await
    }

    /// Its time-out is long, so that a busy test machine is not taken for an outage.
    pub async fn with(rules: impl IntoIterator<Item = Rule>) -> Self {
        let (state, queue) = (TestRedis::start(), TestRedis::start());
        let builder = Gate::builder(state.url()).queue(Sidekiq::new(&queue.url()).unwrap());
        let gate = builder.timeout(Duration::from_secs(10)).rules(rules).connect().await.unwrap();
        Self { state, queue, gate }
    }

    pub fn command(&self, program: &str) -> Command {
        let folder = Path::new(env!("CARGO_BIN_EXE_jobgate")).parent().unwrap();
        let mut command = Command::new(program);
        command
            .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
            .env("JOBGATE_URL", self.state.url())
            .env("REDIS_URL", self.queue.url())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    pub async fn shell(&self, line: &str) -> Output {
        let output = self.command("bash").args(["-o", "pipefail", "-c", line]).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// What a line that must succeed prints.
    pub async fn run(&self, line: &str) -> String {
        let output = self.shell(line).await;
        assert_eq!(output.code, 0, "{line}: {output:?}");
        output.out
    }

    /// Runs `jobgate` with these words, and checks that it prints each of `texts`, in this order.
    pub async fn says(&self, words: &str, texts: &[&str]) -> String {
        let said = self.run(&format!("jobgate {words} 2>&1")).await;
        let mut rest = &*said;
        for text in texts {
            rest = rest.split_once(text).unwrap_or_else(|| panic!("`{words}` does not say {text:?}:\n{said}")).1;
        }
        said
    }

    /// Takes the next job from a queue, as a consumer does.
    pub fn fetch(&self, queue: &str) -> Option<Job> {
        let json: Option<Vec<u8>> = redis(&self.queue, &["RPOP", &format!("queue:{queue}")]);
        json.map(|json| Sidekiq::parse(json).unwrap())
    }

    /// Starts the next job of the default queue, once there is one.
    pub async fn start_next(&self) -> Running {
        let is_queued = async || redis::<u64>(&self.queue, &["LLEN", "queue:default"]) > 0;
        eventually("a job is queued", is_queued).await;
        start(&self.gate, self.fetch("default").unwrap()).await.unwrap()
    }

    /// Runs the next job, which fails.
    pub async fn fail_next(&self) {
        let running = self.start_next().await;
        running.lease.report_failure();
        let _ = running.end().await;
    }

    /// Waits until `jobgate` with these words prints this text.
    pub async fn comes_to_say(&self, words: &str, text: &str) {
        let says = async || self.run(&format!("jobgate {words}")).await.contains(text);
        eventually(&format!("`{words}` says {text:?}"), says).await;
    }

    pub async fn json(&self, words: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("jobgate {words} --json")).await).unwrap()
    }

    /// Does what `why` has advised.
    pub async fn follow(&self, why: &str) {
        self.run(why.split("To change that: ").nth(1).unwrap_or_else(|| panic!("no advice: {why}"))).await;
    }

    /// A resume loop, and a consumer that takes one job at a time.
    pub fn consume(&self) -> [AbortOnDropHandle<()>; 2] {
        let (gate, client) = (self.gate.clone(), redis::Client::open(self.queue.url()).unwrap());
        let consumer = tokio::spawn(async move {
            let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            let mut queue = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
            let pop = redis::cmd("BRPOP").arg("queue:default").arg(0).clone();
            while let Ok((_, json)) = pop.query_async::<(String, Vec<u8>)>(&mut queue).await {
                let _ = gate.perform(Sidekiq::parse(json).unwrap(), |_| tokio::task::yield_now()).await;
            }
        });
        [AbortOnDropHandle::new(consumer), resume_loop(&self.gate)]
    }
}
