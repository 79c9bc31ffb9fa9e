//! A restart of a process whose queue is in its own memory.

use jobgate::{BoxError, Gate, Job, PushError, Queue, Rule, async_trait, testing::TestRedis};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::{LEASE, in_the_end};
use crate::support::{counts, counts_become, enqueue, keyed, resume_loop};

/// As in the manual's page on adapters, it has only the methods that every queue must have.
struct Channel(Sender<Job>);

#[async_trait]
impl Queue for Channel {
    fn runner(&self) -> String {
        "channel".into()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        for job in jobs {
            self.0.send(job.clone()).await.map_err(BoxError::from)?;
        }
        Ok(())
    }
}

async fn start_process(state: &TestRedis) -> (Gate, Receiver<Job>) {
    let (sender, receiver) = channel(16);
    let builder = Gate::builder(state.url()).lease(LEASE).queue(Channel(sender));
    (builder.rule(Rule::worker("W").limit(2)).connect().await.unwrap(), receiver)
}

#[tokio::test]
async fn the_backlog_drains_after_a_clean_stop_with_ready_jobs_in_a_channel() {
    let state = TestRedis::start();
    let (gate, channel) = start_process(&state).await;
    enqueue(&gate, (0..6).map(|id| keyed(id, ""))).await;
    gate.shutdown().await.unwrap();
    assert_eq!((counts(&gate).await, channel.len()), ((0, 2, 4), 2));
    drop((gate, channel));

    let (gate, mut channel) = start_process(&state).await;
    let (_resume, mut ran) = (resume_loop(&gate), Vec::new());
    while ran.len() < 6 {
        let job = in_the_end("a job reaches the new channel", channel.recv()).await.unwrap();
        let id = job.id().to_owned();
        ran.extend(gate.perform(job, async |_| id).await.ran());
    }
    ran.sort();
    assert_eq!(ran, ["0", "1", "2", "3", "4", "5"]);
    counts_become(&gate, (0, 0, 0)).await;
}
