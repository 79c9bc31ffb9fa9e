//! A group on a real Redis, with the Lua edited so that the test sets its clock and can make a command fail.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use redis::{Cmd, FromRedisValue};
use serde::Deserialize;

use super::{Check, Edit, ensure, limits::Rules, told};
use crate::{
    protocol::{
        Store,
        backlog::chunk::{ChunkRecord, Part},
        call::{
            Call, Caller,
            declaration::{Declaration, Settings, Version},
            op::{Admission, Op},
            reply::Reply,
        },
        fleet::roster::Live,
        group::GroupStore,
        ids::{CopyId, HolderId, LaneId, RecordId},
        reports::repair::Mending,
        script::Scripts,
    },
    redis::Link,
    testing::TestRedis,
};

pub const LEASE: u64 = 2000;
const START: u64 = 1_800_000_000_000;

const CLOCK: Edit = (r#"redis.call("TIME")"#, r#"{ 0, redis.call("GET", "clock") }"#);

/// These make a lane of three jobs long enough to pack.
const SHORT_BACKLOGS: [Edit; 2] =
    [("FEWEST_TO_PACK = 100", "FEWEST_TO_PACK = 3"), ("LEAST_TAIL = 1024 * 1024, 16 * 1024", "LEAST_TAIL = 1, 1")];

/// Goes before the script of a call. The command at the position `fail_at` fails, or if that is negative, the write.
const FAILING_REDIS: &str = r#"
local redis, fail_at = redis, tonumber(redis.call("GETDEL", "fail_at"))
if fail_at then
  local real, left = redis, math.abs(fail_at)
  local function fails() left = left - 1 return left == 0 end
  redis = setmetatable({
    call = function(...) if fail_at > 0 and fails() then return real.call("INJECTED") end return real.call(...) end,
    pcall = function(...) if fails() then return real.pcall("INJECTED") end return real.pcall(...) end,
  }, { __index = real })
end
"#;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Parked,
    Ready,
    Running,
    Aside,
}

/// A job or a permit, as Redis has it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Found {
    /// A permit has none, nor has a run whose job the runner has brought back.
    pub id: Option<usize>,
    pub lane: LaneId,
    pub state: State,
    pub record: Option<RecordId>,
    pub holder: Option<HolderId>,
    pub confirmed: Option<u64>,
    #[serde(default)]
    pub copies: Vec<CopyId>,
    /// If it is in a list: the kind of its tier, the part, its position and its digest.
    pub listed: Option<(String, Part, u64, String)>,
}

/// All that a group has.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Look {
    pub jobs: Vec<Found>,
    pub chunks: Vec<(LaneId, String, ChunkRecord)>,
    pub window_full: bool,
}

impl Look {
    pub fn job(&self, id: usize) -> Option<&Found> {
        self.jobs.iter().find(|job| job.id == Some(id))
    }

    pub fn state(&self, id: usize) -> Option<State> {
        self.job(id).map(|job| job.state)
    }
}

pub struct Rig {
    pub store: GroupStore,
    pub now: u64,
    pub budget: u32,
    /// The number of the last call.
    pub number: u64,
}

pub fn admission(lane: &LaneId) -> Admission {
    Admission { lane: lane.clone(), ruled: true, answers: Vec::new(), former: false }
}

pub fn declare(rules: &Rules) -> Op {
    let version = |rule| Version::new(rule, Settings::new());
    let workers = rules.workers.iter().map(|(name, rule)| (name.to_string(), version(rule)));
    let live = Live { sets: [("model".into(), "model".into())].into(), ..Live::default() };
    Op::declare(&Declaration::new(version(&rules.group), workers), "model", "model", &Arc::new(live))
}

impl Rig {
    /// Panics if the Lua lacks a text that is to be edited.
    pub fn new(redis: &TestRedis, edits: &[Edit]) -> Self {
        let edits = Vec::from_iter([CLOCK].iter().chain(&SHORT_BACKLOGS).chain(edits));
        let unused = RefCell::new(edits.clone());
        let edit = |text: &str| {
            unused.borrow_mut().retain(|(from, _)| !text.contains(from));
            edits.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
        };
        let scripts = Scripts::edited(&[("model", include_str!("look.lua"))], FAILING_REDIS, edit);
        assert!(unused.borrow().is_empty(), "the Lua no longer has {unused:?}");
        let link = Link::new("url", &redis.url()).unwrap().another(None, Duration::from_secs(60));
        let store = Store { scripts: Arc::new(scripts), ..Store::new(link, "jobgate") }.group("G");
        Self { store, now: START, budget: 0, number: 0 }
    }

    /// Empties Redis. Each call may then move `budget` jobs.
    pub async fn reset(&mut self, budget: u32) -> Check {
        (self.now, self.budget) = (START, budget);
        self.command::<()>(&redis::cmd("FLUSHALL")).await?;
        self.pass(0).await
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Check<T> {
        told(self.store.store.link.command(command).await)
    }

    pub async fn pass(&mut self, millis: u64) -> Check {
        self.now += millis;
        self.command(redis::cmd("SET").arg("clock").arg(self.now * 1000)).await
    }

    /// Has the next call fail once, as `FAILING_REDIS` says.
    pub async fn fail_at(&self, position: i32) -> Check {
        self.command(redis::cmd("SET").arg("fail_at").arg(position)).await
    }

    /// One try at the call with this number.
    pub async fn send(&self, number: u64, ops: &[Op], congested: bool) -> Check<Reply> {
        let (runner, lease) = (Some("model".into()), Duration::from_millis(LEASE));
        let caller = Caller { session: "model".into(), runner, lease, budget: self.budget };
        self.store.clock.saw(self.now);
        told(self.store.call(&caller, Call { number, ops: ops.iter().collect(), congested }).await)
    }

    pub async fn call(&mut self, ops: &[Op]) -> Check<Reply> {
        self.number += 1;
        self.send(self.number, ops, false).await
    }

    /// When the resume loop is next needed, if ever.
    pub async fn due(&self) -> Check<Option<u64>> {
        self.command(redis::cmd("HGET").arg((self.store.key("semaphores"), "due"))).await
    }

    pub async fn look(&self) -> Check<Look> {
        let request = told(rmp_serde::to_vec_named(&BTreeMap::from([("question", "model.look")])))?;
        let add = |command: &mut Cmd| {
            self.store.add_keys(command, "semaphores");
            command.arg(&request);
        };
        let Store { scripts, link, .. } = &self.store.store;
        let reply: Vec<u8> = told(scripts.read.run(link, add).await)?;
        let (_, mut look): (u64, Look) = told(rmp_serde::from_slice(&reply))?;
        // Redis's own order differs from one run to the next.
        look.jobs.sort_by(|a, b| (a.id, &a.record).cmp(&(b.id, &b.record)));
        look.chunks.sort_by_key(|(_, _, record)| record.edition());
        Ok(look)
    }

    /// The names of the group's keys.
    pub async fn keys(&self) -> Check<BTreeSet<String>> {
        Ok(told(self.store.store.survey().await)?.remove("G").unwrap_or_default())
    }

    /// The checker of `jobgate doctor` must find nothing.
    pub async fn audit(&self) -> Check {
        let damage = told(Mending::new(&self.store, "A", LEASE, true).run(&self.keys().await?).await)?;
        ensure!(damage.faults.is_empty() && !damage.busy, "the checker finds {:?}", damage.faults);
        Ok(())
    }
}
