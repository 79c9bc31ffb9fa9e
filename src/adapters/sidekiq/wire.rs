//! Sidekiq's job format, versions 6 to 8. Fields that we do not change keep their exact text.
//!
//! A stamp travels twice: in the field `jobgate`, as `"1:STAMP"`, and, because rusty-sidekiq drops
//! unknown fields, as `enqueued_at`: the stamp in seconds, with [`MARK`] for its microseconds.

use std::{borrow::Cow, io::Write, time::UNIX_EPOCH};

use bytes::Bytes;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Error, Job};

/// About one unstamped job in 4,000 has such a time by chance. It is then claimed like any job
/// with an unknown ticket.
const MARK: u64 = 777;

const ACTIVE_JOB_WRAPPERS: [&str; 2] =
    ["ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper", "Sidekiq::ActiveJob::Wrapper"];

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

type Fields<'a> = IndexMap<Name<'a>, &'a RawValue>;

/// Its errors never quote the payload.
fn fields(payload: &[u8]) -> Result<Fields<'_>, String> {
    serde_json::from_slice(payload)
        .map_err(|error| format!("it is not a JSON object (line {}, column {})", error.line(), error.column()))
}

fn raw<'a>(fields: &Fields<'a>, name: &'static str) -> Option<&'a str> {
    fields.get(&Name(name.into())).map(|value| value.get()).filter(|value| *value != "null")
}

fn read<'a, T: Deserialize<'a>>(fields: &Fields<'a>, name: &'static str, kind: &str) -> Result<Option<T>, String> {
    raw(fields, name).map(serde_json::from_str).transpose().map_err(|_| format!("its {name:?} is not {kind}"))
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// 96 random bits, as Sidekiq's own ids have.
fn random_jid() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes[..12]).expect("the system has a random source");
    u128::from_le_bytes(bytes)
}

pub(super) fn stamp_in(enqueued_at: f64) -> Option<u64> {
    let micros = (enqueued_at * 1e6).round();
    (micros / 1e6 == enqueued_at && micros < 1e16 && micros as u64 % 1000 == MARK).then_some(micros as u64 / 1000)
}

/// A time in milliseconds, from seconds (Sidekiq 6 and 7) or milliseconds (8, and rusty-sidekiq).
pub(super) fn millis(time: f64) -> u64 {
    (if time < 1e11 { time * 1000.0 } else { time }) as u64
}

pub(super) fn is_active_job(class: &str) -> bool {
    ACTIVE_JOB_WRAPPERS.contains(&class)
}

#[derive(Default, Deserialize)]
struct ActiveJob<'a> {
    job_class: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

/// Writes the fields but those in `without`, then `added`, which is JSON text.
fn write(fields: &Fields, without: &[&str], added: std::fmt::Arguments) -> Vec<u8> {
    let mut json =
        Vec::with_capacity(fields.iter().map(|(name, value)| name.0.len() + value.get().len() + 4).sum::<usize>() + 80);
    for (name, value) in fields.iter().filter(|(name, _)| !without.contains(&&*name.0)) {
        json.push(if json.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut json, &name.0).expect("a string is written to a Vec");
        json.push(b':');
        json.extend_from_slice(value.get().as_bytes());
    }
    write!(json, "{added}}}").expect("text is written to a Vec");
    json
}

/// Reads a job, and fills in what Sidekiq's own client would: without those, rusty-sidekiq loses it.
pub(super) fn parse(payload: Bytes) -> Result<Job, Error> {
    parse_or_explain(payload).map_err(Error::InvalidJob)
}

fn parse_or_explain(payload: Bytes) -> Result<Job, String> {
    let fields = fields(&payload)?;
    let class: String = read(&fields, "class", "a string")?.ok_or("it has no \"class\"")?;
    let args = raw(&fields, "args").filter(|args| args.starts_with('[')).ok_or("its \"args\" is not an array")?;
    read::<f64>(&fields, "created_at", "a number")?;
    if raw(&fields, "retry").is_some_and(|retry| retry.parse::<bool>().is_err() && retry.parse::<u64>().is_err()) {
        return Err("its \"retry\" is not true, false or a count".into());
    }

    let has_retry = fields.contains_key(&Name("retry".into()));
    let missing: Vec<_> = ["jid", "queue", "created_at"]
        .into_iter()
        .filter(|name| raw(&fields, name).is_none())
        .chain((!has_retry).then_some("retry"))
        .collect();
    if !missing.is_empty() {
        let default = |name: &&str| match *name {
            "jid" => format!(r#","jid":"{:024x}""#, random_jid()),
            "queue" => r#","queue":"default""#.into(),
            "retry" => r#","retry":true"#.into(),
            _ => format!(r#","created_at":{:.3}"#, now() as f64 / 1000.0),
        };
        let added: String = missing.iter().map(default).collect();
        return parse_or_explain(write(&fields, &missing, format_args!("{added}")).into());
    }

    let wrapped: Option<String> = read(&fields, "wrapped", "a string")?;
    let (active,): (ActiveJob,) = match wrapped.is_some() || is_active_job(&class) {
        true => serde_json::from_str(args).unwrap_or_default(),
        false => Default::default(),
    };
    let args = active.arguments.map_or(args, RawValue::get);
    let start = args.as_ptr().addr() - payload.as_ptr().addr();
    let own = read::<&str>(&fields, "jobgate", "").ok().flatten().and_then(|own| own.strip_prefix("1:")?.parse().ok());
    let stamp = own.or(read(&fields, "enqueued_at", "a number")?.and_then(stamp_in));
    let id = read(&fields, "jid", "a string")?.unwrap_or_default();
    let queue = read(&fields, "queue", "a string")?.unwrap_or_default();
    Ok(Job::sharing(id, wrapped.or(active.job_class).unwrap_or(class), queue, payload.clone())
        .with_args_at(start..start + args.len())
        .with_stamp(stamp)
        .with_scheduled(read::<f64>(&fields, "at", "a number")?.is_some_and(|at| millis(at) > now())))
}

/// The job's text for its queue; or for the scheduled set, with its time there in seconds.
/// `enqueued_at` is the time of this push, so that a queue's latency leaves out time parked.
pub(super) fn for_push(job: &Job) -> Result<(Vec<u8>, Option<f64>), String> {
    let fields = fields(job.payload())?;
    raw(&fields, "class").ok_or("it has no \"class\"")?;
    let write = |added: std::fmt::Arguments| write(&fields, &["enqueued_at", "jobgate", "at"], added);
    Ok(match (job.stamp(), read::<f64>(&fields, "at", "a number")?) {
        (Some(stamp), _) => {
            let (seconds, millis) = (stamp / 1000, stamp % 1000);
            (write(format_args!(r#","enqueued_at":{seconds}.{millis:03}{MARK},"jobgate":"1:{stamp}""#)), None)
        }
        (None, Some(at)) if job.is_scheduled() => (write(format_args!("")), Some(millis(at) as f64 / 1000.0)),
        (None, _) => (write(format_args!(r#","enqueued_at":{:.3}"#, now() as f64 / 1000.0)), None),
    })
}

/// What `locate` needs of a queue's entry.
#[derive(Deserialize)]
pub(super) struct Queued {
    #[serde(default)]
    pub jid: String,
    pub enqueued_at: Option<f64>,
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
            (r#"{"class":"W","args":[],"retry":"secret"}"#, "\"retry\" is not"),
        ] {
            let message = parse(json.into()).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}
