//! Reporting to the application's subscriber and recorder. Either may panic, which must cost no job and no slot.

pub(crate) fn shielded(report: impl FnOnce()) {
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(report));
}

/// `log!(warn, …)` is `tracing::warn!(…)`, shielded. The library logs in no other way.
macro_rules! log {
    ($level:ident, $($event:tt)+) => {
        $crate::log::shielded(|| tracing::$level!($($event)+))
    };
}
