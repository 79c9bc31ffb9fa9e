//! Takes permits beside the jobs. The history has each as a job that nobody enqueued, so limits count it.

use std::time::Duration;

use tokio::time::sleep;

use super::{Context, consumer::Ended};
use crate::{
    history::{Event, now},
    workload::{Lane, Worker, first_id},
};

pub(super) async fn run(context: &Context, ended: &Ended) {
    let (journal, worker) = (&context.journal, Worker::Export);
    for id in first_id(context.number, None).. {
        if context.stop.is_cancelled() || !context.setup.permits {
            return;
        }
        // A producer's lanes have the eight keys that follow from its number.
        let (key, asked) = (fastrand::u32(..(context.number + 4) * 8), now());
        if let Ok(permit) = context.gate.permit(&worker.name(), [key], Duration::from_millis(100)).await {
            journal.write(Event::Sending { lane: Lane(worker, key), jobs: vec![id], bypass: false });
            journal.write(Event::Started { job: id, run: id, asked });
            sleep(Duration::from_millis(2)).await;
            journal.write(Event::Ended(id));
            let lease = permit.lease();
            permit.finish().await;
            ended.lock().unwrap().entry(worker.name()).or_default().push((id, lease));
        }
        sleep(Duration::from_millis(50)).await;
    }
}
