//! Checking a Cluster node's certificate against the host names in the URL.
//!
//! Some Clusters announce IP addresses, although their certificates name only the host.

use std::net::{IpAddr, SocketAddr};

use futures_util::FutureExt;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, RedisFuture, RedisResult,
    aio::MultiplexedConnection, io::AsyncDNSResolver,
};

use super::address::Address;

/// The user name to give the Cluster client: the URL's host names, a space, and the real user name.
/// The client hands a node's connection nothing else that could carry them. [`connect`] undoes it.
pub(super) fn with_user(address: &Address) -> String {
    let names = address.nodes.iter().filter_map(|node| match node.addr() {
        ConnectionAddr::TcpTls { host, .. } if host.parse::<IpAddr>().is_err() => Some(host.as_str()),
        _ => None,
    });
    let user = address.nodes[0].redis_settings().username().unwrap_or_default();
    format!("{} {user}", Vec::from_iter(names).join(","))
}

/// Connects to a node whose certificate is for the address that it announces, or for a name in the URL.
pub(super) async fn connect(node: ConnectionInfo, config: AsyncConnectionConfig) -> RedisResult<MultiplexedConnection> {
    let given = node.redis_settings().clone();
    let (names, user) = given.username().and_then(|both| both.split_once(' ')).unwrap_or_default();
    let mut login = RedisConnectionInfo::default();
    if !user.is_empty() {
        login = login.set_username(user);
    }
    if let Some(password) = given.password() {
        login = login.set_password(password);
    }
    let node = node.set_redis_settings(login);

    let mut opened = Client::open(node.clone())?.get_multiplexed_async_connection_with_config(&config).await;
    for name in names.split_terminator(',') {
        let mut renamed = node.addr().clone();
        let ConnectionAddr::TcpTls { host, .. } = &mut renamed else { break };
        let Ok(ip) = std::mem::replace(host, name.into()).parse() else { break };
        if !opened.as_ref().is_err_and(|error| error.to_string().contains("certificate")) {
            break;
        }
        let (client, config) = (Client::open(node.clone().set_addr(renamed))?, config.clone().set_dns_resolver(At(ip)));
        opened = client.get_multiplexed_async_connection_with_config(&config).await;
    }
    opened
}

/// Resolves any name to this address.
struct At(IpAddr);

impl AsyncDNSResolver for At {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        async move { Ok(Box::new(std::iter::once(SocketAddr::new(self.0, port))) as Box<_>) }.boxed()
    }
}
