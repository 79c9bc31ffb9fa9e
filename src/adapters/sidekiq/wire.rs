//! Sidekiq's job format, versions 6 to 8. Fields that we do not change keep their exact text.
//!
//! A stamp travels twice: in the field `jobgate`, as `"1:STAMP"`, and, because rusty-sidekiq drops
//! unknown fields, as `enqueued_at`: the stamp in seconds, with [`MARK`] for its microseconds.

use std::{
    borrow::Cow,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::readable::{self, Mend};
use crate::{Error, Job};

/// About one unstamped job in 4,000 has such a time by chance. It is then claimed like any job
/// with an unknown stamp.
const MARK: u64 = 777;

/// A smaller time is in seconds.
pub(super) const LEAST_MILLIS: f64 = 1e11;

const ACTIVE_JOB_WRAPPERS: [&str; 2] =
    ["ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper", "Sidekiq::ActiveJob::Wrapper"];

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) type Fields<'a> = IndexMap<Name<'a>, &'a RawValue>;

/// Its errors never quote the payload.
pub(super) fn fields(payload: &[u8]) -> Result<Fields<'_>, String> {
    serde_json::from_slice(payload)
        .map_err(|error| format!("it is not a JSON object (line {}, column {})", error.line(), error.column()))
}

pub(super) fn raw<'a>(fields: &Fields<'a>, name: &'static str) -> Option<&'a str> {
    fields.get(&Name(name.into())).map(|value| value.get()).filter(|value| *value != "null")
}

fn read<'a, T: Deserialize<'a>>(fields: &Fields<'a>, name: &'static str, kind: &str) -> Result<Option<T>, String> {
    raw(fields, name).map(serde_json::from_str).transpose().map_err(|_| format!("its {name:?} is not {kind}"))
}

pub(super) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// A time as float seconds, which every version reads.
pub(super) fn seconds(millis: u64) -> String {
    format!("{}.{:03}", millis / 1000, millis % 1000)
}

/// 96 random bits, as Sidekiq's own ids have.
fn random_jid() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes[..12]).expect("the system has a random source");
    format!("{:024x}", u128::from_le_bytes(bytes))
}

pub(super) fn stamp_in(enqueued_at: f64) -> Option<u64> {
    let micros = (enqueued_at * 1e6).round();
    (micros / 1e6 == enqueued_at && micros < 1e16 && micros as u64 % 1000 == MARK).then_some(micros as u64 / 1000)
}

/// A time in milliseconds, from seconds (Sidekiq 6 and 7) or milliseconds (8, and rusty-sidekiq).
pub(super) fn millis(time: f64) -> u64 {
    (if time < LEAST_MILLIS { time * 1000.0 } else { time }) as u64
}

pub(super) fn is_active_job(class: &str) -> bool {
    ACTIVE_JOB_WRAPPERS.contains(&class)
}

#[derive(Default, Deserialize)]
struct ActiveJob<'a> {
    job_class: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    /// How often it has run. To Sidekiq, its retry is a new job.
    #[serde(borrow)]
    executions: Option<&'a RawValue>,
}

/// Action Mailer's job has the mailer, its method, the way of delivery, and a hash with the method's `args`.
fn arguments_of_mail(args: &str) -> Option<&str> {
    let (_, _, _, last): (&RawValue, &RawValue, &RawValue, Fields) = serde_json::from_str(args).ok()?;
    raw(&last, "args")
}

/// Writes the fields, with those in `mends` replaced or added, and without those in `without`.
fn write(fields: &Fields, mends: &[Mend], without: &[&str]) -> Vec<u8> {
    let kept = fields.iter().map(|(name, value)| (&*name.0, value.get()));
    let kept = kept.filter(|(name, _)| !without.contains(name) && mends.iter().all(|(mended, _)| mended != name));
    let all = kept.chain(mends.iter().map(|(name, value)| (*name, value.as_str())));
    let mut json = Vec::with_capacity(all.clone().map(|(name, value)| name.len() + value.len() + 4).sum::<usize>() + 1);
    for (name, value) in all {
        json.push(if json.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut json, name).expect("a string is written to a Vec");
        json.push(b':');
        json.extend_from_slice(value.as_bytes());
    }
    json.push(b'}');
    json
}

/// Reads a job, mends it, and refuses it if rusty-sidekiq still could not read it.
pub(super) fn parse(payload: Bytes) -> Result<Job, Error> {
    let job = parse_unchecked(payload).map_err(Error::InvalidJob)?;
    // A push writes a repeated field only once.
    readable::check(job.payload()).or_else(|_| for_push(&job).map(drop)).map_err(Error::InvalidJob)?;
    Ok(job)
}

/// As `parse`, for a job that rusty-sidekiq has just read.
pub(super) fn parse_unchecked(payload: Bytes) -> Result<Job, String> {
    let fields = fields(&payload)?;
    let class: String = read(&fields, "class", "a string")?.ok_or("it has no \"class\"")?;
    let args = raw(&fields, "args").filter(|args| args.starts_with('[')).ok_or("its \"args\" is not an array")?;
    let mends = readable::mends(&fields, random_jid, "default");
    if !mends.is_empty() {
        return parse_unchecked(write(&fields, &mends, &[]).into());
    }

    // The field `wrapped` is no guide: rusty-sidekiq drops it, so a consumer could not agree.
    let (active,): (ActiveJob,) = match is_active_job(&class) {
        true => serde_json::from_str(args).unwrap_or_default(),
        false => Default::default(),
    };
    let args = active.arguments.map_or(args, RawValue::get);
    // The gem writes it. A mail is known by its mailer, and has the arguments of the mailer's method.
    let mailer: Option<String> = read(&fields, "jobgate_mailer", "").ok().flatten();
    let args = mailer.as_ref().and_then(|_| arguments_of_mail(args)).unwrap_or(args);
    let start = args.as_ptr().addr() - payload.as_ptr().addr();
    let own = read::<&str>(&fields, "jobgate", "").ok().flatten().and_then(|own| own.strip_prefix("1:")?.parse().ok());
    let stamp = own.or(read(&fields, "enqueued_at", "a number")?.and_then(stamp_in));
    let id: String = read(&fields, "jid", "a string")?.unwrap_or_default();
    // The gem writes it. A job that is pushed again after an interruption is its own parent.
    let parent: Option<String> = read(&fields, "jobgate_parent", "").ok().flatten();
    let has_run = raw(&fields, "retry_count").is_some()
        || active.executions.is_some_and(|runs| runs.get().parse::<f64>().is_ok_and(|runs| runs > 0.0))
        || parent.as_ref() == Some(&id);
    let queue = read(&fields, "queue", "a string")?.unwrap_or_default();
    Ok(Job::sharing(id, mailer.or(active.job_class).unwrap_or(class), queue, payload.clone())
        .with_args_at(start..start + args.len())
        .with_stamp(stamp)
        .with_parent(parent)
        .with_retry(has_run)
        .with_scheduled_at(
            read(&fields, "at", "a number")?.and_then(|at| UNIX_EPOCH.checked_add(Duration::from_millis(millis(at)))),
        ))
}

pub(super) fn delay(job: &Job, delay: Duration) -> Result<Job, Error> {
    let due = now() as f64 / 1000.0 + delay.as_secs_f64();
    if due >= LEAST_MILLIS {
        return Err(Error::setting("delay", "it ends after the year 5000"));
    }
    let fields = fields(job.payload()).map_err(Error::InvalidJob)?;
    parse(write(&fields, &[("at", format!("{due:.3}"))], &["enqueued_at", "jobgate"]).into())
}

/// The job's text for its queue; or for the scheduled set, with its time there in seconds.
/// `enqueued_at` is the time of this push, so that a queue's latency leaves out time parked.
pub(super) fn for_push(job: &Job) -> Result<(Vec<u8>, Option<f64>), String> {
    let fields = fields(job.payload())?;
    raw(&fields, "class").ok_or("it has no \"class\"")?;
    let mut mends = readable::mends(&fields, || job.id().into(), job.queue());
    mends.extend(readable::integer_times(&fields));
    let mut due = None;
    match (job.stamp(), read::<f64>(&fields, "at", "a number")?) {
        (Some(stamp), _) => {
            mends
                .extend([("enqueued_at", format!("{}{MARK}", seconds(stamp))), ("jobgate", format!(r#""1:{stamp}""#))]);
        }
        (None, Some(at)) if job.is_scheduled() => due = Some(millis(at) as f64 / 1000.0),
        (None, _) => mends.push(("enqueued_at", seconds(now()))),
    }
    let json = write(&fields, &mends, &["enqueued_at", "jobgate", "at"]);
    readable::check(&json)?;
    Ok((json, due))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(json: &'static str) -> Job {
        parse(json.into()).unwrap()
    }

    #[test]
    fn every_stamp_survives_a_trip_through_rusty_sidekiq() {
        let plain = job(r#"{"class":"W","args":[]}"#);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let stamp = random.u64(1_500_000_000_000..4_000_000_000_000);
            let (pushed, _) = for_push(&plain.clone().with_stamp(Some(stamp))).unwrap();
            let theirs: sidekiq::Job = serde_json::from_slice(&pushed).unwrap();
            assert_eq!(parse(serde_json::to_vec(&theirs).unwrap().into()).unwrap().stamp(), Some(stamp));
        }
    }

    #[test]
    fn unknown_fields_and_big_integers_keep_their_text() {
        let kept = r#""args":[123456789012345678901234567890,1.10,{},[]],"tags":["é"],"created_at":1700000000123"#;
        let given = format!(r#"{{"class":"W","jid":"j","queue":"q","retry":3,{kept},"enqueued_at":1700000000123}}"#);
        let (pushed, _) = for_push(&parse(given.into()).unwrap().with_stamp(Some(1_800_000_000_005))).unwrap();
        let stamp = r#""enqueued_at":1800000000.005777,"jobgate":"1:1800000000005""#;
        assert_eq!(
            String::from_utf8(pushed).unwrap(),
            format!(r#"{{"class":"W","jid":"j","queue":"q","retry":3,{kept},{stamp}}}"#)
        );
    }

    #[test]
    fn an_active_job_is_known_by_its_own_class_with_or_without_wrapped() {
        for json in [
            r#"{"class":"Sidekiq::ActiveJob::Wrapper","wrapped":"Mail","args":[{"job_class":"Mail","arguments":[7]}]}"#,
            r#"{"class":"ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper","args":[{"job_class":"Mail","arguments":[7]}]}"#,
        ] {
            assert_eq!((job(json).worker(), job(json).arg(0)), ("Mail", Ok(7)));
        }
    }

    #[test]
    fn times_that_are_not_ours_are_no_stamps() {
        for time in [1_700_000_000.123, 1_700_000_000_777.0, 1_700_000_000.000_777_3, 0.0, -1.0, f64::MAX] {
            assert_eq!(stamp_in(time), None, "{time}");
        }
    }

    #[test]
    fn a_malformed_job_is_refused_without_quoting_it() {
        for (json, cause) in [
            ("secret", "not a JSON object"),
            (r#"["secret"]"#, "not a JSON object"),
            (r#"{"args":["secret"]}"#, "no \"class\""),
            (r#"{"class":"W","args":"secret"}"#, "\"args\" is not an array"),
            (r#"{"class":"W","args":[],"jid":["secret"]}"#, "\"jid\" is not a string"),
            (r#"{"class":"W","args":[],"retry":"secret"}"#, "\"retry\": it is not true, false or a count"),
        ] {
            let message = parse(json.into()).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}
