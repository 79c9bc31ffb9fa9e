//! Jobs that rusty-sidekiq would lose, and that the gate keeps: one that panics, and one whose queue is cleared.

use jobgate::{Enqueued, JobState, Rule, Sidekiq, async_trait, testing::eventually};
use sidekiq::Worker;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    sidekiq_jobs::App,
    support::{assert_sound, counts, counts_become, redis, resume_loop},
};

/// Its first runs panic. It writes down the argument of each.
#[derive(Clone)]
struct Report {
    panics: usize,
    runs: watch::Sender<Vec<u32>>,
}

#[async_trait]
impl Worker<u32> for Report {
    async fn perform(&self, number: u32) -> sidekiq::Result<()> {
        self.runs.send_modify(|runs| runs.push(number));
        if self.runs().len() <= self.panics {
            panic!("a job panics, as its test wants");
        }
        Ok(())
    }
}

impl Report {
    fn that_panics(times: usize) -> Self {
        Self { panics: times, runs: watch::Sender::default() }
    }

    fn runs(&self) -> Vec<u32> {
        self.runs.borrow().clone()
    }

    /// A panic ends one of rusty-sidekiq's workers for good, so there is one more than there are panics.
    async fn consumers(&self, app: &App) -> Vec<AbortOnDropHandle<()>> {
        let mut consumers = Vec::new();
        for _ in 0..=self.panics {
            consumers.push(app.consumer("default", |processor| processor.register(self.clone())).await);
        }
        consumers
    }

    async fn has_run(&self, app: &App, runs: &[u32]) {
        eventually("the jobs have started", async || self.runs().len() >= runs.len()).await;
        counts_become(&app.gate, (0, 0, 0)).await;
        assert_eq!(self.runs(), runs);
        assert_sound(&app.gate).await;
    }
}

async fn ask_for(app: &App, number: u32) -> Enqueued {
    app.gate.enqueue(Sidekiq::job("Report", "default", number).unwrap()).await.unwrap()
}

async fn reasons(app: &App) -> Vec<String> {
    let jobs = app.gate.scope("Report").jobs(JobState::SetAside).list(0, 9).await.unwrap();
    jobs.into_iter().map(|job| job.reason.unwrap()).collect()
}

#[tokio::test]
async fn a_job_that_panics_is_set_aside_and_can_be_replayed() {
    for through_the_gate in [true, false] {
        let (app, report) = (App::start([Rule::worker("Report").limit(1)]).await, Report::that_panics(1));
        let _consumers = report.consumers(&app).await;
        if through_the_gate {
            ask_for(&app, 7).await;
        } else {
            let pool = crate::sidekiq::pool(&app.queue, None).await;
            sidekiq::perform_async(&pool, "Report".into(), "default".into(), 7).await.unwrap();
        }
        report.has_run(&app, &[7]).await;
        assert_eq!(reasons(&app).await, ["panicked"]);

        assert_eq!(app.gate.scope("Report").jobs(JobState::SetAside).replay().await, Ok(1));
        report.has_run(&app, &[7, 7]).await;
        assert_eq!(reasons(&app).await, [""; 0]);
    }
}

#[tokio::test]
async fn under_recover_a_job_that_panics_runs_again_before_the_next_and_is_set_aside_in_the_end() {
    for (panics, set_aside) in [(3, &[][..]), (4, &["recoveries used"])] {
        let app = App::start([Rule::worker("Report").limit(1).recover(3)]).await;
        assert_eq!([ask_for(&app, 7).await, ask_for(&app, 8).await], [Enqueued::Ready, Enqueued::Parked]);
        let report = Report::that_panics(panics);
        let _consumers = report.consumers(&app).await;
        report.has_run(&app, &[7, 7, 7, 7, 8]).await;
        assert_eq!(reasons(&app).await, set_aside);
    }
}

#[tokio::test]
async fn a_request_that_is_merged_into_a_job_on_a_cleared_queue_runs() {
    for (keep_newest, survivor) in [(false, 1), (true, 2)] {
        let rule = Rule::worker("Report").limit(1).unique(|_| Ok("one".into())).keep_newest(keep_newest);
        let (app, report) = (App::start([rule]).await, Report::that_panics(0));
        assert_eq!(ask_for(&app, 1).await, Enqueued::Ready);
        assert_eq!(redis::<u64>(&app.queue, &["DEL", "queue:default"]), 1);
        assert!(matches!(ask_for(&app, 2).await, Enqueued::Duplicate(_)));
        assert_eq!(counts(&app.gate).await, (0, 1, 0));
        let why = async || app.gate.scope("Report").why().await.unwrap().sentence;
        eventually("`why` says what happened", async || why().await.contains("it was cleared")).await;
        assert!(!why().await.contains("start one"), "{}", why().await);

        let (_resume, _consumers) = (resume_loop(&app.gate), report.consumers(&app).await);
        report.has_run(&app, &[survivor]).await;
        assert_eq!(reasons(&app).await, [""; 0]);
    }
}
