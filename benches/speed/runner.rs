//! rusty-sidekiq, with or without the gate, and with no PING on its pool's checkouts.

use std::time::{Duration, Instant};

use jobgate::{Gate, async_trait};
use sidekiq::{Processor, ProcessorConfig, RedisConnectionManager, Worker};
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::stage::Stage;

pub struct Ran {
    pub key: String,
    pub started: Instant,
    pub ended: Instant,
}

struct Task(mpsc::UnboundedSender<Ran>);

#[async_trait]
impl Worker<(String, u64, String)> for Task {
    async fn perform(&self, (key, ms, _): (String, u64, String)) -> sidekiq::Result<()> {
        let started = Instant::now();
        if ms > 0 {
            // tokio's own sleep rounds up to the next millisecond.
            tokio::task::spawn_blocking(move || std::thread::sleep(Duration::from_millis(ms))).await.unwrap();
        }
        let _ = self.0.send(Ran { key, started, ended: Instant::now() });
        Ok(())
    }
}

/// How long a job of the worker `Other` takes.
pub const OTHER_JOB: Duration = Duration::from_millis(100);

/// A worker without a rule. Its argument is the job's number.
struct Other(mpsc::UnboundedSender<(usize, Instant)>);

#[async_trait]
impl Worker<usize> for Other {
    async fn perform(&self, number: usize) -> sidekiq::Result<()> {
        let _ = self.0.send((number, Instant::now()));
        tokio::time::sleep(OTHER_JOB).await;
        Ok(())
    }
}

pub struct Runner {
    pub began: Instant,
    /// The number of each job of `Other`, and when it started.
    pub other_starts: mpsc::UnboundedReceiver<(usize, Instant)>,
    ran: mpsc::UnboundedReceiver<Ran>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Runner {
    pub async fn start(stage: &Stage, queue: &str, workers: u32, gate: Option<&Gate>) -> Self {
        Self::on(&stage.queue.url(), queue, workers, gate).await
    }

    pub async fn on(url: &str, queue: &str, workers: u32, gate: Option<&Gate>) -> Self {
        let manager = RedisConnectionManager::new(url).unwrap();
        let pool = bb8::Pool::builder().max_size(workers + 4).min_idle(workers).test_on_check_out(false);
        let config = ProcessorConfig::default().num_workers(workers as usize);
        let mut processor = Processor::new(pool.build(manager).await.unwrap(), vec![queue.into()]).with_config(config);
        let ((done, ran), stop) = (mpsc::unbounded_channel(), processor.get_cancellation_token());
        let (other_started, other_starts) = mpsc::unbounded_channel();
        processor.register(Task(done));
        processor.register(Other(other_started));
        if let Some(gate) = gate {
            gate.attach_to_sidekiq(&mut processor).await;
            tokio::spawn(gate.resume_loop().run(stop.clone().cancelled_owned()));
        }
        Self { began: Instant::now(), other_starts, ran, stop, task: tokio::spawn(processor.run()) }
    }

    pub async fn next(&mut self) -> Ran {
        tokio::time::timeout(Duration::from_secs(60), self.ran.recv()).await.expect("a job ends").unwrap()
    }

    /// Waits for this many jobs, and stops. Returns the seconds since the start, and those spent in jobs.
    pub async fn finish(mut self, jobs: usize) -> (f64, f64) {
        // Looking seldom keeps the measuring out of the measurement.
        let (mut ran, deadline) = (Vec::with_capacity(jobs), Instant::now() + Duration::from_secs(300));
        while ran.len() < jobs {
            assert!(Instant::now() < deadline, "only {} of {jobs} jobs ran", ran.len());
            tokio::time::sleep(Duration::from_millis(20)).await;
            ran.extend(std::iter::from_fn(|| self.ran.try_recv().ok()));
        }
        let seconds = (ran[jobs - 1].ended - self.began).as_secs_f64();
        self.stop().await;
        (seconds, ran[..jobs].iter().map(|job| (job.ended - job.started).as_secs_f64()).sum())
    }

    /// Returns the jobs that ran and have not been looked at.
    pub async fn stop(mut self) -> Vec<Ran> {
        self.stop.cancel();
        self.task.await.unwrap();
        std::iter::from_fn(|| self.ran.try_recv().ok()).collect()
    }
}
