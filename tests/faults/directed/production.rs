//! TLS, ACL users and passwords.

use std::time::Duration;

use jobgate::{
    Defer, Gate, JobState, Sidekiq,
    testing::{MemoryQueue, TestRedis},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{LEASE, in_the_end};
use crate::{
    rig::{
        cluster::Cluster,
        sentinel::Sentinel,
        server::{ask, order},
    },
    support::{assert_sound, by_key, counts_become, keyed, resume_loop},
};

/// What a user of one server needs, with the prefix `app`.
const ACL: &str = "~app:* +eval +evalsha +time +info +get +set +pexpire +rename \
    +hget +hmget +hgetall +hset +hdel +hexists +hlen +hscan \
    +lpush +rpush +lpop +lindex +lrange +ltrim +llen \
    +zadd +zrem +zrange +zpopmin +zscore +zmscore +zcard +zscan";

/// Parks, resumes, renews, sets controls, inspects and purges.
async fn exercise(url: &str, prefix: &str, replicas: u32) {
    let queue = MemoryQueue::default();
    let builder = Gate::builder(url).prefix(prefix).queue(queue.clone()).timeout(Duration::from_secs(10)).lease(LEASE);
    let gate = builder.wait_for_replicas(replicas).rule(by_key().key_limit(1)).connect().await.unwrap();
    let (_resume, scope) = (resume_loop(&gate), gate.scope("W"));
    gate.defer("W", Defer::FULLY).await.unwrap();
    for (id, key) in [(1, "a"), (2, "a"), (3, "a"), (4, "b")] {
        gate.enqueue(keyed(id, key)).await.unwrap();
    }
    assert_eq!(scope.jobs(JobState::Parked).list(0, 9).await.unwrap().len(), 4);
    assert_eq!(scope.jobs(JobState::Parked).matching(|job| job.id() == "2").purge().await.unwrap(), 1);
    assert_eq!(gate.scope("W").key("b").jobs(JobState::Parked).purge().await.unwrap(), 1);
    assert_eq!(scope.keys(0, 9).await.unwrap().len(), 1);
    scope.why().await.unwrap();
    gate.defer("W", Defer::OFF).await.unwrap();
    let mut ran = Vec::new();
    while ran.len() < 2 {
        let job = in_the_end("a job is resumed", queue.pop()).await;
        let id = job.id().to_owned();
        let work = async |_| {
            assert_eq!(scope.jobs(JobState::Running).count().await.unwrap(), 1);
            assert_sound(&gate).await;
            tokio::time::sleep(LEASE / 2).await;
            id
        };
        ran.extend(gate.perform(job, work).await.ran());
    }
    assert_eq!(ran, ["1", "3"]);
    counts_become(&gate, (0, 0, 0)).await;
    assert!(!gate.changes(9).await.unwrap().is_empty());
    assert_eq!(gate.audit().await.unwrap().warnings, [""; 0]);
    assert_eq!(gate.forget("W").await.unwrap(), 0);
}

/// Gives the servers a user with [`ACL`] and `more`, and returns its URL if it is denied nothing.
async fn exercise_as_a_user(servers: &[TestRedis], url: String, more: &str, replicas: u32) -> String {
    let rules = format!("ACL SETUSER gate on >p/w {ACL} {more}");
    servers.iter().for_each(|server| order(server, &Vec::from_iter(rules.split_whitespace())));
    let url = url.replace("://", "://gate:p%2Fw@");
    exercise(&url, "app", replicas).await;
    let log = |server| ask::<Vec<std::collections::HashMap<String, redis::Value>>>(server, &["ACL", "LOG"]).unwrap();
    let denied =
        servers.iter().flat_map(log).map(|entry| redis::from_redis_value::<String>(entry["object"].clone()).unwrap());
    // The client library names itself where it may, and carries on where it may not.
    assert_eq!(Vec::from_iter(denied.filter(|object| object != "client|setinfo")), [""; 0]);
    url
}

#[tokio::test]
async fn an_acl_user_limited_to_the_prefix_is_denied_nothing() {
    let redis = [TestRedis::start()];
    let url = exercise_as_a_user(&redis, redis[0].url(), "", 0).await;
    let error = Gate::builder(url).prefix("other").connect().await.unwrap_err().to_string();
    assert!(error.contains("permissions"), "{error}");
}

#[tokio::test]
async fn an_acl_user_works_on_a_cluster() {
    let cluster = Cluster::durable();
    exercise_as_a_user(&cluster.nodes, cluster.url(), "+cluster|slots +ping +asking", 0).await;
}

#[tokio::test]
async fn an_acl_user_works_under_sentinel_and_may_wait_for_replicas() {
    let sentinel = Sentinel::start();
    exercise_as_a_user(&sentinel.nodes, sentinel.url(), "+role +wait", 1).await;
}

#[tokio::test]
async fn a_wrong_password_is_reported_without_the_password() {
    let redis = TestRedis::start_with(&["--requirepass", "right"]);
    for (scheme, path) in [("redis", ""), ("redis+cluster", ""), ("redis+sentinel", "/state")] {
        let builder = Gate::builder(format!("{scheme}://:hunter2@127.0.0.1:{}{path}", redis.port()));
        let shown = format!("{builder:?}");
        let error = builder.timeout(Duration::from_secs(10)).connect().await.unwrap_err();
        let shown = format!("{shown} {error} {error:?}");
        assert!(
            (shown.contains("uthentication") || shown.contains("WRONGPASS") || shown.contains("NOAUTH"))
                && !shown.contains("hunter2"),
            "{shown}"
        );
    }

    let queue = Sidekiq::new(&format!("redis://:hunter2@127.0.0.1:{}", redis.port())).unwrap();
    let shown = format!("{queue:?}");
    let builder = Gate::builder(format!("redis://:right@127.0.0.1:{}", redis.port())).queue(queue);
    let gate = builder.timeout(Duration::from_secs(10)).connect().await.unwrap();
    let error = gate.enqueue(Sidekiq::job("Mail", "default", [1]).unwrap()).await.unwrap_err();
    let shown = format!("{shown} {error} {error:?} {gate:?}");
    assert!(shown.contains("WRONGPASS") && !shown.contains("hunter2"), "{shown}");
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn tls_works_with_the_right_certificates_only() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, pem: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
    let signed = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let (ca, other_ca) = (write("ca", ours.pem()), write("other", authority("other").pem()));
    let (cert, key) = (write("cert", signed.pem()), write("key", key.serialize_pem()));
    let files = ["--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca];
    let redis = TestRedis::start_with(&[&["--tls-port", "FREE_PORT"][..], &files].concat());
    let (_, port): (String, String) = ask(&redis, &["CONFIG", "GET", "tls-port"]).unwrap();
    let url = |options: String| format!("rediss://127.0.0.1:{port}?{options}");
    let refusal =
        async |url| Gate::builder(url).timeout(Duration::from_secs(10)).connect().await.unwrap_err().to_string();

    exercise(&url(format!("ca_file={ca}&cert_file={cert}&key_file={key}")), "mutual", 0).await;
    refusal(url(format!("ca_file={ca}"))).await;
    order(&redis, &["CONFIG", "SET", "tls-auth-clients", "no"]);
    exercise(&url(format!("ca_file={ca}")), "one-way", 0).await;
    let error = refusal(url(format!("ca_file={other_ca}"))).await;
    assert!(error.contains("certificate"), "{error}");
}
