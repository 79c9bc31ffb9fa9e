//! The tests here must be able to fail: each of these faults is planted in the Lua, and must cause
//! the failure that is named with it, in a run that passes without it.
//!
//! With `--nocapture` the test prints what caught each fault.

use std::cell::Cell;

use futures_util::{StreamExt, stream};

use super::{Check, Edit, UNEDITED, ensure, fairness, halfway, run, run_unedited, work};
use crate::{store::script::Scripts, testing::TestRedis};

/// How many seeds may try to meet a fault.
const SEEDS: u64 = 24;

struct Fault {
    name: &'static str,
    /// A short text that is found only where the fault belongs, and what replaces it.
    edit: Edit,
    /// A part of the failure's first line, or several with `|` between them if the fault can show in either way.
    causes: &'static str,
    caught_by: Test,
}

#[derive(Clone, Copy)]
enum Test {
    /// The model, from this seed on. Naming one only saves time: the others follow.
    Model(u64),
    /// The same, with the audit after each call.
    Audit(u64),
    TwoWorkers,
    NarrowWorker,
    Work,
    Halfway,
}
use Test::*;

impl Test {
    async fn run(self, redis: &TestRedis, edit: Edit) -> Check {
        match self {
            Model(seed) | Audit(seed) if edit == UNEDITED => run_unedited(redis, seed).await.map(drop),
            Model(seed) => run(redis, seed, edit, false).await.map(drop),
            Audit(seed) => run(redis, seed, edit, true).await.map(drop),
            TwoWorkers => fairness::two_workers_at_one_key(redis, edit).await,
            NarrowWorker => fairness::a_narrow_worker_at_a_busy_key(redis, edit).await,
            Work => work::with_500_lanes(redis, edit).await,
            Halfway => halfway::run(redis, edit).await,
        }
    }

    fn with_each_seed(self) -> Vec<Self> {
        match self {
            Model(first) => (first..SEEDS).chain(0..first).map(Model).collect(),
            Audit(first) => (first..SEEDS).chain(0..first).map(Audit).collect(),
            unseeded => vec![unseeded],
        }
    }
}

const fn fault(name: &'static str, edit: Edit, causes: &'static str, caught_by: Test) -> Fault {
    Fault { name, edit, causes, caught_by }
}

#[rustfmt::skip]
const FAULTS: &[Fault] = &[
    fault("a limit admits one too many",
        (">= sem.limit then return", "> sem.limit then return"), "over its limit", Model(0)),
    fault("ready jobs hold no slot of their worker",
        ("lack(worker, worker.ready)", "lack(worker, 0)"), "over its limit", Model(0)),
    fault("a holder ends with its first job",
        ("FIRST_PLACE, #record, 2 do", "FIRST_PLACE, 0 do"), "are running", Model(0)),
    fault("a place is freed twice",
        ("job, false, false", "job, record[at], record[at + 1]"), "are running", Model(0)),
    fault("a claim does not check the limits again",
        ("lack(lane.key, 0) or lack(lane.worker, 0) or", ""), "started a job over its limit", Model(2)),
    fault("a key's free slot is not handed on",
        ("then offer(key) end", "then end"), "beside free slots", Model(1)),
    fault("a full group forgets the workers that have room",
        ("later.delegate(worker)", ""), "a slot is free beside a backlog", Audit(0)),
    fault("work beyond the budget is forgotten",
        ("later.keep(worker)", ""), "beside free slots", Model(0)),
    fault("an unknown ticket is discarded",
        ("local keeper =", "if op.stamped then return \"void\" end local keeper ="), "answered Void", Model(0)),
    fault("there are no void marks",
        ("copy == claimed or", "true or"), "the copy valid: false", Model(0)),
    fault("a copy put back after parking is not void",
        ("voids.mark_spent(copy, entry, true)", ""), "the copy valid: false", Model(0)),
    fault("an unconfirmed push is never sent again",
        ("or ticket.confirmed or", "or true or"), "never ran", Model(7)),
    fault("a job returns to the back of its lane",
        ("insert(list.prepended", "insert(list.appended"), "holds [", Model(0)),
    fault("a lane is last in, first out",
        ("\"RPUSH\", list.appended", "\"LPUSH\", list.appended"), "holds [", Model(0)),
    fault("newcomers overtake",
        ("function let_in(lane, goal)", "function let_in(lane, goal) if not require(\"flow.room\").blocker(lane, goal) then return true end"), "overtook", Model(0)),
    fault("lanes do not take turns",
        ("lane.id, lane.turn)", "lane.id, 0)"), "starves", TwoWorkers),
    fault("a repeated call runs again",
        ("number == request.number", "false"), "a repeat", Model(0)),
    fault("a late call runs",
        ("number > request.number", "false"), "came again", Model(0)),
    fault("live leases are reaped",
        ("range(name, now", "range(name, 500 + now"), "a live lease was reaped", Model(2)),
    fault("an outage gives no grace",
        ("grace_until = now + lease", "grace_until = nil"), "just after an outage", Model(2)),
    fault("a renewal does not extend the lease",
        ("\"GT\", ends", "\"GT\", 0"), "the leases end at", Model(4)),
    fault("a remembered answer overwrites the limit",
        ("answer.fresh or", "true or"), "over its limit|beside free slots|the width is", Model(0)),
    fault("an answer from before a refresh is taken",
        ("answer.generation <", "false and answer.generation <"), "from before a refresh", Model(3)),
    fault("timers do not fire",
        ("require(\"flow.timer\").fire()", "group.next_timer = nil"), "beside free slots|waits too long", Model(0)),
    fault("the window is ignored",
        ("group.window_full = true", "group.window_full = nil"), "more than a window", Model(0)),
    fault("a start spends no token",
        ("+ cost * interval", ""), "over its rate", Model(1)),
    fault("a job is recovered without end",
        ("header.recoveries + 1", "header.recoveries"), "once too often", Model(6)),
    fault("idle keys stay",
        ("local stays =", "local stays = true or"), "left behind", Model(0)),
    fault("a claimed stray still takes up the window",
        ("require(\"flow.void\").left_queue(copy)", ""), "is no stray", Model(0)),
    fault("a reaped job is not recovered",
        ("kept[#kept + 1] = job", ""), "neither recovered nor", Model(1)),
    fault("a name outlasts its job",
        ("if record.newest then store.put(\"newest\", field(lane, name), false) end\n", "do return end\n"), "is no duplicate", Model(3)),
    fault("a duplicate is let in",
        ("if not record or record.owner == job_id then", "if true then"), "beside its duplicate", Model(3)),
    fault("low goes before normal",
        ("and size(lane, \"normal\") == 0 and", "and"), "whose priority is higher", Model(1)),
    fault("a back-off holds nothing",
        ("if lasts == 0 then return end", "do return end"), "over its limit|has the limit|the width is", Model(1)),
    fault("a permit takes no slot",
        ("admit.others_are_served() and not require(\"flow.room\").blocker(lane, \"start\")", "true"), "over its limit", Model(1)),
    fault("a chunk replaces a tail that has changed",
        ("state.edition == op.edition and ends_as_read(list, chunk, op.last)", "true"), "holds [", Model(1)),
    fault("a spent chunk stays",
        ("moves.delete_soon(chunk.id)", ""), "left behind|the audit found|holds [", Model(1)),
    fault("a lane that changes rings loses its turn",
        ("function join(lane, sem, turn)", "function join(lane, sem) local turn = require(\"state.turn\")()"), "starves", TwoWorkers),
    fault("no lane reserves a slot",
        ("worker.reserves = {", "local _ = {"), "starves", NarrowWorker),
    fault("a full group looks at every lane of a worker",
        ("worker.delegate = lane.id", "for _ = 1, worker.waiting do redis.call(\"PING\") end worker.delegate = lane.id"), "work grows", Work),
    fault("the rest of a failed commit is dropped",
        ("if failed > 1 then", "if false then"), "after an error at command", Halfway),
];

impl Fault {
    fn has_its_anchor(&self) -> Check {
        let (name, anchor, found) = (self.name, self.edit.0, Cell::new(false));
        Scripts::edited(|source| {
            found.set(found.get() || source.contains(anchor));
            source
        });
        ensure!(
            found.get(),
            "the Lua no longer has the text {anchor:?}. In {}, give the fault {name:?} a short text from the code \
             that replaced it, and a replacement that breaks that code in the same way",
            file!()
        );
        Ok(())
    }

    async fn is_caught(&self) -> Check {
        self.has_its_anchor()?;
        let (redis, name, mut others) = (TestRedis::start(), self.name, Vec::new());
        for test in self.caught_by.with_each_seed() {
            let Err(failure) = test.run(&redis, self.edit).await else { continue };
            let failure = failure.lines().next().unwrap_or_default().to_owned();
            ensure!(!failure.contains("user_script"), "the replacement for {name:?} is not sound Lua: {failure}");
            if self.causes.split('|').any(|cause| failure.contains(cause)) && test.run(&redis, UNEDITED).await.is_ok() {
                println!("{name}: {failure:.200}");
                return Ok(());
            }
            others.push(format!("{failure:.200}"));
        }
        others.truncate(5);
        Err(format!("{name:?} never caused {:?} in a run that passes without it. Instead: {others:#?}", self.causes))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_fault_put_into_the_lua_is_caught() {
    let results = stream::iter(FAULTS).map(|fault| tokio::spawn(fault.is_caught())).buffer_unordered(8);
    let missed: Vec<String> = results.filter_map(async |result| result.unwrap().err()).collect().await;
    assert!(missed.is_empty(), "\n{}", missed.join("\n"));
}
