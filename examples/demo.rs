//! A noisy and a quiet tenant, a live resize, and a worker deferred and let back in steps, on two
//! rusty-sidekiq processors and throwaway Redis servers. `scripts/demo` runs it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use jobgate::{BoxError, Defer, Gate, Rule, Sidekiq, async_trait, testing::TestRedis};
use sidekiq::{Processor, ProcessorConfig, RedisConnectionManager, Worker};

/// What the jobs themselves count, with no help from the gate.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<BTreeMap<String, Count>>>);

#[derive(Clone, Copy, Default)]
struct Count {
    now: u32,
    peak: u32,
    done: u32,
}

impl Tally {
    fn change<T>(&self, name: &str, change: impl FnOnce(&mut Count) -> T) -> T {
        change(self.0.lock().unwrap().entry(name.into()).or_default())
    }

    async fn work(&self, name: &str) -> sidekiq::Result<()> {
        self.change(name, |count| (count.now, count.peak) = (count.now + 1, count.peak.max(count.now + 1)));
        tokio::time::sleep(Duration::from_millis(50)).await;
        self.change(name, |count| (count.now, count.done) = (count.now - 1, count.done + 1));
        Ok(())
    }
}

struct SyncTenant(Tally);

#[async_trait]
impl Worker<String> for SyncTenant {
    async fn perform(&self, tenant: String) -> sidekiq::Result<()> {
        self.0.work(&tenant).await
    }
}

struct Mail(Tally);

#[async_trait]
impl Worker<()> for Mail {
    async fn perform(&self, (): ()) -> sidekiq::Result<()> {
        self.0.work("Mail").await
    }
}

struct Demo {
    gate: Gate,
    tally: Tally,
    began: Instant,
    /// For each act: its title, and the limit and the peak of whoever it is about.
    peaks: Vec<(&'static str, &'static str, String, u32)>,
}

impl Demo {
    /// Prints the table for a while, and notes the peak of `who`.
    async fn act(&mut self, title: &'static str, who: &'static str, rows: u32) -> Result<(), BoxError> {
        println!("\n{title}");
        println!("{:>6}  |{:^30}|{:^30}|{:^30}", "", "noisy tenant", "quiet tenant", "Mail, which has no rule");
        println!("{:>6}  {}", "time", "| limit  running  parked  done ".repeat(3));
        self.tally.change(who, |count| count.peak = count.now);
        let mut limit_of_who = String::new();
        for _ in 0..rows {
            tokio::time::sleep(Duration::from_millis(500)).await;
            print!("{:>5.1}s  ", self.began.elapsed().as_secs_f64());
            for name in ["noisy", "quiet", "Mail"] {
                let scope =
                    if name == "Mail" { self.gate.scope(name) } else { self.gate.scope("SyncTenant").key(name) };
                let (status, count) = (scope.status().await.ok(), self.tally.change(name, |count| *count));
                let parked = status.as_ref().map_or(0, |status| status.parked);
                let limit = match status.map(|status| i64::from(status.limit)) {
                    Some(limit) if limit >= 0 && parked + u64::from(count.now) > 0 => limit.to_string(),
                    _ => "-".into(),
                };
                print!("| {limit:>5}  {:>7}  {parked:>6}  {:>4} ", count.now, count.done);
                if name == who && limit != "-" {
                    limit_of_who = limit;
                }
            }
            println!();
        }
        self.peaks.push((title, who, limit_of_who, self.tally.change(who, |count| count.peak)));
        Ok(())
    }

    async fn enqueue(&self, worker: &str, arg: &str, count: usize) -> Result<(), BoxError> {
        let jobs: Result<Vec<_>, _> = (0..count).map(|_| Sidekiq::job(worker, "default", arg)).collect();
        self.gate.enqueue_all(jobs?).await.into_iter().try_for_each(|result| Ok(result.map(drop)?))
    }
}

async fn demo(state: &TestRedis, queue: &TestRedis) -> Result<(), BoxError> {
    // The noisy tenant's plan, as an application would keep it in its database.
    static NOISY_PLAN: AtomicU32 = AtomicU32::new(2);
    let connect = async || {
        let rule = Rule::worker("SyncTenant")
            .key(|job| Ok(job.arg(0)?))
            .key_limit_with(async |job| Ok(if job.arg::<String>(0)? == "noisy" { NOISY_PLAN.load(SeqCst) } else { 2 }));
        Gate::builder(state.url()).queue(Sidekiq::new(&queue.url())?).rule(rule).connect().await
    };

    let tally = Tally::default();
    for _ in 0..2 {
        let pool = bb8::Pool::builder().max_size(24).build(RedisConnectionManager::new(queue.url())?).await?;
        let config = ProcessorConfig::default().num_workers(20);
        let (gate, mut processor) =
            (connect().await?, Processor::new(pool, vec!["default".into()]).with_config(config));
        processor.register(SyncTenant(tally.clone()));
        processor.register(Mail(tally.clone()));
        gate.attach_to_sidekiq(&mut processor).await;
        tokio::spawn(gate.resume_loop().run(processor.get_cancellation_token().cancelled_owned()));
        tokio::spawn(processor.run());
    }

    println!("Two processors with 20 workers each share one queue. Every job takes 50 ms.");
    let mut demo = Demo { gate: connect().await?, tally, began: Instant::now(), peaks: Vec::new() };
    demo.enqueue("SyncTenant", "noisy", 1500).await?;
    demo.act("A noisy tenant enqueues 1,500 jobs", "noisy", 3).await?;
    demo.enqueue("SyncTenant", "quiet", 60).await?;
    demo.act("A quiet tenant enqueues 60, and does not wait behind them", "quiet", 4).await?;
    NOISY_PLAN.store(8, SeqCst);
    demo.gate.scope("SyncTenant").key("noisy").refresh(8).await?;
    demo.act("The noisy tenant's limit is refreshed to 8", "noisy", 4).await?;

    demo.gate.defer("Mail", Defer::FULLY).await?;
    demo.enqueue("Mail", "", 1200).await?;
    demo.act("Mail is deferred, and 1,200 of its jobs arrive", "Mail", 3).await?;
    for (title, percent) in [("1% of Mail is allowed", 1.0), ("10% of Mail is allowed", 10.0)] {
        demo.gate.defer("Mail", Defer::allow_percent(percent)?).await?;
        demo.act(title, "Mail", 4).await?;
    }
    demo.gate.defer("Mail", Defer::OFF).await?;
    demo.act("Mail's flag is off", "Mail", 5).await?;

    println!("\nThe most that ran at once, as the jobs themselves counted:\n\n{:>6} {:>6} {:>5}", "", "limit", "peak");
    for (title, who, limit, peak) in &demo.peaks {
        println!("{who:>6} {:>6} {peak:>5}   {title}", if limit.is_empty() { "none" } else { limit });
    }
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    // The runtime goes before the servers do, so that no processor is left talking to nothing.
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(async {
        tokio::select! {
            result = demo(&state, &queue) => result,
            _ = tokio::signal::ctrl_c() => Ok(()),
        }
    })
}
