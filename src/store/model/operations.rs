//! The model sends every operation. A new variant of `Op` does not compile until it is named below,
//! and the model test then fails until one of the steps that `World::step` picks from sends it.

use crate::store::op::Op;

macro_rules! operations {
    ($($variant:ident),* $(,)?) => {
        pub const ALL: &[&str] = &[$(stringify!($variant)),*];

        pub fn name(op: &Op) -> &'static str {
            match op {
                $(Op::$variant { .. } => stringify!($variant)),*
            }
        }
    };
}

operations! {
    Submit, Claim, Release, ReleaseAgain, Abandon, Answer, Confirm, Reject, Seen, Ran, Depth, Continue,
    Declare, Forget, Set, Record, Health, Beat, Resend, Located, Stray, Asked, Purge, Sift, EndAside,
    BackOff, Charge, Permit, Withdraw, Moves, PackBegin, PackNote, PackEnd, Load, PurgeReady,
}
