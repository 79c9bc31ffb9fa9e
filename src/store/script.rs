//! The Lua, joined at compile time, and the way a script is run.

use std::sync::{Arc, LazyLock};

use redis::{Cmd, FromRedisValue};

use crate::link::{Failure, Link};

macro_rules! lua {
    ($($file:literal)*) => {
        concat!($(include_str!(concat!("../../lua/", $file, ".lua"))),*)
    };
}

const CLOCK: &str = lua!("state/clock");
const STATE: &str = lua!(
    "state/store" "state/group" "state/limit" "state/rate" "state/semaphore" "state/entry" "state/lane"
);
const FLOW: &str = lua!(
    "flow/budget" "flow/ticket" "flow/wake" "flow/upkeep" "flow/save" "flow/holder" "flow/admit" "flow/submit"
    "flow/claim" "flow/hand_over"
);
const CONTROL: &str = lua!("control/declare" "control/set" "control/health" "control/resume" "control/purge");
const RUN: &str = lua!("flow/run");
const READ: &str = lua!("read/inspect" "read/audit" "read/answer");

pub(super) struct Script {
    source: String,
    sha: String,
}

pub(super) struct Scripts {
    /// Jobs' own operations. Redis defines a script's functions anew on each call, so the
    /// controls are left out. At `maxmemory` Redis refuses it before it starts.
    pub flow: Script,
    /// Every operation; refused likewise.
    pub all: Script,
    /// Every operation, for a Redis at `maxmemory`: releases and drains must go on.
    pub all_when_full: Script,
    pub read: Script,
    pub renew: Script,
    pub registry: Script,
}

impl Scripts {
    pub fn compiled_in() -> Arc<Self> {
        static SCRIPTS: LazyLock<Arc<Scripts>> = LazyLock::new(|| Arc::new(Scripts::edited(|source| source)));
        SCRIPTS.clone()
    }

    /// The model test edits the source: to set the clock, and to break it on purpose.
    pub fn edited(edit: impl Fn(String) -> String) -> Self {
        let script = |flags: &str, parts: &[&str]| {
            let source = edit(format!("#!lua{flags}\n{CLOCK}{}", parts.concat()));
            Script { sha: redis::Script::new(&source).get_hash().into(), source }
        };
        Self {
            flow: script("", &[STATE, FLOW, RUN]),
            all: script("", &[STATE, FLOW, CONTROL, RUN]),
            all_when_full: script(" flags=allow-oom", &[STATE, FLOW, CONTROL, RUN]),
            read: script(" flags=no-writes", &[STATE, READ]),
            renew: script(" flags=allow-oom", &[lua!("renew")]),
            registry: script(" flags=allow-oom", &[lua!("registry")]),
        }
    }
}

impl Script {
    /// Runs it with the keys and arguments that `add` supplies, key count first.
    pub async fn run<T: FromRedisValue>(&self, link: &Link, add: impl Fn(&mut Cmd)) -> Result<T, Failure> {
        self.send(add, |command| async move { link.command(&command).await }).await
    }

    /// `redis::Script` answers NOSCRIPT by loading on every Cluster node, which one dead shard
    /// would fail. `EVAL` goes to the one node that needs it.
    pub async fn send<T, F>(&self, add: impl Fn(&mut Cmd), send: impl Fn(Cmd) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let command = |name: &str, script: &str| {
            let mut command = redis::cmd(name);
            add(command.arg(script));
            command
        };
        match send(command("EVALSHA", &self.sha)).await {
            Err(failure) if failure.is("NOSCRIPT") => send(command("EVAL", &self.source)).await,
            result => result,
        }
    }
}
