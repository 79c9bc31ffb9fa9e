//! Opening a connection to an address.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, FromRedisValue, Pipeline, RedisResult, TlsMode,
    aio::MultiplexedConnection,
    cluster::ClusterClientBuilder,
    cluster_async::ClusterConnection,
    sentinel::{SentinelClientBuilder, SentinelServerType},
};

use super::address::{Address, Topology};

#[derive(Clone)]
pub(super) enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub async fn command<T: FromRedisValue>(&mut self, command: &redis::Cmd) -> RedisResult<T> {
        match self {
            Self::Server(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    pub async fn pipeline<T: FromRedisValue>(&mut self, pipeline: &Pipeline) -> RedisResult<T> {
        match self {
            Self::Server(connection) => pipeline.query_async(connection).await,
            Self::Cluster(connection) => pipeline.query_async(connection).await,
        }
    }
}

#[cfg(feature = "tls")]
fn certificates(address: &Address) -> Option<redis::TlsCertificates> {
    address.tls.then(|| {
        // Fails, harmlessly, if the application has chosen its own provider.
        #[allow(deprecated, reason = "ring builds in seconds, and an application may install another")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let [root_cert, cert, key] = address.pem.clone();
        let client_tls =
            cert.zip(key).map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
        redis::TlsCertificates { client_tls, root_cert }
    })
}

fn server(address: &Address) -> RedisResult<Client> {
    #[cfg(feature = "tls")]
    if let Some(certificates) = certificates(address) {
        return Client::build_with_tls(address.nodes[0].clone(), certificates);
    }
    Client::open(address.nodes[0].clone())
}

async fn cluster(address: &Address, timeout: Duration) -> RedisResult<ClusterConnection> {
    // Retries follow redirections. Their waits are kept short, as the caller does the waiting.
    let builder = ClusterClientBuilder::new(address.nodes.clone())
        .connection_timeout(timeout / 4)
        .response_timeout(timeout / 2)
        .retries(4)
        .min_retry_wait(5)
        .max_retry_wait(50);
    #[cfg(feature = "tls")]
    let builder = match certificates(address) {
        Some(certificates) => builder.certs(certificates),
        None => builder,
    };
    builder.build()?.get_async_connection().await
}

/// Asks the Sentinels in a random order, so that one that hangs does not fail every try.
async fn primary(address: &Address, name: &str, login: [&Option<String>; 2]) -> RedisResult<Client> {
    let mut sentinels: Vec<_> = address.nodes.iter().map(ConnectionInfo::addr).cloned().collect();
    fastrand::shuffle(&mut sentinels);
    let settings = address.nodes[0].redis_settings();
    let mut builder =
        SentinelClientBuilder::new(sentinels, name, SentinelServerType::Master)?.set_client_to_redis_db(settings.db());
    if let Some(user) = settings.username() {
        builder = builder.set_client_to_redis_username(user);
    }
    if let Some(password) = settings.password() {
        builder = builder.set_client_to_redis_password(password);
    }
    if let Some(user) = login[0] {
        builder = builder.set_client_to_sentinel_username(user);
    }
    if let Some(password) = login[1] {
        builder = builder.set_client_to_sentinel_password(password);
    }
    if address.tls {
        builder =
            builder.set_client_to_redis_tls_mode(TlsMode::Secure).set_client_to_sentinel_tls_mode(TlsMode::Secure);
    }
    #[cfg(feature = "tls")]
    if let Some(certificates) = certificates(address) {
        builder = builder
            .set_client_to_redis_certificates(certificates.clone())
            .set_client_to_sentinel_certificates(certificates);
    }
    builder.build()?.async_get_client().await
}

pub(super) async fn dial(address: &Address, timeout: Duration) -> RedisResult<Connection> {
    let client = match &address.topology {
        Topology::Cluster => return cluster(address, timeout).await.map(Connection::Cluster),
        Topology::Single => server(address)?,
        Topology::Sentinel { primary: name, user, password } => primary(address, name, [user, password]).await?,
    };
    // The link puts its own time-out around every call.
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Server)
}
