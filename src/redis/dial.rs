//! Opening a connection to an address.

use std::{sync::Arc, time::Duration};

use deadpool_redis::Pool;
use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, ErrorKind, FromRedisValue, Pipeline, RedisResult, Role,
    aio::MultiplexedConnection, cluster_async::ClusterConnection,
};

use super::{
    address::{Address, Endpoint, Topology},
    cluster::{Members, Node},
    pool::{self, Loan, OwnPool},
    sentinel::Sentinels,
};

#[derive(Clone)]
pub(super) enum Connection {
    /// With where it is, if Sentinels named it.
    Server(MultiplexedConnection, Option<Endpoint>),
    Lent(MultiplexedConnection, Arc<Loan>),
    Cluster(ClusterConnection<Node>),
}

impl Connection {
    pub async fn command<T: FromRedisValue>(&mut self, command: &redis::Cmd) -> RedisResult<T> {
        match self {
            Self::Server(connection, _) | Self::Lent(connection, _) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    pub async fn pipeline<T: FromRedisValue>(&mut self, pipeline: &Pipeline) -> RedisResult<T> {
        match self {
            Self::Server(connection, _) | Self::Lent(connection, _) => pipeline.query_async(connection).await,
            Self::Cluster(connection) => pipeline.query_async(connection).await,
        }
    }

    /// The primary that it was opened to, if Sentinels named one.
    pub fn primary(&self) -> Option<&Endpoint> {
        match self {
            Self::Server(_, primary) => primary.as_ref(),
            Self::Lent(..) | Self::Cluster(_) => None,
        }
    }
}

#[cfg(feature = "tls")]
pub(super) fn certificates(address: &Address) -> Option<redis::TlsCertificates> {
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

pub(super) fn client(address: &Address, node: ConnectionInfo) -> RedisResult<Client> {
    #[cfg(feature = "tls")]
    if let Some(certificates) = certificates(address) {
        return Client::build_with_tls(node, certificates);
    }
    #[cfg(not(feature = "tls"))]
    let _ = address;
    Client::open(node)
}

/// The caller puts its own time-out around every call.
pub(super) fn without_time_outs() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

pub(super) async fn open(address: &Address, node: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    client(address, node)?.get_multiplexed_async_connection_with_config(&without_time_outs()).await
}

pub(super) async fn expect_primary(connection: &mut MultiplexedConnection) -> RedisResult<()> {
    match redis::cmd("ROLE").query_async(connection).await? {
        Role::Primary { .. } => Ok(()),
        _ => Err((ErrorKind::Io, "the server that the Sentinels name is not a primary").into()),
    }
}

/// An address, and what all its links have learnt about the servers behind it.
pub(super) struct Servers {
    pub address: Arc<Address>,
    pub sentinels: Option<Sentinels>,
    members: Option<Members>,
    /// The application's pool, which then stands in for the address.
    given_pool: Option<Pool>,
    own_pool: OwnPool,
}

impl Servers {
    pub fn new(address: Address) -> Self {
        let address = Arc::new(address);
        let (sentinels, members) = match &address.topology {
            Topology::Single => (None, None),
            Topology::Cluster => (None, Some(Members::default())),
            Topology::Sentinel { primary, login } => (Some(Sentinels::new(&address, primary, login)), None),
        };
        Self { address, sentinels, members, given_pool: None, own_pool: OwnPool::default() }
    }

    pub fn behind(pool: Pool) -> Self {
        Self { given_pool: Some(pool), ..Self::new(Address::without_host("the pool's address".into(), Vec::new())) }
    }

    pub fn has_given_pool(&self) -> bool {
        self.given_pool.is_some()
    }

    /// A connection that has just been tested, for one use. A Cluster has no pool.
    pub async fn borrow(&self, timeout: Duration) -> RedisResult<Connection> {
        let pool = match (&self.given_pool, &self.sentinels) {
            (Some(pool), _) => pool.clone(),
            (None, Some(sentinels)) => self.own_pool.to(&self.address, Some(sentinels.find(timeout).await?))?,
            (None, None) => self.own_pool.to(&self.address, None)?,
        };
        pool::borrow(&pool, timeout).await.map(|(connection, loan)| Connection::Lent(connection, loan))
    }

    /// A Cluster's node may take any time to answer on a connection that is for `large` calls.
    pub async fn dial(&self, timeout: Duration, large: bool) -> RedisResult<Connection> {
        let address = &self.address;
        if let Some(pool) = &self.given_pool {
            return Ok(Connection::Server(pool::take(pool).await?, None));
        }
        if let Some(members) = &self.members {
            return members.connect(address, timeout, (!large).then_some(timeout)).await.map(Connection::Cluster);
        }
        let Some(sentinels) = &self.sentinels else {
            return Ok(Connection::Server(open(address, address.nodes[0].clone()).await?, None));
        };
        let primary = sentinels.ask(timeout).await?;
        let mut connection = open(address, address.at(&primary)).await?;
        expect_primary(&mut connection).await?;
        Ok(Connection::Server(connection, Some(primary)))
    }

    /// Whether the Sentinels now name another primary than this connection's.
    pub fn has_moved_from(&self, connection: &Connection) -> bool {
        self.sentinels.as_ref().and_then(Sentinels::named).is_some_and(|named| Some(&named) != connection.primary())
    }
}
