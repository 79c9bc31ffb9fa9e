//! The ways in which a snapshot is converted. Each has to give the same fleet.

use std::{net::SocketAddr, time::Duration};

use jobgate::{
    Gate, GateBuilder,
    testing::{MemoryQueue, TestRedis, eventually},
};
use redis::{InfoDict, aio::MultiplexedConnection};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::support::{Bench, redis};

#[derive(Clone, Copy)]
pub enum Way {
    InOneGo,
    ByThreeAtOnce,
    KilledAfterEachWrite,
    OnACluster,
}

/// Makes a test for each way out of a function that takes one.
macro_rules! each_way {
    ($test:ident) => {
        each_way!($test, in_one_go InOneGo, by_three_at_once ByThreeAtOnce);
        each_way!($test, killed_after_each_write KilledAfterEachWrite, on_a_cluster OnACluster);
    };
    ($test:ident, $($name:ident $way:ident),+) => {$(
        #[tokio::test]
        async fn $name() {
            $test(Way::$way).await;
        }
    )+};
}
pub(crate) use each_way;

pub struct Converted {
    url: String,
    queue: MemoryQueue,
    _shards: Vec<TestRedis>,
}

impl Converted {
    pub fn builder(&self) -> GateBuilder {
        Gate::builder(&self.url)
            .queue(self.queue.clone())
            .lease(Duration::from_secs(1))
            .timeout(Duration::from_secs(10))
    }
}

impl Way {
    pub async fn convert(self, bench: &Bench) -> Converted {
        let shards = if matches!(self, Self::OnACluster) { copy_to_a_cluster(&bench.redis).await } else { Vec::new() };
        let url = shards.first().map_or(bench.redis.url(), |node| node.url().replace("redis:", "redis+cluster:"));
        let upgrade = async || Gate::builder(&url).timeout(Duration::from_secs(10)).connect().await?.upgrade().await;
        match self {
            Self::InOneGo | Self::OnACluster => upgrade().await.unwrap(),
            Self::ByThreeAtOnce => drop(tokio::try_join!(upgrade(), upgrade(), upgrade()).unwrap()),
            Self::KilledAfterEachWrite => kill_until_converted(&bench.redis).await,
        }
        for server in if shards.is_empty() { std::slice::from_ref(&bench.redis) } else { &shards } {
            for pattern in ["*:old:*", "*:ring:*", "*sifted*"] {
                assert_eq!(redis::<Vec<String>>(server, &["KEYS", pattern]), [""; 0], "old keys are left");
            }
        }
        Converted { url, queue: bench.queue.clone(), _shards: shards }
    }
}

async fn copy_to_a_cluster(source: &TestRedis) -> Vec<TestRedis> {
    let node = |(first, last)| {
        let node = TestRedis::start_with(&["--cluster-enabled", "yes", "--cluster-port", "FREE_PORT"]);
        redis::<()>(&node, &["CLUSTER", "ADDSLOTSRANGE", first, last]);
        node
    };
    let nodes = Vec::from([("0", "5460"), ("5461", "10922"), ("10923", "16383")].map(node));
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        let [_, bus]: [String; 2] = redis(&nodes[other], &["CONFIG", "GET", "cluster-port"]);
        redis::<()>(&nodes[one], &["CLUSTER", "MEET", "127.0.0.1", &nodes[other].port().to_string(), &bus]);
    }
    let is_up = |node| redis::<String>(node, &["CLUSTER", "INFO"]).contains("cluster_state:ok");
    eventually("the Cluster is up", async || nodes.iter().all(is_up)).await;
    let mut cluster = redis::cluster::ClusterClient::new([nodes[0].url()]).unwrap().get_connection().unwrap();
    for key in redis::<Vec<String>>(source, &["KEYS", "jobgate:*"]) {
        let dump: Vec<u8> = redis(source, &["DUMP", &key]);
        redis::cmd("RESTORE").arg((&key, 0, dump)).exec(&mut cluster).unwrap();
    }
    assert!(nodes.iter().filter(|node| redis::<u32>(node, &["DBSIZE"]) > 0).count() > 1);
    nodes
}

async fn writes(watcher: &mut MultiplexedConnection) -> u64 {
    let info: InfoDict = redis::cmd("INFO").arg("persistence").query_async(watcher).await.unwrap();
    info.get("rdb_changes_since_last_save").unwrap()
}

/// Passes a connection on. Once Redis has been written to, no reply gets through, and `cut` is cancelled.
async fn relay(
    client: TcpStream,
    to: SocketAddr,
    mut watcher: MultiplexedConnection,
    before: u64,
    cut: CancellationToken,
) {
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_server, mut to_server) = TcpStream::connect(to).await.unwrap().into_split();
    let replies = async {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
            if writes(&mut watcher).await != before {
                return cut.cancel();
            }
            let _ = to_client.write_all(&buffer[..length]).await;
        }
    };
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
        () = replies => {}
    }
}

/// Starts one converter after another. Each loses Redis for good, without a reply, as soon as it has written anything.
async fn kill_until_converted(server: &TestRedis) {
    let mut watcher = redis::Client::open(server.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    let to = SocketAddr::from(([127, 0, 0, 1], server.port()));
    for killed in 0.. {
        let (listener, cut) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
        let (url, before) = (format!("redis://{}", listener.local_addr().unwrap()), writes(&mut watcher).await);
        let (watcher, its_cut) = (watcher.clone(), cut.clone());
        let _proxy = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Some(Ok((client, _))) = its_cut.run_until_cancelled(listener.accept()).await {
                relays.spawn(relay(client, to, watcher.clone(), before, its_cut.clone()));
            }
        }));
        let gate = Gate::builder(url).timeout(Duration::from_secs(10)).connect().await.unwrap();
        match cut.run_until_cancelled(gate.upgrade()).await {
            Some(Ok(())) => return assert!(killed > 8, "only {killed} converters were killed"),
            Some(Err(error)) => assert!(cut.is_cancelled(), "{error}"),
            None => {}
        }
    }
}
