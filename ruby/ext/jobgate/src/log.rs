//! The gate's warnings, and its reports of jobs set aside, on their way to Ruby.

use std::{collections::HashMap, fmt, io, sync::Arc};

use arc_swap::ArcSwapOption;
use tokio::sync::mpsc::UnboundedSender;
use tracing::{
    Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{Layer, filter::LevelFilter, layer::Context, prelude::*};

use crate::host::Event;

/// It takes no lock, so a forked child can always replace it.
static EVENTS: ArcSwapOption<UnboundedSender<Event>> = ArcSwapOption::const_empty();

fn send(event: Event) {
    if let Some(events) = &*EVENTS.load() {
        let _ = events.send(event);
    }
}

/// Any call may set a job aside, also one that no Ruby thread waits for.
struct SetAside;

#[derive(Default)]
struct Fields(HashMap<&'static str, String>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

impl<S: Subscriber> Layer<S> for SetAside {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if event.metadata().name() == "set_aside" {
            let mut fields = Fields::default();
            event.record(&mut fields);
            send(Event::SetAside(fields.0));
        }
    }
}

/// The subscriber writes each line whole.
struct Lines;

impl io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        send(Event::Warning(String::from_utf8_lossy(line).trim().into()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn send_to(events: UnboundedSender<Event>) {
    if EVENTS.swap(Some(Arc::new(events))).is_none() {
        let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false).with_ansi(false);
        format.with_max_level(LevelFilter::WARN).with_writer(|| Lines).finish().with(SetAside).init();
    }
}
