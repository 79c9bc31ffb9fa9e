//! Whether a failover of the state Redis can lose jobs.

/// What stands between a failover and the last writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protection {
    /// So many replicas keep up with the primary that has the fewest.
    Replicas(u32),
    /// The server refuses this command, without which no write can wait.
    Refused(&'static str),
}

impl Protection {
    /// How many replicas have every write.
    pub fn replicas(self) -> u32 {
        match self {
            Self::Replicas(count) => count,
            Self::Refused(_) => 0,
        }
    }

    #[cfg(feature = "cli")]
    pub fn warning(self) -> Option<String> {
        let cause = match self {
            Self::Replicas(1..) => return None,
            Self::Replicas(0) => "it has a primary with no replica that keeps up".into(),
            Self::Refused(command) => format!("it refuses {command}, so no call can wait for a replica"),
        };
        Some(format!("nothing protects jobs from the loss of the state Redis's primary: {cause}"))
    }
}
