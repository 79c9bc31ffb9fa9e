//! Connections to a Cluster, which survive a node that falls silent.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, IntoConnectionInfo, Pipeline, RedisFuture, RedisResult, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClientBuilder,
    cluster_async::{ClusterConnection, Connect},
};

use super::{
    address::{Address, Endpoint, tcp_settings},
    names,
};

/// The connection to one node, which counts as dropped after a time-out.
///
/// A frozen or unplugged primary resets no socket, and the client looks for another node only when
/// a connection drops. It then turns to the shard's replica, which answers once it is promoted.
#[derive(Clone)]
pub(super) struct Node {
    connection: MultiplexedConnection,
    silent: Arc<AtomicBool>,
}

async fn unless_silent<T>(silent: &AtomicBool, request: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    if !silent.load(Ordering::Relaxed) {
        match request.await {
            Err(error) if error.is_timeout() => silent.store(true, Ordering::Relaxed),
            answer => return answer,
        }
    }
    Err((ErrorKind::Io, "a node of the Cluster did not answer").into())
}

impl Connect for Node {
    fn connect_with_config<'a, T>(info: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        let node = info.into_connection_info();
        async { Ok(Self { connection: names::connect(node?, config).await?, silent: Arc::default() }) }.boxed()
    }
}

impl ConnectionLike for Node {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        unless_silent(&self.silent, self.connection.send_packed_command(command)).boxed()
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        unless_silent(&self.silent, self.connection.send_packed_commands(pipeline, offset, count)).boxed()
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}

/// The nodes that the Cluster last listed. Those in the URL may all be away when a new connection is needed.
#[derive(Default)]
pub(super) struct Members(Mutex<Vec<Endpoint>>);

impl Members {
    /// A node that takes longer than `silence` to answer is given up.
    pub async fn connect(
        &self,
        address: &Address,
        timeout: Duration,
        silence: Option<Duration>,
    ) -> RedisResult<ClusterConnection<Node>> {
        let known =
            Vec::from_iter(self.0.lock().expect("no panic holds this lock").iter().map(|node| address.at(node)));
        let unlisted = known.into_iter().filter(|known| address.nodes.iter().all(|node| node.addr() != known.addr()));
        // Retries follow redirections. Their waits are kept short, as the caller does the waiting.
        let mut builder = ClusterClientBuilder::new(address.nodes.iter().cloned().chain(unlisted))
            .username(names::with_user(address))
            .tcp_settings(tcp_settings())
            .connection_timeout(timeout / 4)
            .overall_response_timeout(None)
            .retries(4)
            .min_retry_wait(5)
            .max_retry_wait(50);
        if let Some(silence) = silence {
            builder = builder.response_timeout(silence);
        }
        #[cfg(feature = "tls")]
        if let Some(certificates) = super::dial::certificates(address) {
            let mode = if address.insecure { redis::TlsMode::Insecure } else { redis::TlsMode::Secure };
            builder = builder.certs(certificates).tls(mode);
        }
        let mut connection = builder.build()?.get_async_generic_connection().await?;
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await?;
        *self.0.lock().expect("no panic holds this lock") = nodes_in(&ranges);
        Ok(connection)
    }
}

/// Each range is its first and last slot, then its nodes, each of which starts with a host and a port.
fn nodes_in(ranges: &[Vec<Value>]) -> Vec<Endpoint> {
    let endpoint = |node: &Value| match node.as_sequence()? {
        [Value::BulkString(host), Value::Int(port), ..] if !host.is_empty() => {
            Some((String::from_utf8_lossy(host).into_owned(), u16::try_from(*port).ok()?))
        }
        _ => None,
    };
    Vec::from_iter(std::collections::BTreeSet::from_iter(ranges.iter().flatten().filter_map(endpoint)))
}
