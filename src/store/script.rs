//! The Lua, joined into scripts, and the way a script is run.
//!
//! Redis defines a script's functions anew on each call. So each file in `lua/` is a module that is
//! run only when a call first `require`s it, and a call pays only for the files that it uses.

use std::{
    fmt::Write,
    sync::{Arc, LazyLock},
};

use redis::{Cmd, FromRedisValue};

use crate::link::{Failure, Link};

macro_rules! lua {
    ($file:literal) => {
        include_str!(concat!("../../lua/", $file, ".lua"))
    };
}

/// Every file in the folders of `lua/`, as its name for `require` and its text. `build.rs` lists them.
const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/lua_modules.rs"));

pub(super) struct Script {
    source: String,
    sha: String,
}

pub(super) struct Scripts {
    /// A numbered call. At `maxmemory` Redis refuses it before it starts.
    pub call: Script,
    /// The same, for a Redis at `maxmemory`: releases and drains must go on.
    pub call_when_full: Script,
    /// The same as `call`, but it first tries the short path. Only tests go without.
    pub quick_call: Option<Script>,
    pub read: Script,
    pub repair: Script,
    pub renew: Script,
    pub registry: Script,
    pub roster: Script,
}

/// Defines `require` for these modules. Each is a branch of one function, which costs nothing to define.
fn link<'a>(modules: impl IntoIterator<Item = &'a (&'a str, &'a str)>) -> String {
    let mut source = String::from("local modules, require = {}, nil\nlocal function load(name)\n");
    for (file, text) in modules {
        let _ = write!(source, "if name == {:?} then\n{text}end\n", file);
    }
    source
        + "error('no module ' .. name)\nend\n\
           function require(name)\n\
             local module = modules[name]\n\
             if not module then module = load(name) modules[name] = module end\n\
             return module\n\
           end\n"
}

impl Scripts {
    pub fn compiled_in() -> Arc<Self> {
        static SCRIPTS: LazyLock<Arc<Scripts>> = LazyLock::new(|| Arc::new(Scripts::edited(|source| source)));
        SCRIPTS.clone()
    }

    /// The model test edits the source: to set the clock, and to break it on purpose.
    pub fn edited(edit: impl Fn(String) -> String) -> Self {
        let (all, clock) = (link(MODULES), link(MODULES.iter().filter(|(file, _)| *file == "store.clock")));
        let script = |flags: &str, modules: &str, main: &str| {
            let source = edit(format!("#!lua{flags}\n{modules}{main}"));
            Script { sha: redis::Script::new(&source).get_hash().into(), source }
        };
        let quick = format!(
            "local quick_reply = (function()\n{}end)()\nif quick_reply then return quick_reply end\n{}",
            lua!("quick"),
            lua!("call")
        );
        Self {
            quick_call: Some(script("", &all, &quick)),
            call: script("", &all, lua!("call")),
            call_when_full: script(" flags=allow-oom", &all, lua!("call")),
            read: script(" flags=no-writes", &all, lua!("read")),
            repair: script(" flags=allow-oom", &all, lua!("repair")),
            renew: script(" flags=allow-oom", &clock, lua!("renew")),
            registry: script(" flags=allow-oom", &clock, lua!("registry")),
            roster: script(" flags=allow-oom", &clock, lua!("roster")),
        }
    }

    #[cfg(test)]
    pub fn without_short_path(self) -> Self {
        Self { quick_call: None, ..self }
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

    #[test]
    fn every_module_that_is_required_exists() {
        for rest in Scripts::compiled_in().quick_call.as_ref().unwrap().source.split("require(\"").skip(1) {
            let required = rest.split('"').next().unwrap();
            assert!(MODULES.iter().any(|(name, _)| *name == required), "{required}");
        }
    }
}
