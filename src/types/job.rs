//! A job, as the gate sees it.

use std::{any::type_name, fmt, ops::Range, sync::Arc, time::SystemTime};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::Error;

/// The largest payload that [`Gate::enqueue`](crate::Gate::enqueue) accepts, in bytes.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// A job: an id, a worker, a queue, and bytes that only the runner's adapter understands.
///
/// Adapters build these, as `Sidekiq::job` does. Cloning is cheap, and `Debug` leaves the
/// payload out.
#[derive(Clone)]
pub struct Job(Arc<Fields>);

#[derive(Clone)]
struct Fields {
    id: String,
    worker: String,
    queue: String,
    payload: Bytes,
    args: Range<usize>,
    stamp: Option<u64>,
    scheduled: bool,
    scheduled_at: Option<SystemTime>,
    retry: bool,
    parent: Option<String>,
}

impl Job {
    /// A job whose arguments, for [`args`](Self::args), are the whole payload.
    pub fn new(
        id: impl Into<String>,
        worker: impl Into<String>,
        queue: impl Into<String>,
        payload: impl Into<Vec<u8>>,
    ) -> Self {
        Self::sharing(id.into(), worker.into(), queue.into(), payload.into().into())
    }

    pub(crate) fn sharing(id: String, worker: String, queue: String, payload: Bytes) -> Self {
        let args = 0..payload.len();
        let (stamp, scheduled_at, parent) = (None, None, None);
        Self(Arc::new(Fields {
            id,
            worker,
            queue,
            payload,
            args,
            stamp,
            scheduled: false,
            scheduled_at,
            retry: false,
            parent,
        }))
    }

    /// Says which bytes of the payload are the job's arguments, as JSON.
    #[must_use]
    pub fn with_args_at(mut self, range: Range<usize>) -> Self {
        Arc::make_mut(&mut self.0).args = range;
        self
    }

    /// Sets the [stamp](Self::stamp) that the adapter read from the payload.
    #[must_use]
    pub fn with_stamp(mut self, stamp: Option<u64>) -> Self {
        if self.0.stamp != stamp {
            Arc::make_mut(&mut self.0).stamp = stamp;
        }
        self
    }

    /// Marks the job as scheduled for later. The client layer passes it to the queue untouched,
    /// and the server layer meets it when it is due. Where the time is known, use
    /// [`with_scheduled_at`](Self::with_scheduled_at).
    #[must_use]
    pub fn with_scheduled(mut self, scheduled: bool) -> Self {
        let fields = Arc::make_mut(&mut self.0);
        (fields.scheduled, fields.scheduled_at) = (scheduled, None);
        self
    }

    /// Says when the job is to run. If that is later, the job is [scheduled](Self::with_scheduled).
    ///
    /// If it is also [unique](crate::Rule::unique), the gate keeps it until then, and so finds its duplicates. The
    /// [`Queue`](crate::Queue) then gets it with a [stamp](Self::stamp), and must queue it at once.
    #[must_use]
    pub fn with_scheduled_at(mut self, time: Option<SystemTime>) -> Self {
        let fields = Arc::make_mut(&mut self.0);
        fields.scheduled_at = time.filter(|time| *time > SystemTime::now());
        fields.scheduled = fields.scheduled_at.is_some();
        self
    }

    /// Marks the job as one that the runner is trying again after a failure. Such a job is never a
    /// [duplicate](crate::Rule::unique), so its old arguments cannot replace newer ones.
    #[must_use]
    pub fn with_retry(mut self, retry: bool) -> Self {
        Arc::make_mut(&mut self.0).retry = retry;
        self
    }

    /// The runner's id for the job. It stays the same through parking and resuming.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The job's class.
    pub fn worker(&self) -> &str {
        &self.0.worker
    }

    /// The runner's queue that the job belongs on.
    pub fn queue(&self) -> &str {
        &self.0.queue
    }

    /// The job in the adapter's encoding.
    pub fn payload(&self) -> &[u8] {
        &self.0.payload
    }

    /// What tells this copy of the job from every other: about the Unix time of its push, in
    /// milliseconds. The [`Queue`](crate::Queue) writes it into the payload, and the adapter's
    /// server side reads it back. A job that the gate has never pushed has none.
    pub fn stamp(&self) -> Option<u64> {
        self.0.stamp
    }

    /// Whether the job is scheduled for later.
    pub fn is_scheduled(&self) -> bool {
        self.0.scheduled
    }

    pub(crate) fn scheduled_at(&self) -> Option<SystemTime> {
        self.0.scheduled_at
    }

    pub(crate) fn is_retry(&self) -> bool {
        self.0.retry
    }

    pub(crate) fn with_parent(mut self, parent: Option<String>) -> Self {
        Arc::make_mut(&mut self.0).parent = parent;
        self
    }

    /// The id of the running job of the same worker that enqueued this one.
    pub(crate) fn parent(&self) -> Option<&str> {
        self.0.parent.as_deref()
    }

    pub(crate) fn args_range(&self) -> Range<usize> {
        self.0.args.clone()
    }

    /// Its arguments as JSON, exactly as they are in its payload.
    pub fn raw_args(&self) -> &[u8] {
        self.0.payload.get(self.args_range()).unwrap_or_default()
    }

    /// The job's arguments as its own type. An array of one argument is also read as that
    /// argument, which is how Sidekiq carries a struct.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct Sync { tenant: u64 }
    ///
    /// let job = jobgate::Job::new("1", "SyncTenant", "default", r#"[{"tenant": 7}]"#);
    /// assert_eq!(job.args::<Sync>()?.tenant, 7);
    /// # Ok::<(), jobgate::Error>(())
    /// ```
    pub fn args<T: DeserializeOwned>(&self) -> Result<T, Error> {
        // serde's own message quotes the value, which must stay out of logs.
        let raw = self.raw_args();
        serde_json::from_slice(raw)
            .or_else(|_| serde_json::from_slice(raw).map(|(only,)| only))
            .map_err(|_| Error::InvalidJob(format!("its arguments are not {}", in_words(type_name::<T>()))))
    }

    /// One of the job's arguments, counted from 0. A number can also be read as a `String`, which
    /// has its digits as they are written, so `job.arg(0)?` makes a key of a numeric id.
    pub fn arg<T: DeserializeOwned>(&self, index: usize) -> Result<T, Error> {
        let json = self.raw_arg(index)?;
        let is_number = json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        serde_json::from_str(json)
            .or_else(|error| if is_number { serde_json::from_value(json.into()) } else { Err(error) })
            .map_err(|_| Error::InvalidJob(format!("argument {index} is not {}", in_words(type_name::<T>()))))
    }

    fn raw_arg(&self, index: usize) -> Result<&str, Error> {
        let all: Vec<&RawValue> = serde_json::from_slice(self.raw_args())
            .map_err(|_| Error::InvalidJob("its arguments are not a JSON array".into()))?;
        let missing = || Error::InvalidJob(format!("it has no argument {index}, only {} in all", all.len()));
        all.get(index).map(|raw| raw.get()).ok_or_else(missing)
    }
}

/// A Rust type's name, for an operator who reads why a job was refused or set aside.
fn in_words(type_name: &str) -> String {
    let (path, inner) = type_name.split_once('<').unwrap_or((type_name, ""));
    match path.rsplit("::").next().unwrap_or(path) {
        _ if path.starts_with(['(', '[']) => "a list of the expected form".into(),
        "Option" | "Box" | "Arc" => in_words(inner.strip_suffix('>').unwrap_or(inner)),
        "String" | "str" => "text".into(),
        "bool" => "true or false".into(),
        "f32" | "f64" => "a number".into(),
        "Vec" => "a list of the expected form".into(),
        "HashMap" | "BTreeMap" | "Map" => "an object of the expected form".into(),
        name if name == path && name.starts_with(['u', 'i']) => format!("a whole number that fits {name}"),
        name => format!("a valid {name}"),
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("id", &self.id())
            .field("worker", &self.worker())
            .field("queue", &self.queue())
            .field("stamp", &self.stamp())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_stay_out_of_errors_and_debug() {
        let job = Job::new("1", "W", "default", r#"["hunter2"]"#);
        assert_eq!(job.arg::<String>(0).unwrap(), "hunter2");
        let shown = format!("{job:?} {:?} {:?} {:?}", job.arg::<u8>(0), job.arg::<u8>(1), job.args::<u8>());
        assert!(shown.contains("argument 0 is not a whole number") && !shown.contains("hunter2"), "{shown}");
    }

    #[test]
    fn a_number_is_also_read_as_its_text() {
        let job = Job::new("1", "W", "default", "[7, -1.50,123456789012345678901234567890 ,null,true]");
        let texts = [0, 1, 2].map(|index| job.arg::<String>(index).unwrap());
        assert_eq!(texts, ["7", "-1.50", "123456789012345678901234567890"]);
        assert_eq!(job.arg::<serde_json::Value>(0), Ok(7.into()));
        assert!(job.arg::<String>(3).is_err() && job.arg::<String>(4).is_err());
    }

    #[test]
    fn errors_name_types_in_plain_words() {
        #[derive(Debug, serde::Deserialize)]
        struct Sync<T>(#[expect(dead_code)] Vec<T>);

        let job = Job::new("1", "W", "default", "[{}, 300]");
        for (error, wanted) in [
            (job.arg::<String>(0).err(), "argument 0 is not text"),
            (job.arg::<Option<String>>(0).err(), "argument 0 is not text"),
            (job.arg::<u8>(1).err(), "argument 1 is not a whole number that fits u8"),
            (job.arg::<f64>(0).err(), "argument 0 is not a number"),
            (job.arg::<bool>(0).err(), "argument 0 is not true or false"),
            (job.arg::<Vec<String>>(0).err(), "argument 0 is not a list of the expected form"),
            (job.args::<(String, u64)>().err(), "its arguments are not a list of the expected form"),
            (job.args::<Sync<String>>().err(), "its arguments are not a valid Sync"),
        ] {
            assert_eq!(error, Some(Error::InvalidJob(wanted.into())));
        }
    }
}
