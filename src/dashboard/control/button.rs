//! The buttons that send a form.

#[derive(Clone, Copy, PartialEq)]
pub(in crate::dashboard) enum Button {
    Defer,
    /// As `Defer`, but the share must be given. Only scripts send it.
    Allow,
    Undefer,
    Ramp,
    Undrop,
    Pause,
    Unpause,
    Limit,
    Clear,
    Rate,
    ClearRate,
    Weight,
    ClearWeight,
    ClearDepth,
    EndHold,
    /// Replays the job that has stopped an ordered key.
    Restart,
    /// Lets an ordered key's other jobs go on without that one.
    Pass,
    Replay,
    Discard,
    ReplayAll,
    DiscardAll,
}

/// Each button, the value of `control` that it sends, and its words.
const BUTTONS: [(Button, &str, &str); 21] = [
    (Button::Defer, "defer", "Defer"),
    (Button::Allow, "allow", "Defer"),
    (Button::Undefer, "undefer", "Undefer"),
    (Button::Ramp, "ramp", "Ramp up"),
    (Button::Undrop, "undrop", "Stop dropping"),
    (Button::Pause, "pause", "Pause"),
    (Button::Unpause, "unpause", "Unpause"),
    (Button::Limit, "limit", "Set limit"),
    (Button::Clear, "clear", "Clear"),
    (Button::Rate, "rate", "Set rate"),
    (Button::ClearRate, "clear_rate", "Clear rates"),
    (Button::Weight, "weight", "Set weight"),
    (Button::ClearWeight, "clear_weight", "Clear"),
    (Button::ClearDepth, "clear_depth", "Clear"),
    (Button::EndHold, "end_hold", "End the hold"),
    (Button::Restart, "restart", "Try that job again"),
    (Button::Pass, "pass", "Go on without it"),
    (Button::Replay, "replay", "Replay"),
    (Button::Discard, "discard", "Discard"),
    (Button::ReplayAll, "replay_all", "Replay all"),
    (Button::DiscardAll, "discard_all", "Discard all"),
];

impl Button {
    pub fn named(value: &str) -> Option<Self> {
        BUTTONS.iter().find(|(_, its_value, _)| *its_value == value).map(|(button, ..)| *button)
    }

    fn row(self) -> (Self, &'static str, &'static str) {
        *BUTTONS.iter().find(|(button, ..)| *button == self).expect("every button has a row")
    }

    pub fn value(self) -> &'static str {
        self.row().1
    }

    pub fn words(self) -> &'static str {
        self.row().2
    }

    /// Whether it acts on jobs that are set aside, rather than on a control.
    pub fn is_for_jobs(self) -> bool {
        matches!(self, Self::Replay | Self::ReplayAll) || self.discards()
    }

    pub fn discards(self) -> bool {
        matches!(self, Self::Discard | Self::DiscardAll)
    }
}
