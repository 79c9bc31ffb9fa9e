//! Moving a fleet to this release's storage format.

use crate::{Error, gate::Gate};

impl Gate {
    /// Converts what an earlier release of jobgate stored, without waiting for its processes to stop. Those that are
    /// still running are shut out, and there is no way back. A fleet that is converted already stays as it is.
    ///
    /// An ordinary deploy does not need this: a gate with rules converts the fleet once the older processes have gone.
    ///
    /// If the future is dropped, the work goes on for as long as the gate does. After an error or a crash, call it
    /// again, or start a process with rules.
    pub async fn upgrade(&self) -> Result<(), Error> {
        let core = self.core.clone();
        let upgrading = self.core.runtime.spawn(async move { core.upgrade().await });
        upgrading.await.map_err(|error| Error::OutcomeUnknown(error.to_string()))?
    }
}
