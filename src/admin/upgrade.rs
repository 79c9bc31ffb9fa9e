//! Moving a fleet to this release's storage format.

use crate::{Error, gate::Gate};

impl Gate {
    /// Converts what an earlier release stored.
    pub async fn upgrade(&self) -> Result<(), Error> {
        self.core.store.since_last_pass().await.map(drop).map_err(Error::from)
    }
}
