//! An apalis task as a job's payload, and the ids of its copies.
//!
//! apalis ignores a push under an id that it has seen, so each stamped copy is a task of its own.
//! Its metadata has the stamp and the original id, in the field `jobgate`, as `1:STAMP:ID`.

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use apalis::prelude::{ExecutionContext, Task};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use ulid::Ulid;

use crate::{Error, Job};

const FIELD: &str = "jobgate";

/// The field with the id of the running job that scheduled this one.
const PARENT: &str = "jobgate_parent";

/// What an earlier attempt leaves in the metadata that apalis delivers.
const LEFT_BY_ACK: [&str; 2] = ["result", "done_at"];

/// As apalis-redis has it.
const DEFAULT_MAX_ATTEMPTS: usize = 25;

#[derive(Deserialize, Serialize)]
struct Payload<'a> {
    attempts: usize,
    max_attempts: usize,
    run_at: Option<u64>,
    idempotency_key: String,
    metadata: BTreeMap<String, String>,
    /// Last, so that its place in the text is known.
    #[serde(borrow)]
    args: &'a RawValue,
}

pub(super) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// A copy's task id: a ULID with the stamp for its time, and a hash of the job's id for the rest.
pub(super) fn copy_id(job_id: &str, stamp: u64) -> String {
    let hash = sha1_smol::Sha1::from(job_id).digest().bytes();
    Ulid::from_parts(stamp, u128::from_be_bytes(*hash.first_chunk().expect("SHA-1 has 20 bytes"))).to_string()
}

/// The original id and the stamp, if the task is a copy. A task that has only inherited a copy's
/// metadata, as the next step of a workflow may, is not one.
pub(super) fn origin(task: &ExecutionContext) -> Option<(&str, u64)> {
    let (stamp, id) = task.metadata().get(FIELD)?.strip_prefix("1:")?.split_once(':')?;
    let stamp = stamp.parse().ok()?;
    (task.task_id()?.to_string() == copy_id(id, stamp)).then_some((id, stamp))
}

pub(super) fn job<Args: Serialize>(worker: &str, queue: &str, task: &Task<Args>) -> Result<Job, Error> {
    // A `Serialize` of the application's may quote the value in its error.
    let args =
        to_raw_value(&task.args).map_err(|_| Error::InvalidJob("its arguments cannot be written as JSON".into()))?;
    let kept = task.metadata().iter().filter(|(name, _)| *name != FIELD && !LEFT_BY_ACK.contains(&name.as_str()));
    let payload = Payload {
        attempts: task.attempt(),
        max_attempts: task.max_attempts().unwrap_or(DEFAULT_MAX_ATTEMPTS),
        run_at: task.run_at(),
        idempotency_key: task.idempotency_key().unwrap_or_default().into(),
        metadata: kept.map(|(name, value)| (name.clone(), value.clone())).collect(),
        args: &args,
    };
    let json = serde_json::to_vec(&payload).expect("plain values are written to a Vec");
    let end = json.len() - 1;
    let (id, stamp) = match (origin(task), task.task_id()) {
        (Some((id, stamp)), _) => (id.to_owned(), Some(stamp)),
        (None, Some(id)) => (id.to_string(), None),
        (None, None) => (Ulid::generate().to_string(), None),
    };
    Ok(Job::new(id, worker, queue, json)
        .with_args_at(end - args.get().len()..end)
        .with_stamp(stamp)
        .with_parent(task.metadata().get(PARENT).map(Into::into))
        .with_retry(task.attempt() > 0)
        .with_scheduled_at(task.run_at().and_then(|at| UNIX_EPOCH.checked_add(Duration::from_secs(at)))))
}

/// A task, as apalis-redis stores it.
pub(super) struct Stored<'a> {
    pub id: String,
    pub args: &'a str,
    pub due: Option<u64>,
    pub metadata: BTreeMap<String, String>,
}

/// The idempotency key is recorded and not claimed: the task's first push has claimed it.
pub(super) fn for_push(job: &Job) -> Result<Stored<'_>, String> {
    let Payload { attempts, max_attempts, run_at, idempotency_key, mut metadata, args } =
        serde_json::from_slice(job.payload()).map_err(|_| "it is not an apalis task; build it with Apalis::job")?;
    let own = [
        ("attempts", attempts.to_string()),
        ("max_attempts", max_attempts.to_string()),
        ("status", "Pending".into()),
        ("idempotency_key", idempotency_key),
    ];
    metadata.extend(own.map(|(name, value)| (name.into(), value)));
    metadata.extend(job.stamp().map(|stamp| (FIELD.into(), format!("1:{stamp}:{}", job.id()))));
    metadata.extend(job.parent().map(|parent| (PARENT.into(), parent.into())));
    Ok(Stored {
        id: job.stamp().map_or_else(|| job.id().into(), |stamp| copy_id(job.id(), stamp)),
        args: args.get(),
        due: run_at.filter(|_| job.is_scheduled() && job.stamp().is_none()),
        metadata,
    })
}

#[cfg(test)]
mod tests {
    use apalis::prelude::{MetadataStore, TaskBuilder};

    use super::*;

    fn delivered(stored: &Stored, id: &str) -> Task<u32> {
        let metadata = MetadataStore::from_map(stored.metadata.clone().into_iter().collect());
        TaskBuilder::new(7).task_id(id.parse().unwrap()).with_metadata(metadata).build()
    }

    #[test]
    fn a_stamp_is_believed_only_on_the_copy_that_it_was_written_for() {
        let task = TaskBuilder::new(7).task_id("a:b".parse().unwrap()).build();
        let stamped = job("W", "q", &task).unwrap().with_stamp(Some(1_800_000_000_005));
        let stored = for_push(&stamped).unwrap();

        let copy = job("W", "q", &delivered(&stored, &stored.id)).unwrap();
        assert_eq!((copy.id(), copy.stamp(), copy.args()), ("a:b", stamped.stamp(), Ok(7)));
        let heir = job("W", "q", &delivered(&stored, "next-step")).unwrap();
        assert_eq!((heir.id(), heir.stamp()), ("next-step", None));
    }

    #[test]
    fn a_foreign_payload_is_refused_without_quoting_it() {
        let problem = for_push(&Job::new("1", "W", "q", r#"{"attempts":"secret"}"#)).err().unwrap();
        assert!(problem.contains("not an apalis task") && !problem.contains("secret"), "{problem}");
    }
}
