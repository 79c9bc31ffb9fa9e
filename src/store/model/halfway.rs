//! A script that fails halfway loses nothing.
//!
//! Before each call of a model run, that call is made to fail in every way in turn, and is then sent
//! again. Each time Redis must end with exactly what the call leaves when nothing fails, which the
//! model and the audit then check as usual.

use super::{Check, Edit, UNEDITED, ensure, rig, world::World};
use crate::{
    store::{op::Op, quick::Offers, reply::Reply},
    testing::TestRedis,
};

const STEPS: usize = 30;

/// Goes before each script that writes. The command at position `fail_at` fails.
const FAILING_REDIS: &str = r#"
local real, left = redis, tonumber(redis.call("GET", "fail_at") or 0)
local function fails() left = left - 1 return left == 0 end
local redis = setmetatable({
  call = function(...) if fails() then return real.call("INJECTED") end return real.call(...) end,
  pcall = function(...) if fails() then return real.pcall("INJECTED") end return real.pcall(...) end,
}, { __index = real })
"#;

/// Replaces the keys under the prefix `ARGV[2]` with copies of those under `ARGV[1]`.
const COPY: &str = r#"
for _, key in ipairs(redis.call("KEYS", ARGV[2] .. "*")) do redis.call("DEL", key) end
for _, key in ipairs(redis.call("KEYS", ARGV[1] .. "*")) do redis.call("COPY", key, ARGV[2] .. key:sub(#ARGV[1] + 1)) end
"#;

/// Each key's name, with a digest of what it holds. A failure calls the resume loop early, so `due` is left out.
const DIGESTS: &str = r#"
local digests = {}
redis.call("HDEL", "jobgate:group:{G}:semaphores", "due")
for i, key in ipairs(redis.call("KEYS", "jobgate:*")) do
  local kind = redis.call("TYPE", key).ok
  local parts = kind == "list" and redis.call("LRANGE", key, 0, -1) or kind == "string" and { redis.call("GET", key) }
    or kind == "zset" and redis.call("ZRANGE", key, 0, -1, "WITHSCORES") or redis.call("HKEYS", key)
  if kind == "hash" then
    table.sort(parts)
    for at, field in ipairs(parts) do parts[at] = field .. redis.call("HGET", key, field) end
  end
  digests[i] = key .. " " .. redis.sha1hex(table.concat(parts, "\0"))
end
table.sort(digests)
return digests
"#;

/// The commands that an ACL takes away: the first at every call, and one of the others.
const DENIED: [&str; 8] = ["hset", "hdel", "zadd", "zrem", "rpush", "lpush", "ltrim", "set"];

struct Attempt<'a> {
    world: &'a mut World,
    process: usize,
    number: usize,
    ops: &'a [Op],
}

impl Attempt<'_> {
    async fn copy(&self, from: &str, to: &str) -> Check {
        self.world.redis(redis::cmd("EVAL").arg(COPY).arg(0).arg(from).arg(to)).await
    }

    async fn digests(&self) -> Check<Vec<String>> {
        self.world.redis(redis::cmd("EVAL").arg(DIGESTS).arg(0)).await
    }

    /// Each try is offered to the short path, so that all of them write their records in the same layout.
    async fn try_call(&mut self) -> Check<Reply> {
        self.world.store.offers = Offers::default();
        self.world.store.clock.saw(self.world.plain.now);
        self.world.send(self.process, self.number, self.ops, false).await
    }

    /// Sends the call with the command at that position failing, or none for 0. Returns its answers.
    async fn send(&mut self, fail_at: usize) -> Check<Check<String>> {
        self.world.redis::<()>(redis::cmd("SET").arg("fail_at").arg(fail_at)).await?;
        Ok(self.try_call().await.map(|reply| {
            let copies = Vec::from_iter(reply.pushes.iter().map(|push| &push.copy));
            format!("{:?} {:?} {copies:?}", reply.outcomes, reply.events)
        }))
    }

    /// Sends the call once the cause is gone, and puts Redis back. Returns its answers and what it left.
    async fn finish(&mut self) -> Check<(Check<String>, Vec<String>)> {
        let result = (self.send(0).await?, self.digests().await?);
        self.copy("saved:", "jobgate:").await?;
        Ok(result)
    }

    async fn recovers_from(&mut self, cause: &str, clean: &(Check<String>, Vec<String>)) -> Check {
        let (answers, keys) = self.finish().await?;
        let differ =
            Vec::from_iter(keys.iter().chain(&clean.1).filter(|key| keys.contains(key) != clean.1.contains(key)));
        ensure!(answers == clean.0 && differ.is_empty(), "after {cause}, a call left {differ:?} and said {answers:?}");
        Ok(())
    }

    async fn set_acl(&self, change: char, command: &str) -> Check {
        self.world.redis(redis::cmd("ACL").arg("SETUSER").arg("default").arg(format!("{change}{command}"))).await
    }
}

impl World {
    /// Leaves Redis as it was.
    pub async fn fail_in_every_way(&mut self, process: usize, number: usize, ops: &[Op]) -> Check {
        let mut attempt = Attempt { world: self, process, number, ops };
        attempt.copy("jobgate:", "saved:").await?;
        let clean = attempt.finish().await?;
        let mut position = 1;
        while attempt.send(position).await?.is_err() {
            // The next try, which is to finish the first, fails too.
            if (position + number).is_multiple_of(2) {
                drop(attempt.send(3 + (position + number) / 2 % 8).await?);
            }
            attempt.recovers_from(&format!("an error at command {position}"), &clean).await?;
            position += 1;
        }
        ensure!(position > 4, "only {} commands of a call could be made to fail", position - 1);
        attempt.copy("saved:", "jobgate:").await?;

        for command in [DENIED[0], DENIED[1 + number % (DENIED.len() - 1)]] {
            attempt.set_acl('-', command).await?;
            for _ in 0..3 {
                let refused = attempt.try_call().await.is_err();
                ensure!(refused || command != "hset", "a call needs no HSET");
            }
            attempt.set_acl('+', command).await?;
            attempt.recovers_from(&format!("an ACL without {command}"), &clean).await?;
        }
        Ok(())
    }
}

pub async fn run(redis: &TestRedis, (from, to): Edit) -> Check {
    let edit = |source: String| match source.replace(from, to) {
        source if source.starts_with("#!lua flags=no-writes") => source,
        source => source.replacen('\n', FAILING_REDIS, 1),
    };
    let mut world = World::new(rig::edited_group(redis, edit).await?, 0).await?;
    // The short path takes the first calls. By the last, there are backlogs with jobs to lose.
    for step in 0..2 * STEPS {
        world.fails_halfway = !(6..STEPS + 6).contains(&step);
        world.step().await?;
    }
    world.fails_halfway = false;
    world.drain().await
}

#[tokio::test]
async fn a_call_that_fails_at_any_command_loses_nothing() {
    run(&TestRedis::start(), UNEDITED).await.unwrap();
}
