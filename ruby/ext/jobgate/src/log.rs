//! The gate's warnings, on their way to Ruby's logger.

use std::{io, sync::Arc};

use arc_swap::ArcSwapOption;
use tokio::sync::mpsc::UnboundedSender;
use tracing_subscriber::filter::LevelFilter;

use crate::host::Event;

/// It takes no lock, so a forked child can always replace it.
static EVENTS: ArcSwapOption<UnboundedSender<Event>> = ArcSwapOption::const_empty();

/// The subscriber writes each line whole.
struct Lines;

impl io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(events) = &*EVENTS.load() {
            let _ = events.send(Event::Warning(String::from_utf8_lossy(line).trim().into()));
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn send_to(events: UnboundedSender<Event>) {
    if EVENTS.swap(Some(Arc::new(events))).is_none() {
        let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false).with_ansi(false);
        format.with_max_level(LevelFilter::WARN).with_writer(|| Lines).init();
    }
}
