//! `jobgate upgrade`.

use super::{Stop, destroy::confirm, say};
use crate::Gate;

pub(super) async fn run(gate: &Gate, yes: bool) -> Result<(), Stop> {
    let question = "This will convert the fleet to storage format 3, and there is no way back. Processes that run an \
        earlier release of jobgate will be shut out. Go on?";
    confirm(question, yes)?;
    gate.upgrade().await?;
    say("The fleet is at storage format 3.")
}
