//! The Lua, joined into scripts, and the way a script is run.

use std::sync::{Arc, LazyLock};

use redis::{Cmd, FromRedisValue};

use super::linker::{Linker, Module};
use crate::redis::{Failure, Link};

macro_rules! lua {
    ($file:literal) => {
        include_str!(concat!("../../lua/", $file, ".lua"))
    };
}

/// Every file in the folders of `lua/`, as its name for `require` and its text. `build.rs` lists them.
const MODULES: &[Module] = include!(concat!(env!("OUT_DIR"), "/lua_modules.rs"));

pub(super) struct Script {
    source: String,
    sha: String,
}

pub(super) struct Scripts {
    /// A numbered call. At `maxmemory` Redis refuses it before it starts.
    pub call: Script,
    /// The same, for a Redis at `maxmemory`: releases and drains must go on.
    pub call_when_full: Script,
    pub read: Script,
    pub repair: Script,
    pub convert: Script,
    pub renew: Script,
    pub registry: Script,
    pub roster: Script,
}

impl Scripts {
    pub fn compiled_in() -> Arc<Self> {
        static SCRIPTS: LazyLock<Arc<Scripts>> = LazyLock::new(|| Arc::new(Scripts::edited(&[], "", str::to_owned)));
        SCRIPTS.clone()
    }

    /// The model test adds modules, puts code `before_call`, and edits each file: to set the clock, and to break the
    /// Lua on purpose.
    pub fn edited(more: &[Module], before_call: &str, edit: impl Fn(&str) -> String) -> Self {
        let texts = Vec::from_iter(MODULES.iter().chain(more).map(|(name, text)| (*name, edit(text))));
        let linker = |has: fn(&str) -> bool| {
            Linker::new(&Vec::from_iter(
                texts.iter().filter(|(name, _)| has(name)).map(|(name, text)| (*name, &**text)),
            ))
        };
        let (all, clock) = (linker(|name| !name.starts_with("convert.")), linker(|name| name == "redis.clock"));
        let script = |start: &str, linker: &Linker, main: &str| {
            let source = format!("#!lua{start}\n{}", linker.link(&edit(main)));
            Script { sha: redis::Script::new(&source).get_hash().into(), source }
        };
        Self {
            call: script(before_call, &all, lua!("call")),
            call_when_full: script(&format!(" flags=allow-oom{before_call}"), &all, lua!("call")),
            read: script(" flags=no-writes", &all, lua!("read")),
            repair: script(" flags=allow-oom", &all, lua!("repair")),
            convert: script(" flags=allow-oom", &linker(|_| true), lua!("convert")),
            renew: script(" flags=allow-oom", &clock, lua!("renew")),
            registry: script(" flags=allow-oom", &clock, lua!("registry")),
            roster: script(" flags=allow-oom", &clock, lua!("roster")),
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
            Err(failure) if failure.is("NOSCRIPT") => {
                let sent = send(command("EVAL", &self.source)).await;
                sent.map_err(|next| Failure { in_doubt: next.in_doubt || failure.in_doubt, ..next })
            }
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The modules that a file names, and whether it names them all at its top.
    fn needs(text: &str) -> (Vec<&str>, bool) {
        let lines = text.lines().filter(|line| line.contains("require(\""));
        let at_top = lines.clone().all(|line| line.starts_with("local "));
        (lines.filter_map(|line| line.split('"').nth(1)).collect(), at_top)
    }

    #[test]
    fn modules_name_what_they_need_at_their_top_and_in_no_circle() {
        let mut left = Vec::from_iter(MODULES.iter().map(|(name, text)| (*name, needs(text))));
        let folder =
            |name: &str| MODULES.iter().position(|(other, _)| other.split('.').next() == name.split('.').next());
        for (name, (needed, at_top)) in &left {
            assert!(at_top, "{name} requires a module in the middle of its code");
            for needed in needed {
                assert!(MODULES.iter().any(|(other, _)| other == needed), "{name} needs {needed}, which is missing");
                assert!(folder(needed) <= folder(name), "{name} needs {needed}, whose folder comes after its own");
            }
        }
        while let Some(leaf) =
            left.iter().position(|(_, (needed, _))| left.iter().all(|(name, _)| !needed.contains(name)))
        {
            left.remove(leaf);
        }
        assert_eq!(Vec::from_iter(left.iter().map(|(name, _)| *name)), [""; 0], "these are in a circle, or need one");
    }
}
