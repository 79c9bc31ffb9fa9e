//! Why a scope's jobs wait, in one sentence, and the command that would change it.

use crate::gate::{controls::scope::Scope, settings::OPERATOR};
use crate::{
    Blocker, Cause, Error, Explanation, FlagStatus, GroupStatus, LaneStatus, Level, Limit, LimitSource, ScopeStatus,
    store::inspect::PAGE,
    types::{
        name::{Word, command_line},
        report::Rough,
    },
};

fn jobs(count: u64, one: &str, several: &str) -> String {
    if count == 1 { format!("1 job {one}") } else { format!("{count} jobs {several}") }
}

/// A reason, and the command that would remove it.
type Reason = (String, Option<String>);

fn lift(flag: &FlagStatus, verb: &str, worker: &str) -> (String, Option<String>) {
    match &*flag.source {
        OPERATOR => (String::new(), Some(command_line(verb, &[worker], ""))),
        source => (format!(" by {}, where it has to be changed", Word(source)), None),
    }
}

fn deferred(worker: &ScopeStatus) -> Option<Reason> {
    let allowed = |flag: &FlagStatus| flag.defer.allowed_percent().unwrap_or(f64::INFINITY);
    let flag = worker.flags.iter().min_by(|a, b| allowed(a).total_cmp(&allowed(b)))?;
    let (by, command) = lift(flag, "undefer", &worker.name);
    let share = match allowed(flag) {
        0.0 => String::new(),
        percent => format!(" with {percent}% allowed, a limit of {}", worker.limit),
    };
    let ramp = flag.ramp_ends_in.map(|left| format!(", on a ramp that ends in {}", Rough(left))).unwrap_or_default();
    Some((format!("{} is deferred{share}{ramp}{by}", Word(&worker.name)), command))
}

/// `subject` names the semaphore in words, and `args` on the command line.
fn at_limit(held: &ScopeStatus, subject: &str, args: &[&str]) -> Reason {
    let limit = held.limit;
    let higher = i64::from(limit).max(1) * 2;
    let raise = command_line("limit", args, &format!("--to {higher} --for 1h"));
    let ends = held.override_ends_in.map(|left| format!(" for another {}", Rough(left))).unwrap_or_default();
    let full = |set_by: &str| match limit {
        Limit::Paused => format!("{subject} has a limit of 0, set by {set_by}"),
        _ => format!(
            "{subject} is at its limit of {limit} ({} running, {} ready), set by {set_by}",
            held.running, held.ready
        ),
    };
    match held.source {
        LimitSource::Flag => deferred(held).unwrap_or_else(|| (full("a defer flag"), None)),
        LimitSource::Health => (full("its health signal, which raises it again as it recovers"), None),
        LimitSource::BackOff => (format!("a job has backed off, which holds {subject} for a time"), None),
        LimitSource::Override if limit == Limit::Paused => {
            (format!("{subject} is paused{ends}"), Some(command_line("unpause", args, "")))
        }
        LimitSource::Override => (full(&format!("an override{ends}")), Some(raise)),
        LimitSource::Unanswered => (format!("the limit function of {subject} has not given an answer"), Some(raise)),
        LimitSource::Function => (full("its rule's function"), Some(raise)),
        LimitSource::Refresh => (full("a refresh"), Some(raise)),
        LimitSource::Constant | LimitSource::None => (full("its rule"), Some(raise)),
    }
}

fn blocked(group: &GroupStatus, key: &ScopeStatus, lane: &LaneStatus, blocker: &Blocker) -> Reason {
    let name = group.total.name.as_str();
    let worker = group.workers.iter().find(|worker| worker.name == lane.worker).unwrap_or(&group.total);
    let (held, subject, args) = match blocker.level {
        Level::Group => (&group.total, format!("the group {}", Word(name)), vec![name]),
        Level::Worker => (worker, Word(&worker.name).to_string(), vec![&*worker.name]),
        Level::Key | Level::NoKey => (key, format!("the key {}", Word(&key.name)), vec![name, &key.name]),
    };
    match (blocker.cause, held.rate) {
        (Cause::Rate, Some(rate)) => {
            let faster =
                format!("{}/{}", u64::from(rate.count()) * 2, rate.to_string().split_once('/').unwrap_or_default().1);
            (
                format!("{subject} is held to {rate}"),
                Some(command_line("rate", &args, &format!("--to {}", Word(&faster)))),
            )
        }
        (Cause::Window, _) => (
            format!(
                "no limit stops them, but {} in the queue for more consumers",
                jobs(group.total.ready, "waits", "wait")
            ),
            None,
        ),
        (Cause::QueueDepth, _) => {
            let depth = group.max_queue_depth.unwrap_or_default();
            let command = command_line("queue-depth", &[name], &format!("--to {}", depth.saturating_mul(2)));
            (format!("the backlog drains only while the job queue holds fewer than {depth} jobs"), Some(command))
        }
        _ => at_limit(held, &subject, &args),
    }
}

fn nothing_parked(here: &ScopeStatus, workers: &[&ScopeStatus], args: &[&str]) -> Reason {
    let dropping = workers.iter().find_map(|worker| Some((worker, worker.flags.iter().find(|flag| flag.drop)?)));
    if let Some((worker, flag)) = dropping {
        let (by, command) = lift(flag, "undrop", &worker.name);
        return (format!("No job is parked, but new jobs of {} are being dropped{by}", Word(&worker.name)), command);
    }
    if matches!(here.source, LimitSource::Flag | LimitSource::Override) && here.limit == Limit::Paused {
        let (reason, command) = at_limit(here, &Word(&here.name).to_string(), args);
        return (format!("No job is waiting, but {reason}"), command);
    }
    match here.ready {
        0 => (
            format!(
                "No job is waiting: {} under a limit of {}",
                jobs(here.running, "is running", "are running"),
                here.limit
            ),
            None,
        ),
        ready => (format!("No job is parked, but {} in the queue for a consumer", jobs(ready, "waits", "wait")), None),
    }
}

impl Scope {
    /// Why its jobs wait. Where lanes wait for different reasons, it explains the longest.
    pub async fn why(&self) -> Result<Explanation, Error> {
        let (target, group, here) = (self.target().await?, self.group_status().await?, self.status().await?);
        let names = target.workers();
        let args = Vec::from_iter([Some(&*self.name), self.key.as_deref()].into_iter().flatten());
        let keys = if target.key.is_some() { vec![here.clone()] } else { self.keys(0, PAGE).await? };
        let lanes = keys.iter().flat_map(|key| key.lanes.iter().map(move |lane| (key, lane)));
        let longest = lanes
            .filter(|(_, lane)| lane.parked > 0 && names.contains(&&*lane.worker))
            .min_by_key(|(_, lane)| (lane.stalled.is_none(), !lane.parked));

        let parked = jobs(here.parked, "is parked", "are parked");
        let oldest = here.oldest_wait.map(|wait| format!(", the oldest for {},", Rough(wait))).unwrap_or_default();
        let (sentence, command) = match longest {
            _ if here.parked == 0 => nothing_parked(
                &here,
                &Vec::from_iter(group.workers.iter().filter(|worker| names.contains(&&*worker.name))),
                &args,
            ),
            Some((_, LaneStatus { stalled: Some(trouble), parked: in_lane, .. })) => (
                format!("{parked}{oldest} and a lane of {in_lane} waits because {}", trouble.escape_debug()),
                Some(command_line("doctor", &[], "")),
            ),
            Some((key, lane @ LaneStatus { blocked_by: Some(blocker), .. })) => {
                let (reason, command) = blocked(&group, key, lane, blocker);
                if lane.parked < here.parked && blocker.level == Level::Key {
                    (
                        format!("{parked}{oldest} and the longest lane, of {}, waits because {reason}", lane.parked),
                        command,
                    )
                } else {
                    (format!("{parked}{oldest} because {reason}"), command)
                }
            }
            Some(_) => (
                format!("{parked}{oldest} with room to run, for a resume loop to push them"),
                Some(command_line("resume-loop", &[], "")),
            ),
            None if here.limit != Limit::Unlimited => {
                let (reason, command) = at_limit(&here, &Word(&self.name).to_string(), &args);
                (format!("{parked} because {reason}"), command)
            }
            None => {
                (format!("{parked} in small lanes: ask about one of their keys"), Some(command_line("jobs", &args, "")))
            }
        };
        let is_full = target.session.store.is_full().await.unwrap_or_default();
        let end = if is_full { "; and the state Redis is full, so no new job can park." } else { "." };
        Ok(Explanation { sentence: sentence + end, command })
    }
}
