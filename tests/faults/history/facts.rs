//! A history, gathered by job and by run.

use std::collections::HashMap;

use super::{Answer, Entry, Event, NotRun, Time};
use crate::workload::{Lane, Worker};

pub struct Run {
    pub job: u64,
    pub by: u32,
    pub asked: Time,
    pub started: Time,
    pub ended: Option<Time>,
    /// Whether it ended without finishing its job: it was cancelled, or it `backed_off`, as a failed ordered job does too.
    pub cancelled: bool,
    pub backed_off: bool,
    pub failed: bool,
    pub lost_lease: bool,
    pub released: bool,
}

impl Run {
    pub fn is_finished(&self) -> bool {
        self.ended.is_some() && !self.cancelled
    }
}

pub struct JobFacts {
    pub lane: Lane,
    pub sent: Time,
    pub bypass: bool,
    /// The last answer to its enqueue, and when.
    pub answer: Option<(Answer, Time)>,
    /// Whether some answer was `Unknown`, which leaves its place in the lane open.
    pub doubted: bool,
    pub requeued: bool,
    /// Whether the server layer has parked it or set it aside.
    pub kept: bool,
    pub swallowed: bool,
    /// When the server layer dropped it.
    pub dropped: Option<Time>,
    /// When a `perform` of it was last dropped before it started.
    pub aborted: Option<Time>,
    /// The processes that took a copy and have not said what became of it.
    pub in_hand: Vec<u32>,
    /// Positions in [`Facts::runs`].
    pub runs: Vec<usize>,
}

#[derive(Default)]
pub struct Facts {
    pub jobs: HashMap<u64, JobFacts>,
    pub runs: Vec<Run>,
    /// The accepted jobs, in each producer's order.
    pub accepted: Vec<u64>,
    pub died: HashMap<u32, Time>,
}

impl Facts {
    pub fn gather(entries: &[Entry]) -> Self {
        let mut facts = Self::default();
        for entry in entries {
            let Event::Sending { lane, jobs, bypass } = &entry.event else { continue };
            facts.jobs.extend(jobs.iter().map(|&job| {
                let new = JobFacts {
                    lane: *lane,
                    sent: entry.at,
                    bypass: *bypass,
                    answer: None,
                    doubted: false,
                    requeued: false,
                    kept: false,
                    swallowed: false,
                    dropped: None,
                    aborted: None,
                    in_hand: Vec::new(),
                    runs: Vec::new(),
                };
                (job, new)
            }));
        }
        let mut positions = HashMap::new();
        entries.iter().for_each(|entry| facts.add(entry, &mut positions));
        facts
    }

    fn job(&mut self, id: u64) -> &mut JobFacts {
        self.jobs.get_mut(&id).unwrap_or_else(|| panic!("job {id} appears, and nobody sent it"))
    }

    fn put_down(&mut self, id: u64, by: u32) -> &mut JobFacts {
        let job = self.job(id);
        if let Some(position) = job.in_hand.iter().position(|holder| *holder == by) {
            job.in_hand.swap_remove(position);
        }
        job
    }

    fn add(&mut self, &Entry { at, by, ref event }: &Entry, positions: &mut HashMap<(u32, u64), usize>) {
        match *event {
            Event::Answered(ref answers) => {
                for &(id, answer) in answers {
                    let job = self.job(id);
                    job.answer = Some((answer, at));
                    job.doubted |= answer == Answer::Unknown;
                    self.accepted.extend((answer == Answer::Accepted).then_some(id));
                }
            }
            Event::Took(ref jobs) => jobs.iter().for_each(|&id| self.job(id).in_hand.push(by)),
            Event::Swallowed(ref jobs) => jobs.iter().for_each(|&id| self.job(id).swallowed = true),
            Event::Started { job, run, asked } => {
                let position = self.runs.len();
                positions.insert((by, run), position);
                self.put_down(job, by).runs.push(position);
                self.runs.push(Run {
                    job,
                    by,
                    asked,
                    started: at,
                    ended: None,
                    cancelled: false,
                    backed_off: false,
                    failed: false,
                    lost_lease: false,
                    released: false,
                });
            }
            Event::Ended(run) => self.runs[positions[&(by, run)]].ended = Some(at),
            Event::Cancelled(run) | Event::BackedOff(run) => {
                let run = &mut self.runs[positions[&(by, run)]];
                (run.ended, run.cancelled, run.backed_off) = (Some(at), true, matches!(event, Event::BackedOff(_)));
            }
            Event::Failed(run) => {
                let run = &mut self.runs[positions[&(by, run)]];
                let is_retried = self.jobs[&run.job].lane.0 == Worker::Ledger;
                (run.ended, run.failed, run.cancelled, run.backed_off) = (Some(at), true, is_retried, is_retried);
            }
            Event::Aborted(id) => self.put_down(id, by).aborted = Some(at),
            Event::LostLease(run) => self.runs[positions[&(by, run)]].lost_lease = true,
            Event::Released(ref runs) => runs.iter().for_each(|&run| self.runs[positions[&(by, run)]].released = true),
            Event::NotRun(id, why) => {
                let job = self.put_down(id, by);
                job.requeued |= why == NotRun::Requeued;
                job.kept |= why == NotRun::Kept;
                job.dropped = job.dropped.or((why == NotRun::Dropped).then_some(at));
            }
            Event::PutBackFailed(id) => self.job(id).requeued = true,
            Event::Died(process) => drop(self.died.insert(process, at)),
            _ => {}
        }
    }

    pub fn runs_of<'a>(&'a self, job: &'a JobFacts) -> impl Iterator<Item = &'a Run> + Clone {
        job.runs.iter().map(|&run| &self.runs[run])
    }

    /// Whether this very run's lease may have been reaped: it was told so, or its process died
    /// before Redis had answered its release.
    pub fn may_be_reaped(&self, run: &Run) -> bool {
        run.lost_lease || !run.released && self.died.contains_key(&run.by)
    }
}
