//! What an operator had in front of them when they sent a form.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{ControlKind, ScopeStatus};

/// In a form it is `TIME-VERSION`, or just the time.
#[derive(Clone)]
pub(in crate::dashboard) struct Seen {
    /// When the page was read, on the dashboard's clock.
    at: SystemTime,
    /// The version of the controls that it showed, if it was about one group, worker or key.
    pub version: Option<String>,
}

impl Seen {
    pub fn now() -> Self {
        Self { at: SystemTime::now(), version: None }
    }

    pub fn read(text: &str) -> Option<Self> {
        let (at, version) = text.split_once('-').map_or((text, None), |(at, version)| (at, Some(version.into())));
        Some(Self { at: UNIX_EPOCH.checked_add(Duration::from_millis(at.parse().ok()?))?, version })
    }

    /// Whether something of this age came after the page.
    pub fn has_missed(&self, age: Duration) -> bool {
        self.at.elapsed().is_ok_and(|elapsed| age <= elapsed)
    }

    /// Whether these are the controls that were seen. For a page that showed none, whether those that people set are
    /// all older than it.
    pub fn is_current(&self, now: &ScopeStatus) -> bool {
        match &self.version {
            Some(version) => *version == now.controls_version,
            None => !now
                .controls
                .iter()
                .filter(|control| control.kind != ControlKind::Refresh)
                .filter_map(|control| control.age)
                .any(|age| self.has_missed(age)),
        }
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis())?;
        self.version.iter().try_for_each(|version| write!(f, "-{version}"))
    }
}
