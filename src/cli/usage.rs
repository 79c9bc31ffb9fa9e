//! Usage errors, which repeat what was typed.

use clap::error::{ContextKind, ContextValue};

use crate::text::{Plain, shortened};

/// The same error, with what was typed shortened and its control characters spelled out.
pub(super) fn harmless(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        let Some(ContextValue::String(typed)) = error.get(kind) else { continue };
        let shown = Plain(&shortened(typed)).to_string();
        if shown != *typed {
            error.insert(kind, ContextValue::String(shown));
            // A tip would repeat it.
            error.remove(ContextKind::Suggested);
        }
    }
    error
}
