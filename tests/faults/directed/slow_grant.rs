//! A claim is granted, and its lease is reaped before the consumer hears of it.

use std::time::Duration;

use jobgate::{Gate, Lease, Overflow, Performed, Rule, testing::eventually};
use tokio::task::JoinHandle;

use super::{LEASE, Proxied, in_the_end};
use crate::{
    rig::{proxy::Mode, server::order},
    support::{assert_sound, by_key, counts, counts_become, enqueue, keyed, resume_loop, start},
};

struct Scene {
    rig: Proxied,
    /// It reaches Redis without the proxy.
    gate: Gate,
    /// If the job `slow` runs there, it backs off.
    performing: JoinHandle<Performed<()>>,
}

fn back_off(lease: Lease) -> std::future::Ready<()> {
    lease.back_off(Duration::ZERO).unwrap();
    std::future::ready(())
}

impl Scene {
    /// The job `slow` has backed off once, and has then been granted and reaped. The `others` came after it.
    async fn with(rule: Rule, others: &[&str]) -> Self {
        Self::with_consumer(rule.clone(), Some(rule), others).await
    }

    async fn with_consumer(rule: Rule, consumers_rule: Option<Rule>, others: &[&str]) -> Self {
        let rig = Proxied::new();
        let gate = rig.bench.builder().lease(LEASE).rule(rule).connect().await.unwrap();
        // Without a rule, it would run the job unlimited once its patience is over.
        let consumer =
            rig.builder().patience(Duration::from_secs(60)).lease(LEASE).rules(consumers_rule).connect().await.unwrap();
        enqueue(&gate, [keyed("warm", "a")]).await;
        assert_eq!(rig.bench.run(&consumer, 1).await, ["warm"]);
        enqueue(&gate, ["slow"].iter().chain(others).map(|id| keyed(id, "a"))).await;
        assert_eq!(gate.perform(rig.bench.pop().await, back_off).await, Performed::Parked);

        let job = rig.bench.pop().await;
        assert_eq!(job.id(), "slow");
        rig.proxy.set(Mode::LoseRepliesAfter("slow"));
        let performing = tokio::spawn(async move { consumer.perform(job, back_off).await });
        counts_become(&gate, (1, 0, others.len() as u64)).await;
        let _resume = resume_loop(&gate);
        eventually("its lease is reaped", async || counts(&gate).await.0 == 0).await;
        Self { rig, gate, performing }
    }

    async fn hears(&mut self) -> Performed<()> {
        self.rig.proxy.cut(Mode::Pass);
        in_the_end("the claim is answered", &mut self.performing).await.unwrap()
    }
}

#[tokio::test]
async fn a_drop_flag_spares_it() {
    let mut scene = Scene::with(Rule::worker("W").limit(1), &[]).await;
    scene.gate.drop_new_jobs("W", true).await.unwrap();
    assert_eq!(scene.hears().await, Performed::Parked);
    assert_eq!(scene.rig.bench.run(&scene.gate, 1).await, ["slow"]);
}

#[tokio::test]
async fn a_rule_that_discards_overflow_spares_it() {
    let mut scene = Scene::with(Rule::worker("W").limit(1).overflow(Overflow::Discard), &[]).await;
    scene.gate.scope("W").pause(None).await.unwrap();
    assert_eq!(scene.hears().await, Performed::Parked);
    scene.gate.scope("W").unpause().await.unwrap();
    assert_eq!(scene.rig.bench.run(&scene.gate, 1).await, ["slow"]);
}

#[tokio::test]
async fn it_parks_at_the_front_of_its_lane_even_in_a_full_redis() {
    for maxmemory in ["0", "1"] {
        let mut scene = Scene::with(Rule::worker("W").limit(1), &["next", "last"]).await;
        let next = start(&scene.gate, scene.rig.bench.pop().await).await.unwrap();
        order(&scene.rig.bench.redis, &["CONFIG", "SET", "maxmemory", maxmemory]);
        assert_eq!(scene.hears().await, Performed::Parked);
        next.finish().await;
        assert_eq!(scene.rig.bench.run(&scene.gate, 2).await, ["slow", "last"]);
        assert_sound(&scene.gate).await;
    }
}

#[tokio::test]
async fn it_keeps_to_its_keys_limit_though_its_consumer_cannot_tell_its_key() {
    let failing = Rule::worker("W").key(|_| Err::<String, _>("no key".into())).key_limit(1);
    for consumers_rule in [None, Some(failing)] {
        let mut scene = Scene::with_consumer(by_key().key_limit(1), consumers_rule, &["next"]).await;
        let next = start(&scene.gate, scene.rig.bench.pop().await).await.unwrap();
        assert_eq!(scene.hears().await, Performed::Parked);
        assert_eq!(counts(&scene.gate).await, (1, 0, 1));
        next.finish().await;
        assert_eq!(scene.rig.bench.run(&scene.gate, 1).await, ["slow"]);
    }
}

#[tokio::test]
async fn its_back_offs_still_count_whether_it_starts_or_parks() {
    for parks in [false, true] {
        let mut scene = Scene::with(Rule::worker("W").limit(1).max_back_offs(1), &[]).await;
        if parks {
            scene.gate.scope("W").pause(None).await.unwrap();
        }
        assert_eq!(scene.hears().await, Performed::Parked);
        if parks {
            scene.gate.scope("W").unpause().await.unwrap();
            assert_eq!(scene.gate.perform(scene.rig.bench.pop().await, back_off).await, Performed::Parked);
        }
        assert_eq!(scene.gate.status().await.unwrap().set_aside, 1, "it parks: {parks}");
    }
}
