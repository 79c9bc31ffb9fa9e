//! Putting things into words for people. It knows nothing of the gate, so the library, the `jobgate` program and the
//! dashboard all share it.

mod command;
mod likeness;
mod number;
mod quote;
mod set_aside;
mod time;

#[cfg(feature = "dashboard")]
pub(crate) use self::set_aside::may_come_back;
pub(crate) use self::{
    command::{Key, Named, command_line},
    likeness::{Likeness, Wanted},
    number::Grouped,
    quote::{Plain, Quoted, Word, shortened},
    set_aside::{how_to_deal_with_set_aside, set_aside_because},
    time::Rough,
};
