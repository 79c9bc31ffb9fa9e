//! The model test must be able to fail: each of these faults, put into the Lua, is caught by it.

use futures_util::{StreamExt, stream};

use super::run;
use crate::testing::TestRedis;

/// What is broken, the text replaced, and its replacement.
const BREAKS: &[(&str, &str, &str)] = &[
    (
        "a limit admits one too many",
        "sem.ready + sem.running >= sem.limit then",
        "sem.ready + sem.running > sem.limit then",
    ),
    ("the short way counts one job for many", "sem.running + count > sem.limit", "sem.running + 1 > sem.limit"),
    ("a holder ends with its first job", "if record[at] then return store.put(", "if false then return store.put("),
    ("a place is freed twice", "record[at], record[at + 1], count = false, false,", "record[at + 1], count = false,"),
    ("ready jobs hold no slot", "sem.ready + sem.running >= sem.limit then", "sem.running >= sem.limit then"),
    ("a claim does not check the limits again", "if not may_start(lane) then", "if false then"),
    ("a release hands nothing on", "for level = GROUP, KEY do semaphores.wake(lane.path[level]) end", ""),
    (
        "an unknown ticket is discarded",
        "if ticket and ticket.void then",
        "if op[7] and not ticket or ticket and ticket.void then",
    ),
    ("there are no void marks", "if copy == claimed or not ticket.sent then", "if true then"),
    (
        "a copy put back after parking is not void",
        r#"if not store.get("tickets", copy) then tickets.void"#,
        "if false then tickets.void",
    ),
    ("an unconfirmed push is never sent again", "if not ticket or ticket.confirmed or", "if true or"),
    (
        "a ready job returns to the back of its lane",
        "        lanes.prepend(lane, entry)\n",
        "lanes.append(lane, { entry }, 1, 1)\n",
    ),
    ("a lane is last in, first out", r#"call("RPUSH", base .. "lane:""#, r#"call("LPUSH", base .. "lane:""#),
    ("newcomers overtake", "wake.walk() and timers_fired and lane.parked == 0 and", ""),
    (
        "the key's ring is walked first",
        "function wake.walk()\n  for level = GROUP, KEY do",
        "function wake.walk()\n  for level = KEY, GROUP, -1 do",
    ),
    ("lanes do not take turns", "digits(lanes.next_turn()), lane.id)", "0, lane.id)"),
    ("work beyond the budget is forgotten", "  wake.save()\n", ""),
    ("a repeated call runs again", "if number == request.number then", "if false then"),
    ("a late call runs", "if number > request.number then", "if false then"),
    ("live leases are reaped", r#""leases", "-inf", now, "BYSCORE""#, r#""leases", "-inf", now + 500, "BYSCORE""#),
    ("an outage gives no grace", "then group.grace_until = now + lease end", "then group.grace_until = nil end"),
    ("a renewal does not extend the lease", r#"redis.call("ZADD", KEYS[1], "GT", ends, ARGV[position + 1])"#, ""),
    ("a remembered answer overwrites the limit", "elseif answer[3] or not sem.answer then", "else"),
    ("an answer from before a refresh is taken", "if answer[4] < (sem.generation_set or 0) then", "if false then"),
    ("an override's end wakes nobody", "local time = sem.override_until", "local time"),
    ("the window is ignored", r#"or goal >= QUEUE and sem.window_full and "window""#, ""),
    ("a start spends no token", "if rate then rates.spend(path[level], rate, resumed) end", ""),
    ("a job is recovered without end", "entries.with(entry, parked_at, recoveries + 1)", "entry"),
    ("idle keys stay", "if idle and not (key.override or", "if false and not (key.override or"),
];

/// The seed to try first, for the faults that few seeds meet. It only saves time: the others follow.
/// With `--nocapture` the test prints the seed that caught each fault.
const FIRST_SEEDS: &[(&str, u64)] = &[
    ("the short way counts one job for many", 5),
    ("a claim does not check the limits again", 5),
    ("a release hands nothing on", 13),
    ("an unconfirmed push is never sent again", 1),
    ("an outage gives no grace", 1),
    ("an answer from before a refresh is taken", 12),
    ("an override's end wakes nobody", 13),
    ("a start spends no token", 9),
];

async fn is_caught(fault: &str, from: &str, to: &str) -> bool {
    let redis = TestRedis::start();
    let first = FIRST_SEEDS.iter().find(|(name, _)| *name == fault).map_or(0, |(_, seed)| *seed);
    for seed in (first..32).chain(0..first) {
        if let Err(found) = run(&redis, seed, (from, to)).await {
            assert!(!found.contains("ompiling"), "{fault}: the broken Lua does not compile: {found}");
            println!("{fault}: {}", found.lines().next().unwrap());
            return true;
        }
    }
    false
}

#[tokio::test(flavor = "multi_thread")]
async fn each_fault_put_into_the_lua_is_caught() {
    let missed = stream::iter(BREAKS)
        .map(|(fault, from, to)| tokio::spawn(async move { (!is_caught(fault, from, to).await).then_some(fault) }))
        .buffer_unordered(4)
        .filter_map(async |missed| missed.unwrap());
    let missed: Vec<&&str> = missed.collect().await;
    assert!(missed.is_empty(), "not caught, or no longer found in the Lua: {missed:?}");
}
