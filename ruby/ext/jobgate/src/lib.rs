//! The native part of the Ruby gem: jobgate's gate, as the private module `Jobgate::Native`.
//!
//! No method of the gate blocks, and no thread of ours calls Ruby. Whatever has to wait is a [`Call`], which a
//! Ruby thread polls, and whatever needs Ruby's code is an event or an errand, which a Ruby thread asks the
//! [`Host`] for.

mod call;
mod control;
mod errand;
mod error;
mod facts;
mod function;
mod gate;
mod host;
mod local;
mod log;
mod permit;
mod rules;
mod setup;
mod web;

use std::path::PathBuf;

use magnus::{Error, Module, Object, Ruby, function, method};

use crate::{
    call::{Bell, Call},
    errand::Errand,
    gate::Gate,
    host::{Host, Question},
    permit::Permit,
    web::Site,
};

/// Runs the `jobgate` program, and returns its exit code. It is alone in its process, so it may block.
fn program(arguments: Vec<PathBuf>) -> u8 {
    jobgate::__cli_main(["jobgate".into()].into_iter().chain(arguments.into_iter().map(PathBuf::into_os_string)))
}

#[magnus::init(name = "native")]
fn init(ruby: &Ruby) -> Result<(), Error> {
    let native = ruby.define_module("Jobgate")?.define_module("Native")?;
    let class = |name| native.define_class(name, ruby.class_object());
    native.define_singleton_method("check_rules", function!(rules::check, 1))?;
    native.define_singleton_method("rule_names", function!(rules::names, 1))?;
    native.define_singleton_method("preview", function!(rules::preview, 4))?;
    native.define_singleton_method("note_process", function!(local::note_process, 0))?;
    native.define_singleton_method("program", function!(program, 1))?;

    let bell = class("Bell")?;
    bell.define_singleton_method("open", function!(Bell::open, 0))?;
    bell.define_method("fileno", method!(Bell::fileno, 0))?;
    bell.define_method("clear", method!(Bell::clear, 0))?;

    let call = class("Call")?;
    call.define_method("poll", method!(Call::poll, 1))?;
    call.define_method("result", method!(Call::result, 0))?;
    call.define_method("cancel", method!(Call::cancel, 0))?;

    let host = class("Host")?;
    host.define_singleton_method("start", function!(Host::start, 0))?;
    host.define_method("connect", method!(Host::connect, 2))?;
    host.define_method("next_event", method!(Host::next_event, 0))?;
    host.define_method("next_errand", method!(Host::next_errand, 0))?;

    let errand = class("Errand")?;
    errand.define_method("awaited?", method!(Errand::is_awaited, 0))?;
    errand.define_method("commands", method!(Errand::commands, 0))?;
    errand.define_method("answer", method!(Errand::answer, 1))?;
    errand.define_method("failed", method!(Errand::failed, 2))?;

    let question = class("Question")?;
    question.define_method("subject", method!(Question::subject, 0))?;
    question.define_method("answer", method!(Question::answer, 1))?;
    question.define_method("refuse", method!(Question::refuse, 1))?;

    let gate = class("Gate")?;
    gate.define_method("gated?", method!(Gate::is_gated, 1))?;
    gate.define_method("keeps_scheduled?", method!(Gate::keeps_scheduled, 1))?;
    gate.define_method("reload", method!(Gate::reload, 1))?;
    gate.define_method("site", method!(Gate::site, 1))?;
    gate.define_method("enqueue", method!(Gate::enqueue, 1))?;
    gate.define_method("claim", method!(Gate::claim, 3))?;
    gate.define_method("permit", method!(Gate::permit, 4))?;
    gate.define_method("control", method!(Gate::control, 1))?;
    gate.define_method("start_resuming", method!(Gate::start_resuming, 0))?;
    gate.define_method("stop_resuming", method!(Gate::stop_resuming, 0))?;
    gate.define_method("quiet", method!(Gate::quiet, 0))?;
    gate.define_method("shutdown", method!(Gate::shutdown, 0))?;
    gate.define_method("close", method!(Gate::close, 0))?;

    class("Site")?.define_method("call", method!(Site::call, 2))?;

    let permit = class("Permit")?;
    permit.define_method("key", method!(Permit::key, 0))?;
    permit.define_method("lost?", method!(Permit::is_lost, 0))?;
    permit.define_method("parked_for", method!(Permit::parked_for, 0))?;
    permit.define_method("back_offs", method!(Permit::back_offs, 0))?;
    permit.define_method("report_cost", method!(Permit::report_cost, 1))?;
    permit.define_method("report_failure", method!(Permit::report_failure, 0))?;
    permit.define_method("ordered?", method!(Permit::is_ordered, 0))?;
    permit.define_method("check_further_key", method!(Permit::check_further_key, 1))?;
    permit.define_method("back_off", method!(Permit::back_off, 3))?;
    permit.define_method("finish", method!(Permit::finish, 0))?;
    Ok(())
}
