//! The `jobgate` program.

mod args;
mod control;
mod destroy;
mod doctor;
mod hand_back;
mod jobs;
mod key;
mod place;
mod queue;
mod rules;
mod serve;
mod show;
mod upgrade;
mod usage;

use std::{
    ffi::{OsStr, OsString},
    io::{IsTerminal, Write},
    time::Duration,
};

use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;

use self::args::{Cli, Command, Global, Place};
use crate::{Error, Flipper, Gate, GateBuilder};

/// Why a command did not do what it was asked.
#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Gate(#[from] Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Failed(String),
    /// [`Error::UnknownName`], with hints.
    #[error("{0}")]
    Unknown(String),
}

impl Stop {
    fn exit_code(&self) -> u8 {
        match self {
            Self::Gate(Error::Setting { .. } | Error::TooLarge { .. }) => 2,
            Self::Gate(Error::Unavailable(_) | Error::OutcomeUnknown(_)) => 3,
            Self::Gate(Error::UnknownName { .. }) | Self::Unknown(_) => 4,
            _ => 1,
        }
    }
}

/// Prints a line. A closed pipe is an error, where `println!` would panic.
fn say(line: impl std::fmt::Display) -> Result<(), Stop> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

/// Runs the program with this command line, which starts with its name. Returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = Cli::try_parse_from(arguments).unwrap_or_else(|error| usage::harmless(error).exit());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Stop::from).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => 0,
        Err(Stop::Io(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => 0,
        Err(stop) => {
            eprintln!("jobgate: {stop}");
            stop.exit_code()
        }
    }
}

fn builder(global: &Global) -> Result<GateBuilder, Error> {
    let url = global.url.as_deref().ok_or_else(|| Error::setting("state URL", "set JOBGATE_URL, or pass --url"))?;
    Ok(Gate::builder(url).prefix(&global.prefix).patience(Duration::from_secs(2)))
}

/// For the commands that keep running, and for checking rules. `RUST_LOG` chooses the level.
fn log_to_stderr() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,jobgate=info,redis=off".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
}

/// Completes on Ctrl-C or SIGTERM.
fn interrupted() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}

async fn resume_loop(global: &Global, flipper: Option<Flipper>, rules_file: Option<&OsStr>) -> Result<(), Stop> {
    let Some(queue) = queue::named(global)? else {
        return Err(Error::setting("queue URL", "a resume loop pushes jobs: set REDIS_URL, or pass --queue-url").into());
    };
    log_to_stderr();
    let (stop, mut builder) = (interrupted()?, builder(global)?.queue(queue));
    if let Some(flipper) = flipper {
        builder = builder.flag_source(flipper);
    }
    if let Some(path) = rules_file.filter(|path| !path.is_empty()) {
        builder = builder.rules(rules::without_functions(path.as_ref())?);
    }
    let gate = builder.connect().await?;
    tracing::info!("the resume loop is running");
    gate.resume_loop().run(stop).await;
    Ok(gate.shutdown().await?)
}

async fn run(Cli { command, global }: Cli) -> Result<(), Stop> {
    match &command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "jobgate", &mut script);
            return Ok(std::io::stdout().write_all(&script)?);
        }
        Command::Rules(options) => return rules::run(&global, options).await,
        Command::ResumeLoop { flipper, flipper_key_prefix, rules } => {
            let flipper = flipper.as_deref().map(Flipper::new).transpose()?;
            let flipper = flipper.map(|flipper| flipper.key_prefix(flipper_key_prefix.as_deref().unwrap_or_default()));
            return resume_loop(&global, flipper, rules.as_deref()).await;
        }
        Command::Doctor { repair, yes, json } => return doctor::run(&global, *repair, *yes, *json).await,
        Command::MoveQueue { runner, address, yes } => return queue::move_to(&global, runner, address, *yes).await,
        Command::Serve(options) => return serve::run(&global, options).await,
        _ => {}
    }
    let user = std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_else(|_| "cli".into());
    let who = global.by.clone().unwrap_or_else(|| format!("{user}@{}", gethostname::gethostname().to_string_lossy()));
    let gate = match command {
        Command::HandBack { yes } => return hand_back::run(&global, who, yes).await,
        Command::Status { .. } | Command::Key { .. } | Command::Jobs { .. } | Command::Changes { .. } => {
            builder(&global)?.connect().await?
        }
        Command::Why { .. } => queue::connect_to_look(&global).await?,
        _ => queue::connect_and_warn(&global).await?,
    };
    let gate = gate.acting_as(who, &global.reason);
    match operate(&gate, command).await {
        Err(Stop::Gate(ref error @ Error::UnknownName { ref name, .. })) => {
            let hints = place::as_a_key(&gate, name).await;
            Err(Stop::Unknown([vec![error.to_string()], hints].concat().join("\njobgate: ")))
        }
        done => done,
    }
}

async fn operate(gate: &Gate, command: Command) -> Result<(), Stop> {
    match command {
        Command::Status { group, watch, json, page } => show::status(gate, group.as_deref(), watch, json, &page).await,
        Command::Why { place, json } => show::why(&place.scope(gate), json).await,
        Command::Key { text, count, json } => key::show(gate, &text, count, json).await,
        Command::Jobs { group, key, per, state, filter, page, args, json } => {
            let place = group.map(|group| Place { group, key, per });
            jobs::list(gate, place, jobs::Listing { state, filter: &filter, page: &page, args, json }).await
        }
        Command::Changes { group, key, per, page, json } => {
            show::changes(gate, group.map(|group| Place { group, key, per }), &page, json).await
        }
        Command::Purge { place, set_aside, filter, consent } => {
            destroy::purge(gate, &place, set_aside, &filter, &consent).await
        }
        Command::Replay { place, filter, consent } => destroy::replay(gate, &place, &filter, &consent).await,
        Command::Drop { worker, yes } => destroy::drop_new_jobs(gate, worker.trim(), yes).await,
        Command::Forget { worker, yes } => destroy::forget(gate, worker.trim(), yes).await,
        Command::Upgrade { yes } => upgrade::run(gate, yes).await,
        control => control::run(gate, control).await,
    }
}
