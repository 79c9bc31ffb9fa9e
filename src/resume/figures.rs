//! The fleet's gauges as data, so that one resume loop can read them for all.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, atomic::Ordering},
};

use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Label, Metadata, Recorder, SharedString, Unit, atomics::AtomicU64,
};
use serde::{Deserialize, Serialize};

use crate::{Status, telemetry};

/// Metrics by name.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Figures(BTreeMap<String, Metric>);

#[derive(Default, Serialize, Deserialize)]
struct Metric {
    help: String,
    is_counter: bool,
    labels: Vec<String>,
    /// The labels' values, and the metric's.
    series: Vec<(Vec<String>, f64)>,
}

/// A recorder that only takes down what it is told.
#[derive(Default)]
struct Transcript {
    figures: Mutex<Figures>,
    values: Mutex<Vec<(Key, Arc<AtomicU64>)>>,
}

impl Transcript {
    fn with(&self, name: &str, work: impl FnOnce(&mut Metric)) {
        work(self.figures.lock().expect("no panic holds this lock").0.entry(name.into()).or_default());
    }

    fn register(&self, key: &Key) -> Arc<AtomicU64> {
        let value = Arc::<AtomicU64>::default();
        self.values.lock().expect("no panic holds this lock").push((key.clone(), value.clone()));
        value
    }
}

impl Recorder for Transcript {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.with(name.as_str(), |metric| (metric.help, metric.is_counter) = (help.into_owned(), true));
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.with(name.as_str(), |metric| metric.help = help.into_owned());
    }

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.with(key.name(), |metric| metric.is_counter = true);
        Counter::from_arc(self.register(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.register(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

impl Figures {
    pub fn of(status: &Status) -> Self {
        let transcript = Transcript::default();
        metrics::with_local_recorder(&transcript, || telemetry::publish(status));
        let mut figures = transcript.figures.into_inner().expect("no panic holds this lock");
        for (key, value) in transcript.values.into_inner().expect("no panic holds this lock") {
            let (metric, bits) = (figures.0.entry(key.name().into()).or_default(), value.load(Ordering::Relaxed));
            let value = if metric.is_counter { bits as f64 } else { f64::from_bits(bits) };
            metric.labels = key.labels().map(|label| label.key().into()).collect();
            metric.series.push((key.labels().map(|label| label.value().into()).collect(), value));
        }
        figures
    }

    /// Gives them to this process's recorder.
    pub fn publish(self) {
        for (name, Metric { help, is_counter, labels, series }) in self.0 {
            match is_counter {
                true => metrics::describe_counter!(name.clone(), help),
                false => metrics::describe_gauge!(name.clone(), help),
            }
            for (values, value) in series {
                let labels = Vec::from_iter(labels.iter().zip(values).map(|(key, text)| Label::new(key.clone(), text)));
                match is_counter {
                    true => metrics::counter!(name.clone(), labels).absolute(value as u64),
                    false => metrics::gauge!(name.clone(), labels).set(value),
                }
            }
        }
    }
}
