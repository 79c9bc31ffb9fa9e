//! The command line.

use std::{ffi::OsString, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::{Defer, JobState, Limit, Rate};

const EXIT_CODES: &str = "\
Exit codes: 0 done; 1 declined, or doctor found a fault; 2 bad usage or value; 3 Redis is away; 4 unknown name.";

/// Inspect and control the jobs that jobgate limits.
#[derive(Parser)]
#[command(name = "jobgate", version, after_help = EXIT_CODES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Connection and record")]
    pub global: Global,
}

#[derive(Args)]
pub(super) struct Global {
    /// The state Redis: redis://, redis+cluster:// or redis+sentinel://
    #[arg(long, global = true, env = "JOBGATE_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// Sidekiq's Redis. Without it, a resume loop pushes the jobs that a command frees
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true)]
    pub queue_url: Option<String>,
    /// Sidekiq's namespace
    #[arg(long, global = true, env = "JOBGATE_SIDEKIQ_NAMESPACE")]
    pub namespace: Option<String>,
    /// The prefix of the keys in the state Redis
    #[arg(long, global = true, env = "JOBGATE_PREFIX", default_value = "jobgate")]
    pub prefix: String,
    /// Who is acting, for the record of changes [default: USER@HOST]
    #[arg(long, global = true, env = "JOBGATE_BY", value_name = "WHO")]
    pub by: Option<String>,
    /// Why, for the record of changes
    #[arg(long, short = 'm', global = true, default_value = "", hide_default_value = true)]
    pub reason: String,
}

#[derive(Args, Clone)]
pub(super) struct Place {
    /// A group, or a worker
    pub group: String,
    /// One of its keys
    pub key: Option<String>,
    /// The key is one of the further key with this name, such as host
    #[arg(long, value_name = "NAME", requires = "key")]
    pub per: Option<String>,
}

#[derive(Args)]
pub(super) struct Filter {
    /// Only jobs whose arguments, as JSON, contain this text
    #[arg(long, value_name = "TEXT")]
    pub matching: Option<String>,
    /// Only the job with this id; may be repeated
    #[arg(long)]
    pub id: Vec<String>,
}

#[derive(Args)]
pub(super) struct Consent {
    /// Say how many jobs it would touch, and stop
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub(super) struct Page {
    /// How many to show
    #[arg(long, short = 'n', default_value_t = 20)]
    pub count: usize,
    /// How many to skip first
    #[arg(long, default_value_t = 0)]
    pub skip: usize,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum State {
    Running,
    Ready,
    Parked,
    #[value(alias = "set_aside")]
    SetAside,
}

impl From<State> for JobState {
    fn from(state: State) -> Self {
        match state {
            State::Running => Self::Running,
            State::Ready => Self::Ready,
            State::Parked => Self::Parked,
            State::SetAside => Self::SetAside,
        }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "give a number and a unit, such as 90s, 10m or 1h30m".into())
}

fn weight(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| "give a whole number from 1 to 100".into())
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show every group, or one group's keys by largest backlog
    Status {
        /// A group, or a worker
        group: Option<String>,
        /// Refresh every second; with --json, print a line each time
        #[arg(long, short)]
        watch: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        page: Page,
    },
    /// Say everything that keeps jobs waiting, and the commands that would change it
    Why {
        #[command(flatten)]
        place: Place,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a key, such as a tenant, in every group
    Key {
        /// The key, or a part of it, in any case
        text: String,
        /// How many to show
        #[arg(long, short = 'n', default_value_t = 20)]
        count: usize,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List running, ready, parked and set-aside jobs
    Jobs {
        /// A group, or a worker. With --id it may be left out, to look in every group
        #[arg(required_unless_present = "id")]
        group: Option<String>,
        /// One of its keys
        key: Option<String>,
        /// The key is one of the further key with this name, such as host
        #[arg(long, value_name = "NAME", requires = "key")]
        per: Option<String>,
        /// Only jobs in this state
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        page: Page,
        /// Show the arguments of the jobs that are not running
        #[arg(long)]
        args: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Park a worker's jobs, or all but a share of them
    Defer {
        worker: String,
        /// The share of its limit (or of 100) that may still run, such as 5%
        #[arg(long, value_name = "P%", allow_negative_numbers = true)]
        allow: Option<Defer>,
        /// End it by itself after this long, such as 30m
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        lasts: Option<Duration>,
        /// At a terminal, do not ask before allowing more than another operator's flag does
        #[arg(long, short)]
        yes: bool,
    },
    /// Turn a worker's defer flag off
    Undefer {
        worker: String,
        /// Clear instead the defer and drop flags that this retired flag source left
        #[arg(long)]
        source: Option<String>,
    },
    /// Let a deferred worker back in, in steps from the share now allowed to off
    Ramp {
        worker: String,
        /// How long it takes, such as 10m
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        over: Duration,
        /// At a terminal, do not ask before ramping a worker that is not deferred
        #[arg(long, short)]
        yes: bool,
    },
    /// Discard a worker's new jobs; its backlog stays
    Drop {
        worker: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Stop discarding a worker's new jobs
    Undrop { worker: String },
    /// Start no more jobs of a group, worker or key
    Pause {
        #[command(flatten)]
        place: Place,
        /// End it by itself after this long, such as 30m
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        lasts: Option<Duration>,
    },
    /// End a pause. No other command does
    Unpause(Place),
    /// End the hold of a back-off, a breaker or an ordered job that has failed
    EndHold {
        #[command(flatten)]
        place: Place,
        /// Do not ask before jobs pass an ordered job that is set aside
        #[arg(long, short)]
        yes: bool,
    },
    /// Override a limit. A pause stays until unpause
    Limit {
        #[command(flatten)]
        place: Place,
        /// A number; 0 pauses, and -1 or "unlimited" lifts the limit
        #[arg(long, value_name = "N", allow_negative_numbers = true, required_unless_present = "clear")]
        to: Option<Limit>,
        /// End it by itself after this long, such as 30m
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        lasts: Option<Duration>,
        /// Go back to the rule's limit. A pause stays
        #[arg(long, conflicts_with_all = ["to", "lasts"])]
        clear: bool,
    },
    /// Apply a limit function's new answer now, and have every process ask again
    Refresh {
        #[command(flatten)]
        place: Place,
        /// What the function now answers
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        to: Limit,
    },
    /// Override how often jobs may start. It replaces the rule's rates of its own kind
    Rate {
        #[command(flatten)]
        place: Place,
        /// Such as 10/s, 100/min or 1/5s, which count jobs' costs; or '10 jobs/s', which counts starts
        #[arg(long, value_name = "N/PERIOD", required_unless_present = "clear")]
        to: Option<Rate>,
        /// How many may start at once [default: what the rate earns in 100 ms]
        #[arg(long, value_name = "N")]
        burst: Option<u32>,
        /// End it by itself after this long, such as 30m
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        lasts: Option<Duration>,
        /// Go back to the rule's rates of both kinds, or to none
        #[arg(long, conflicts_with_all = ["to", "burst", "lasts"])]
        clear: bool,
    },
    /// Give a key a larger share of the slots, while others wait for them too
    Weight {
        /// A group, or a worker
        group: String,
        /// One of its keys
        key: String,
        /// From 1 to 100; a key of weight 4 gets four times the share of one of weight 1
        #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = weight, required_unless_present = "clear")]
        to: Option<u32>,
        /// Go back to the rule's weight
        #[arg(long, conflicts_with = "to")]
        clear: bool,
    },
    /// Drain a group's backlog only while the job queue is shorter than this
    QueueDepth {
        /// A group, or a worker
        group: String,
        /// A number of jobs
        #[arg(long, value_name = "N", required_unless_present = "clear")]
        to: Option<u64>,
        /// Go back to the rule's threshold, or to none
        #[arg(long, conflicts_with = "to")]
        clear: bool,
    },
    /// Discard parked jobs for good, and with --id ready ones too
    Purge {
        #[command(flatten)]
        place: Place,
        /// Discard the jobs set aside instead
        #[arg(long)]
        set_aside: bool,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        consent: Consent,
    },
    /// Park set-aside jobs again, at the back of their lanes. This restarts an ordered key, whose job stays first
    Replay {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a worker's stored rule, once no process declares it
    Forget {
        worker: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Show who changed which control, when and why
    Changes {
        /// Only those that bear on this group or worker
        group: Option<String>,
        /// Only those that bear on this key
        key: Option<String>,
        /// The key is one of the further key with this name, such as host
        #[arg(long, value_name = "NAME", requires = "key")]
        per: Option<String>,
        #[command(flatten)]
        page: Page,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Audit the stored state and Redis's settings
    Doctor {
        /// First rebuild counts, lines, indexes and the registry from the jobs
        #[arg(long)]
        repair: bool,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Convert the stored state of an earlier release now, for good, which shuts its processes out
    Upgrade {
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Move the fleet to a new, empty job queue. A process that is refused there prints this command
    MoveQueue {
        /// The runner, such as sidekiq
        runner: String,
        /// The new queue's address, as that process gives it
        address: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Put every parked job on its Sidekiq queue, in order, so that the fleet can stop using jobgate
    HandBack {
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Show the rules in force and the processes that declare them, or check a rules file
    Rules(super::rules::Options),
    /// Run a resume loop for a Sidekiq fleet, until stopped
    ResumeLoop {
        /// Follow the flags in this Flipper Redis
        #[arg(long, env = "JOBGATE_FLIPPER_URL", hide_env_values = true, value_name = "URL")]
        flipper: Option<String>,
        /// The key_prefix of Flipper's Redis adapter
        #[arg(long, env = "JOBGATE_FLIPPER_KEY_PREFIX", value_name = "PREFIX")]
        flipper_key_prefix: Option<String>,
        /// Declare the rules in this TOML file
        #[arg(long, env = "JOBGATE_RULES", value_name = "FILE")]
        rules: Option<OsString>,
    },
    /// Serve the dashboard, and Prometheus metrics at /metrics, until stopped
    Serve(super::serve::Options),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}
