//! Numbered calls. `lua/call.lua` describes them.

pub(crate) mod declaration;
pub(crate) mod op;
pub(crate) mod outcome;
pub(crate) mod reply;
pub(crate) mod setting;

use std::{collections::BTreeSet, time::Duration};

use redis::Cmd;
use serde::{Serialize, de::DeserializeOwned};

use self::{
    op::Op,
    outcome::Outcome,
    reply::{Answers, Delivery, Head, Push, Reply},
};
use super::{
    garbled,
    group::GroupStore,
    ids::{LaneId, LimitId},
};
use crate::redis::Failure;

/// How long Redis remembers a call that must not run twice: longer than any outage or freeze
/// after which a process might still repeat it.
const KEEP_CALL: Duration = Duration::from_secs(7 * 24 * 3600);
/// The position in `ARGV` of the first entry, after the request and its rows.
const FIRST_ENTRY: usize = 5;
/// A call is late once only if this process's idea of Redis's clock was off.
const TIMES_LATE: usize = 3;

/// Who makes the calls.
#[derive(Clone)]
pub(crate) struct Caller {
    pub session: String,
    /// The runner that this process can push to.
    pub runner: Option<String>,
    pub lease: Duration,
    /// How many jobs one call may move beyond those of its own operations.
    pub budget: u32,
}

/// One numbered call. To repeat it, give the same number and the same operations, or `Op::Skip` for some.
pub(crate) struct Call<'a> {
    pub number: u64,
    pub ops: Vec<&'a Op>,
    /// Whether the caller has so much to push that it is to be given no job from the backlog.
    pub congested: bool,
}

#[derive(Serialize)]
struct Request<'a> {
    runner: Option<&'a str>,
    lease: u64,
    budget: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    congested: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    out_of_memory: bool,
    ops: Vec<&'a Op>,
}

/// The fields of `semaphores` that a lane has.
fn fields_of(lane: &LaneId) -> impl Iterator<Item = String> {
    let worker = LimitId::worker(lane.worker()).0;
    let own = [["l:", &lane.0].concat(), ["r", &worker].concat(), worker, lane.key_limit().0];
    own.into_iter().chain(lane.further_limits().map(|limit| limit.0))
}

/// The position of the operation that raised an error, if one did, and the error.
fn failed_operation(failure: &Failure) -> Option<(usize, String)> {
    let (_, rest) = failure.message.split_once("JOBGATE_OPERATION").filter(|_| failure.is("JOBGATE_OPERATION"))?;
    let (position, cause) = rest.trim_start_matches(|c: char| !c.is_ascii_digit()).split_once(' ')?;
    Some((position.parse().ok()?, cause.into()))
}

/// A row is values with nothing around them, which Lua reads and writes sooner than an array or a map.
fn row<T: Serialize>(values: impl IntoIterator<Item = T>) -> Vec<u8> {
    values.into_iter().flat_map(|value| rmp_serde::to_vec(&value).expect("plain values encode into a Vec")).collect()
}

fn next_in<T: DeserializeOwned>(row: &mut &[u8]) -> Result<T, Failure> {
    rmp_serde::from_read(row).map_err(garbled)
}

impl GroupStore {
    /// For how long after it is sent a try at a call with these operations may still run.
    pub fn time_for(&self, ops: &[&Op]) -> Duration {
        self.store.link.time_for(ops.iter().map(|op| op.bytes()).sum())
    }

    /// One try at a call. An operation that raises an error fails alone, and the others are sent again without it.
    pub async fn call(&self, caller: &Caller, Call { number, ops, congested }: Call<'_>) -> Result<Reply, Failure> {
        let timeout = self.time_for(&ops);
        let keep = if ops.iter().all(|op| op.is_idempotent()) { timeout * 3 } else { KEEP_CALL };
        let lanes = BTreeSet::from_iter(ops.iter().filter_map(|op| op.lane()));
        // As text, which is how Redis takes it.
        let keep = keep.as_millis().to_string();
        let limits = row(BTreeSet::from_iter(lanes.into_iter().flat_map(fields_of)));
        let jobs = row(ops.iter().flat_map(|op| op.job_fields()).flatten());
        let mut request = Request {
            runner: caller.runner.as_deref(),
            lease: caller.lease.as_millis() as u64,
            budget: caller.budget,
            congested,
            out_of_memory: false,
            ops,
        };
        let (mut failed, mut late) = (Vec::new(), 0);
        while late < TIMES_LATE {
            let deadline = self.clock.now() + timeout.as_millis() as u64;
            let envelope = [row([&caller.session]), row([number, deadline]), row([&keep])].concat();
            let parts = match self.send(&request, [&envelope, &limits, &jobs]).await {
                Ok(parts) => parts,
                Err(failure) if failure.is("OOM") && !request.out_of_memory => {
                    request.out_of_memory = true;
                    continue;
                }
                Err(failure) => {
                    let (position, cause) = failed_operation(&failure).ok_or(failure)?;
                    *request.ops.get_mut(position).ok_or_else(|| garbled("no such operation"))? = &Op::Skip;
                    failed.push((position, cause));
                    continue;
                }
            };
            let head = read_head(&mut parts.first().map_or(&[], Vec::as_slice))?;
            self.clock.saw(head.now);
            self.follow_calls(head.calls);
            if !head.late {
                return read(head, &parts, &request.ops, failed);
            }
            late += 1;
        }
        let message = format!("calls take longer than {timeout:?} to reach Redis at {:?}", self.store.link);
        Err(Failure { message, code: None, in_doubt: true })
    }

    async fn send(&self, request: &Request<'_>, rows: [&[u8]; 3]) -> Result<Vec<Vec<u8>>, Failure> {
        let scripts = &self.store.scripts;
        let script = if request.out_of_memory { &scripts.call_when_full } else { &scripts.call };
        let encoded = rmp_serde::to_vec_named(request).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.add_keys(command, "semaphores");
            command.arg(&encoded).arg(&rows);
            for entry in request.ops.iter().flat_map(|op| op.entries()) {
                command.arg(&*entry.0);
            }
        };
        script.send(add, |command| self.writer.write(command)).await
    }
}

fn read_head(row: &mut &[u8]) -> Result<Head, Failure> {
    let (now, generation, calls) = (next_in(row)?, next_in(row)?, next_in(row)?);
    Ok(Head { now, generation, calls, ..next_in(row)? })
}

fn read_answers(row: &mut &[u8], operations: usize) -> Result<Answers, Failure> {
    let (stale, events): (Option<_>, Option<_>) = (next_in(row)?, next_in(row)?);
    let results = (0..operations).map(|_| next_in(row)).collect::<Result<_, _>>()?;
    Ok(Answers { results, stale: stale.unwrap_or_default(), events: events.unwrap_or_default() })
}

fn read(head: Head, parts: &[Vec<u8>], ops: &[&Op], failed: Vec<(usize, String)>) -> Result<Reply, Failure> {
    let mut answers = read_answers(&mut parts.get(1).map_or(&[], Vec::as_slice), ops.len())?;
    let mut pushes: Vec<Push> = parts.get(2).map_or(Ok(Vec::new()), |part| next_in(&mut &**part))?;
    for (position, cause) in failed {
        if answers.results[position] == Outcome::Skipped {
            answers.results[position] = Outcome::Failed(cause);
        }
    }
    let sent = Vec::from_iter(ops.iter().flat_map(|op| op.entries()));
    for push in &mut pushes {
        if let Delivery::Sent(position) = push.entry {
            let entry = sent.get(position.wrapping_sub(FIRST_ENTRY)).ok_or_else(|| garbled("no such entry"))?;
            push.entry = Delivery::Enclosed((*entry).clone());
        }
    }
    Ok(Reply { head, answers, pushes })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{protocol::Store, redis::Link, testing::TestRedis};

    #[tokio::test]
    async fn a_call_stays_remembered_when_it_is_repeated_without_an_operation_that_was_given_up() {
        let redis = TestRedis::start();
        let store = Store::new(Link::new("url", &redis.url()).unwrap(), "jobgate");
        let caller = Caller { session: "s".into(), runner: None, lease: Duration::from_secs(30), budget: 1 };
        for op in [Op::Answer { answers: Vec::new() }, Op::Skip] {
            let call = Call { number: 1, ops: vec![&op], congested: false };
            assert_eq!(store.group("W").call(&caller, call).await.unwrap().answers.results, [Outcome::Done]);
            let left: u64 = store.link.command(redis::cmd("TTL").arg("jobgate:group:{W}:call:s")).await.unwrap();
            assert!(left > KEEP_CALL.as_secs() / 2, "{op:?}: {left} s");
        }
    }
}
