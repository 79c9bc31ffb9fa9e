//! Looking for a job by its id. An index of ids would cost every job, so this reads the jobs.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{Site, job_list::Row, place::State};
use crate::{Error, GroupStatus, Status};

const GROUPS_AT_ONCE: usize = 8;

/// The most jobs with one id that are shown of each state and group.
const SHOWN: usize = 5;

/// The states that have few jobs, in the order in which a job goes through them.
const NOT_PARKED: [State; 3] = [State::Ready, State::Running, State::SetAside];

#[derive(Default)]
pub(super) struct JobSearch {
    pub found: Vec<(State, Row)>,
    /// Whether some jobs were not looked at.
    pub cut_short: bool,
}

async fn in_group(site: &Site, group: &GroupStatus, state: State, id: &str) -> Result<Vec<Row>, Error> {
    // The rest of a backlog is not read for the sake of a second job with the same id.
    let count = if state == State::Parked { 1 } else { SHOWN };
    let jobs = site.gate.scope(&group.total.name).jobs(state.into()).with_ids([id, id.trim()]);
    jobs.list_as(0, count, |job| Row::new(site, group, job)).await
}

impl JobSearch {
    async fn look(&mut self, site: &Site, fleet: &Status, states: &[State], id: &str) {
        for &state in states {
            let groups = fleet.groups.iter().filter(|group| group.total.has_jobs() || group.set_aside > 0);
            let looks = Vec::from_iter(groups.map(|group| in_group(site, group, state, id)));
            let mut answers = stream::iter(looks).buffer_unordered(GROUPS_AT_ONCE);
            while let Some(answer) = answers.next().await {
                self.cut_short |= answer.is_err();
                self.found.extend(answer.into_iter().flatten().map(|row| (state, row)));
                if !self.found.is_empty() && state == State::Parked {
                    return;
                }
            }
        }
    }

    /// It gives up after `patience`, if there is any limit to that.
    pub async fn run(site: &Site, fleet: &Status, id: &str, patience: Option<Duration>) -> Self {
        let mut search = Self::default();
        let looking = async {
            // A job may leave its lane while the backlogs are read.
            for states in [&NOT_PARKED[..], &[State::Parked], &NOT_PARKED[..2]] {
                if search.found.is_empty() {
                    search.look(site, fleet, states, id).await;
                }
            }
        };
        let is_late = tokio::time::timeout(patience.unwrap_or(Duration::MAX), looking).await.is_err();
        Self { cut_short: (search.cut_short || is_late) && search.found.is_empty(), ..search }
    }
}
