//! TLS, ACL users, passwords, and what hosted services do.

use std::{path::PathBuf, time::Duration};

use jobgate::{
    Defer, Gate, JobState, Queue, Sidekiq,
    testing::{MemoryQueue, TestRedis, eventually},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{LEASE, in_the_end};
use crate::{
    rig::{
        cluster::Cluster,
        sentinel::Sentinel,
        server::{ask, order},
    },
    support::{assert_sound, by_key, counts_become, enqueue, job, keyed, resume_loop},
};

#[path = "../../support/acl.rs"]
mod acl;

const MANUAL: &str = include_str!("../../../docs/redis.md");

/// Parks, resumes, renews, sets controls, inspects and purges.
async fn exercise(url: &str, prefix: &str) {
    let queue = MemoryQueue::default();
    let builder = Gate::builder(url).prefix(prefix).queue(queue.clone()).timeout(Duration::from_secs(10)).lease(LEASE);
    let gate = builder.rule(by_key().key_limit(1)).connect().await.unwrap();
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
    gate.repair().await.unwrap();
    assert_eq!(gate.forget("W").await.unwrap(), 0);
}

/// Gives the servers the manual's user, with `more`, and returns its URL if it is denied nothing.
async fn exercise_as_a_user(servers: &[TestRedis], url: String, more: &str) -> String {
    servers.iter().for_each(|server| acl::add_user(server, MANUAL, more));
    let url = acl::as_user(&url);
    exercise(&url, "jobgate").await;
    servers.iter().for_each(acl::assert_nothing_denied);
    url
}

#[tokio::test]
async fn an_acl_user_limited_to_the_prefix_is_denied_nothing() {
    let redis = [TestRedis::start()];
    let url = exercise_as_a_user(&redis, format!("{}/3", redis[0].url()), "").await;
    // A queue that can be marked has the fleet named.
    let queue = Sidekiq::new(&redis[0].url()).unwrap();
    let gate = Gate::builder(&url).queue(queue).rule(by_key().key_limit(1)).connect().await.unwrap();
    let _resume = resume_loop(&gate);
    let marked = async || !ask::<Vec<String>>(&redis[0], &["KEYS", "jobgate-fleet:*"]).unwrap().is_empty();
    eventually("the queue is marked", marked).await;
    acl::assert_nothing_denied(&redis[0]);
    let error = Gate::builder(url).prefix("other").connect().await.unwrap_err().to_string();
    assert!(error.contains("permissions"), "{error}");
}

#[tokio::test]
async fn an_acl_user_packs_checks_and_purges_a_long_backlog() {
    let redis = TestRedis::start();
    acl::add_user(&redis, MANUAL, "");
    let builder = Gate::builder(acl::as_user(&redis.url())).queue(MemoryQueue::default());
    let gate = builder.timeout(Duration::from_secs(10)).rule(by_key().limit(0)).connect().await.unwrap();
    enqueue(&gate, (0..200).map(|id| job(id, "W", serde_json::json!(["a", "x".repeat(16 << 10)])))).await;
    let chunks = || ask::<Vec<String>>(&redis, &["KEYS", "jobgate:chunk:*"]).unwrap().len();
    gate.resume_loop().pass().await.unwrap();
    assert_ne!(chunks(), 0);
    assert_eq!(gate.scope("W").jobs(JobState::Parked).purge().await, Ok(200));
    assert_sound(&gate).await;
    gate.resume_loop().pass().await.unwrap();
    assert_eq!(chunks(), 0);
    acl::assert_nothing_denied(&redis);
}

/// Some commands are used only on paths that `exercise` does not take.
#[test]
fn the_manuals_acl_has_every_command_that_the_lua_names() {
    let redis = TestRedis::start();
    let commands: Vec<String> = ask(&redis, &["COMMAND", "LIST"]).unwrap();
    let (mut paths, mut lua) = (vec![PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("lua")], String::new());
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(folder) => paths.extend(folder.map(|entry| entry.unwrap().path())),
            Err(_) => lua += &std::fs::read_to_string(path).unwrap(),
        }
    }
    let named = Vec::from_iter(commands.iter().filter(|name| lua.contains(&format!("\"{}\"", name.to_uppercase()))));
    assert!(named.len() > 10, "{named:?}");
    let rules = acl::rules(MANUAL);
    assert_eq!(Vec::from_iter(named.into_iter().filter(|name| !rules.contains(&&*format!("+{name}")))), [""; 0]);
}

#[tokio::test]
async fn an_acl_user_works_on_a_cluster() {
    let cluster = Cluster::durable();
    exercise_as_a_user(&cluster.nodes, cluster.url(), "+cluster|slots +ping +asking").await;
}

#[tokio::test]
async fn an_acl_user_works_under_sentinel() {
    let sentinel = Sentinel::start();
    exercise_as_a_user(&sentinel.nodes, sentinel.url(), "+role").await;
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

/// A server that takes TLS under a certificate for one name, and the files for it.
struct Secured {
    redis: TestRedis,
    port: String,
    ca: String,
    other_ca: String,
    cert: String,
    key: String,
    _folder: tempfile::TempDir,
}

impl Secured {
    fn start(name: &str, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, pem: String| {
            let path = folder.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
        let signed = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
        let (ca, other_ca) = (write("ca", ours.pem()), write("other", authority("other").pem()));
        let (cert, key) = (write("cert", signed.pem()), write("key", key.serialize_pem()));
        let files = ["--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca];
        let redis = TestRedis::start_with(&[&["--tls-port", "FREE_PORT"][..], &files, options].concat());
        let (_, port): (String, String) = ask(&redis, &["CONFIG", "GET", "tls-port"]).unwrap();
        Self { redis, port, ca, other_ca, cert, key, _folder: folder }
    }

    /// A Cluster of one node, which announces its IP address.
    async fn cluster(name: &str) -> Self {
        let options = "--tls-auth-clients no --tls-cluster yes --cluster-enabled yes --cluster-port FREE_PORT \
            --cluster-announce-ip 127.0.0.1";
        let node = Self::start(name, &Vec::from_iter(options.split_whitespace()));
        order(&node.redis, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        let is_up = async || ask::<String>(&node.redis, &["CLUSTER", "INFO"]).unwrap().contains("cluster_state:ok");
        eventually("the Cluster is up", is_up).await;
        node
    }
}

async fn refusal(url: String) -> String {
    Gate::builder(url).timeout(Duration::from_secs(10)).connect().await.unwrap_err().to_string()
}

async fn push_to(url: &str) {
    Sidekiq::new(url).unwrap().push(&[Sidekiq::job("Mail", "default", [1]).unwrap()]).await.unwrap();
}

#[tokio::test]
async fn tls_works_with_the_right_certificates_only() {
    let Secured { redis, port, ca, other_ca, cert, key, _folder } = Secured::start("127.0.0.1", &[]);
    let url = |options: String| format!("rediss://127.0.0.1:{port}?{options}");

    exercise(&url(format!("ca_file={ca}&cert_file={cert}&key_file={key}")), "mutual").await;
    push_to(&url(format!("ca_file={ca}&cert_file={cert}&key_file={key}"))).await;
    refusal(url(format!("ca_file={ca}"))).await;
    order(&redis, &["CONFIG", "SET", "tls-auth-clients", "no"]);
    exercise(&url(format!("ca_file={ca}")), "one-way").await;
    let error = refusal(url(format!("ca_file={other_ca}"))).await;
    assert!(error.contains("certificate"), "{error}");
}

#[tokio::test]
async fn a_certificate_that_cannot_be_checked_is_accepted_only_if_the_url_says_insecure() {
    let server = Secured::start("elsewhere.invalid", &["--tls-auth-clients", "no"]);
    let url = format!("rediss://127.0.0.1:{}", server.port);
    assert!(refusal(url.clone()).await.contains("certificate"));
    exercise(&format!("{url}#insecure"), "jobgate").await;
    push_to(&format!("{url}/2#insecure")).await;
    assert!(refusal(format!("{url}?ca_file={}#insecure", server.ca)).await.contains("ca_file or #insecure"));
}

#[tokio::test]
async fn a_tls_cluster_that_announces_ip_addresses_is_checked_against_the_name_in_the_url() {
    let (named, misnamed) = tokio::join!(Secured::cluster("localhost"), Secured::cluster("elsewhere.invalid"));
    let url = |node: &Secured| format!("rediss+cluster://localhost:{}", node.port);
    exercise(&format!("{}?ca_file={}", url(&named), named.ca), "anonymous").await;
    acl::add_user(&named.redis, MANUAL, "+cluster|slots +ping");
    exercise(&format!("{}?ca_file={}", acl::as_user(&url(&named)), named.ca), "jobgate").await;

    assert!(refusal(format!("{}?ca_file={}", url(&misnamed), misnamed.ca)).await.contains("certificate"));
    exercise(&format!("{}#insecure", url(&misnamed)), "jobgate").await;
}

#[tokio::test]
async fn a_unix_socket_serves_the_state_and_the_queue() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket").to_str().unwrap().to_owned();
    let redis = TestRedis::start_with(&["--unixsocket", &socket]);
    for scheme in ["redis+unix", "unix"] {
        exercise(&format!("{scheme}://{socket}"), scheme).await;
        push_to(&format!("{scheme}://{socket}")).await;
    }
    assert_eq!(ask(&redis, &["LLEN", "queue:default"]), Ok(2));
}

#[tokio::test]
async fn a_redis_that_hides_info_is_a_warning() {
    let redis = TestRedis::start_with(&["--rename-command", "INFO", ""]);
    let gate = Gate::builder(redis.url()).timeout(Duration::from_secs(10)).connect().await.unwrap();
    let warnings = gate.audit().await.unwrap().warnings;
    assert!(matches!(&warnings[..], [warning] if warning.contains("could not be checked")), "{warnings:?}");
}

#[tokio::test]
async fn a_server_that_cannot_run_the_scripts_is_refused_at_the_start() {
    let (renamed, denied) = (TestRedis::start_with(&["--rename-command", "EVAL", ""]), TestRedis::start());
    order(&denied, &["ACL", "SETUSER", "default", "-@scripting"]);
    for redis in [renamed, denied] {
        let error = refusal(redis.url()).await;
        assert!(error.contains("it cannot run jobgate's scripts"), "{error}");
    }
}

#[tokio::test]
async fn a_queue_under_sentinel_follows_its_primary() {
    let mut sentinel = Sentinel::start();
    let (queue, old) = (Sidekiq::new(&sentinel.url()).unwrap(), sentinel.primary());
    let push = async |name| queue.push(&[Sidekiq::job("Mail", name, [1]).unwrap()]).await.is_ok();
    eventually("a job is pushed", async || push("before").await).await;
    sentinel.fail_over(old);
    eventually("a job is pushed again", async || push("after").await).await;
    assert_eq!(ask(&sentinel.nodes[1 - old], &["EXISTS", "queue:after"]), Ok(1));
}

/// What a gate logs as it starts, and whether it does start.
async fn start_up_log(builder: jobgate::GateBuilder) -> (String, bool) {
    let file = tempfile::NamedTempFile::new().unwrap();
    // With only one subscriber, tracing lets another test's thread decide that an event is never wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(file.reopen().unwrap()).finish());
    let builder = builder.queue(MemoryQueue::default()).rule(by_key().key_limit(1));
    let started = builder.timeout(Duration::from_secs(10)).connect().await.is_ok();
    (std::fs::read_to_string(&file).unwrap(), started)
}

#[tokio::test]
async fn warnings_are_logged_once_the_rules_are_declared() {
    let primary = TestRedis::start_with(&["--maxmemory-policy", "allkeys-lru"]);
    let (log, started) = start_up_log(Gate::builder(primary.url())).await;
    assert_eq!((started, log.contains("maxmemory-policy")), (true, true), "{log}");
    order(&primary, &["ACL", "SETUSER", "default", "-hset"]);
    let (log, started) = start_up_log(Gate::builder(primary.url())).await;
    assert_eq!((started, log.contains("maxmemory-policy")), (false, false), "{log}");
}
