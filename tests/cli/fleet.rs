//! A Sidekiq fleet with the example's rules, and a shell in which `jobgate` reaches it.

use std::{path::Path, process::Stdio};

use jobgate::{Gate, Job, Rule, Sidekiq, testing::TestRedis};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::support::resume_loop;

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

pub fn job(worker: &str, args: impl serde::Serialize) -> Job {
    Sidekiq::job(worker, "default", args).unwrap()
}

impl Fleet {
    pub async fn new() -> Self {
        let (state, queue) = (TestRedis::start(), TestRedis::start());
        let sync = Rule::worker("SyncTenant")
            .key(|job| Ok(format!("tenant/{}", job.arg::<String>(0)?)))
            .key_limit_with(async |job| Ok(job.arg::<u32>(1)?));
        let builder = Gate::builder(state.url()).queue(Sidekiq::new(&queue.url()).unwrap());
        let gate = builder.rule(Rule::worker("Report").limit(8)).rule(sync).connect().await.unwrap();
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
