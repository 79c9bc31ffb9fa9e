//! From Ruby's settings, as JSON, to a gate's builder.

use std::{sync::Arc, time::Duration};

use jobgate::{Error, Flipper, GateBuilder, Sidekiq};
use serde::Deserialize;

use crate::{errand::Errand, host::Shared};

/// Times are in milliseconds.
#[derive(Deserialize)]
pub struct Setup {
    url: String,
    queue_url: Option<String>,
    /// Where Sidekiq's own connections lead.
    address: String,
    namespace: Option<String>,
    flipper_url: Option<String>,
    flipper_key_prefix: Option<String>,
    prefix: Option<String>,
    lease: Option<u64>,
    timeout: Option<u64>,
    patience: Option<u64>,
    memo: Option<u64>,
    wait_for_replicas: Option<u32>,
}

impl Setup {
    pub fn builder(self, host: &Arc<Shared>) -> Result<GateBuilder, Error> {
        let errands = host.errands.clone();
        let queue = match &self.queue_url {
            Some(url) => Sidekiq::new(url)?,
            None => Sidekiq::relayed(&self.address, move |commands| Errand::run(errands.clone(), commands)),
        };
        let queue = queue.namespace(self.namespace.as_deref().unwrap_or_default());
        let mut builder = jobgate::Gate::builder(&self.url).queue(queue);
        let times = [GateBuilder::lease, GateBuilder::timeout, GateBuilder::patience, GateBuilder::memo];
        for (set, millis) in times.into_iter().zip([self.lease, self.timeout, self.patience, self.memo]) {
            if let Some(millis) = millis {
                builder = set(builder, Duration::from_millis(millis));
            }
        }
        if let Some(prefix) = self.prefix {
            builder = builder.prefix(prefix);
        }
        if let Some(url) = self.flipper_url {
            builder = builder.flag_source(Flipper::new(&url)?.key_prefix(self.flipper_key_prefix.unwrap_or_default()));
        }
        if let Some(replicas) = self.wait_for_replicas {
            builder = builder.wait_for_replicas(replicas);
        }
        Ok(builder)
    }
}
