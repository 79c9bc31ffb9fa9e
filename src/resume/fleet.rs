//! The chores that one resume loop does for the whole fleet, and what it tells the other loops.
//! Each runner has such a loop, since a loop can push only to its own.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    PASS, every,
    figures::Figures,
    flags,
    leader::Leader,
    note_pass, signals,
    summaries::{RECENT, Summaries},
    sweep,
};
use crate::{
    Error, Status,
    runtime::{core::Core, session::job_queue::JobQueue},
};

/// How often the gauges are read. The other loops look for them twice as often.
const GAUGES_EVERY: Duration = Duration::from_secs(10);

/// Groups are taken up this far apart, which spreads their commands over the second.
const STAGGER: Duration = Duration::from_micros(500);

const GAUGES: &str = "gauges";
const BACKLOGS: &str = "backlogs";

pub(super) struct Fleet {
    pub core: Arc<Core>,
    pub leader: Leader,
    pub summaries: Summaries,
    /// The groups that have parked jobs, if the loop with the duty has said.
    backlogs: ArcSwapOption<BTreeSet<String>>,
}

impl Fleet {
    pub fn new(core: Arc<Core>) -> Arc<Self> {
        let chore = format!("groups:{}", core.job_queue.as_ref().map(JobQueue::runner).unwrap_or_default());
        let leader = Leader::new(core.clone(), chore);
        Arc::new(Self { core, leader, summaries: Summaries::default(), backlogs: ArcSwapOption::empty() })
    }

    pub async fn run(self: Arc<Self>) {
        tokio::join!(
            self.leader.share(|| self.do_chores()),
            every(GAUGES_EVERY / 2, "set the gauges", || self.copy_gauges()),
            every(PASS, "hear of backlogs", || self.hear_of_backlogs()),
        );
    }

    async fn do_chores(self: &Arc<Self>) {
        let (core, posted) = (&self.core, Mutex::new(None));
        let gauges = async {
            let _ = note_pass(core).await;
            every(GAUGES_EVERY, "set the gauges", || self.read_gauges()).await;
        };
        tokio::join!(
            self.tend_all(),
            every(PASS * 2, "note its pass", || note_pass(core)),
            every(PASS * 3, "check the flagged workers", || flags::unflag_idle(core, &self.summaries, RECENT)),
            every(PASS * 3, "see to the workers that have moved", || core.finish_moves()),
            every(PASS / 4, "tell the other loops of backlogs", || self.post_backlogs(&posted)),
            gauges,
        );
    }

    /// Gives each group that has a worker a task of its own, so that one dead shard delays no other's groups.
    async fn tend_all(self: &Arc<Self>) {
        let (mut tasks, mut known) = (HashMap::new(), Arc::default());
        loop {
            let view = self.core.view.load_full();
            if !Arc::ptr_eq(&view, &known) {
                tasks.retain(|group: &String, _| view.is_in_use(group));
                let new = view.groups.iter().filter(|group| view.is_in_use(group) && !tasks.contains_key(*group));
                for (group, position) in Vec::from_iter(new).into_iter().zip(0..) {
                    let task = sweep::for_ever(self.clone(), group.clone(), STAGGER * position);
                    tasks.insert(group.clone(), AbortOnDropHandle::new(tokio::spawn(task)));
                }
                known = view;
            }
            sleep(PASS / 10).await;
        }
    }

    /// Whether a group may have parked jobs, and so limit functions to ask.
    pub fn may_have_backlog(&self, group: &str) -> bool {
        if self.leader.is_ours() {
            return self.summaries.last_glance(group).is_none_or(|(_, glance)| glance.has_backlog);
        }
        self.backlogs.load().as_ref().is_none_or(|groups| groups.contains(group))
    }

    async fn post_backlogs(&self, posted: &Mutex<Option<(Instant, BTreeSet<String>)>>) -> Result<(), Error> {
        let (groups, posted) = (self.summaries.backlogs(), || posted.lock().expect("no panic holds this lock"));
        if posted().as_ref().is_none_or(|(at, last)| *last != groups || at.elapsed() > GAUGES_EVERY) {
            self.core.store.post(BACKLOGS, &groups).await?;
            *posted() = Some((Instant::now(), groups));
        }
        Ok(())
    }

    async fn hear_of_backlogs(&self) -> Result<(), Error> {
        let is_wanted = !self.leader.is_ours() && !signals::with_functions(&self.core.plan.load()).is_empty();
        let heard = if is_wanted { self.core.store.notice(BACKLOGS).await } else { Ok(None) };
        self.backlogs.store(heard.as_ref().ok().cloned().flatten().map(Arc::new));
        Ok(heard.map(drop)?)
    }

    async fn read_gauges(&self) -> Result<(), Error> {
        let (core, view) = (&self.core, self.core.read_view().await?);
        let may_have_figures = |group: &&String| view.is_in_use(group) || !self.summaries.saw_nothing_in(group);
        let groups = Vec::from_iter(view.groups.iter().filter(may_have_figures));
        let statuses = self.summaries.statuses(core, &view, &groups, RECENT).await;
        let mut status = Status { since_resume_pass: core.store.since_last_pass().await?, ..Status::default() };
        status.protection = core.store.replication.protection();
        for (name, group) in groups.into_iter().zip(statuses) {
            match group {
                Ok(group) if group.workers.is_empty() && group.set_aside == 0 => {}
                Ok(group) => status.groups.push(Arc::unwrap_or_clone(group)),
                Err(_) => status.unreachable.push(name.clone()),
            }
        }
        let figures = Figures::of(&status);
        let posted = core.store.post(GAUGES, &figures).await;
        figures.publish();
        Ok(posted?)
    }

    async fn copy_gauges(&self) -> Result<(), Error> {
        if !self.leader.is_ours()
            && let Some(figures) = self.core.store.notice::<Figures>(GAUGES).await?
        {
            figures.publish();
        }
        Ok(())
    }
}
