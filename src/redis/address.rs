//! Redis URLs: one server, a Cluster, or a primary that Sentinels name.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use redis::{
    ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
    io::tcp::{TcpSettings, socket2::TcpKeepalive},
};

use crate::Error;

const FORMS: &str = "redis://HOST:PORT, redis+cluster://HOST:PORT,HOST:PORT or \
    redis+sentinel://HOST:PORT,HOST:PORT/NAME, each with rediss for TLS, or unix:///PATH";

/// An idle connection is probed after this long, which is before load balancers forget it.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Calls are small and share a connection, so none should wait for the last to be acknowledged.
pub(super) fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true).set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE))
}

/// A host and a port.
pub(super) type Endpoint = (String, u16);

pub(super) enum Topology {
    Single,
    Cluster,
    /// The login is the Sentinels' own.
    Sentinel {
        primary: String,
        login: RedisConnectionInfo,
    },
}

pub(super) struct Address {
    pub topology: Topology,
    /// The servers, or the Sentinels, each with the data servers' credentials and database.
    pub nodes: Vec<ConnectionInfo>,
    /// The hosts alone, which is all that messages show.
    pub hosts: String,
    pub tls: bool,
    /// Whether any certificate is accepted.
    pub insecure: bool,
    /// The contents of `ca_file`, `cert_file` and `key_file`.
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    pub pem: [Option<Vec<u8>>; 3],
}

impl Address {
    /// One server that is not reached by a host and a port. `shown` stands for it in messages.
    pub fn without_host(shown: String, nodes: Vec<ConnectionInfo>) -> Self {
        Self { topology: Topology::Single, nodes, hosts: shown, tls: false, insecure: false, pem: Default::default() }
    }

    /// `setting` names the URL in errors, which never quote it: it may hold a password.
    pub fn parse(setting: &str, url: &str) -> Result<Self, Error> {
        let wrong = |problem: &str| Error::setting(setting, problem);
        let unknown_form = || wrong(&format!("expected {FORMS}"));
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(unknown_form)?;
        let scheme = scheme.to_lowercase();
        let (protocol, kind) =
            if scheme == "unix" { ("redis", "unix") } else { scheme.split_once('+').unwrap_or((&scheme, "")) };
        let tls = match protocol {
            "redis" => false,
            "rediss" if cfg!(feature = "tls") => true,
            "rediss" => return Err(wrong("TLS needs jobgate's `tls` feature")),
            _ => return Err(unknown_form()),
        };
        if kind == "unix" && !tls {
            let node = format!("redis+unix://{rest}").into_connection_info().map_err(|_| unknown_form())?;
            return Ok(Self::without_host(node.addr().to_string(), vec![node]));
        }

        let (rest, insecure) = match rest.rsplit_once('#') {
            Some((rest, fragment)) if fragment.eq_ignore_ascii_case("insecure") => (rest, true),
            _ => (rest, false),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, mut path) = rest.split_once('/').unwrap_or((rest, ""));
        if path.contains('@') || query.contains('@') || authority.contains('#') {
            return Err(wrong("percent-encode any of / ? # @ in a password"));
        }
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));

        let (mut pem, mut sentinel_login) = ([None, None, None], RedisConnectionInfo::default());
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let read = || std::fs::read(&*value).map_err(|error| wrong(&format!("cannot read its {name}: {error}")));
            match &*name {
                "ca_file" if tls => pem[0] = Some(read()?),
                "cert_file" if tls => pem[1] = Some(read()?),
                "key_file" if tls => pem[2] = Some(read()?),
                "sentinel_user" if kind == "sentinel" => sentinel_login = sentinel_login.set_username(value),
                "sentinel_password" if kind == "sentinel" => sentinel_login = sentinel_login.set_password(value),
                _ => {
                    return Err(wrong(
                        "the options are ca_file, cert_file and key_file for TLS, \
                         and sentinel_user and sentinel_password for Sentinel",
                    ));
                }
            }
        }
        if pem[1].is_some() != pem[2].is_some() {
            return Err(wrong("cert_file and key_file go together"));
        }
        if insecure && pem[0].is_some() {
            return Err(wrong("give either ca_file or #insecure, which checks no certificate"));
        }

        let topology = match kind {
            "" if hosts.contains(',') => return Err(wrong("several hosts need redis+cluster:// or redis+sentinel://")),
            "" => Topology::Single,
            "cluster" if matches!(path, "" | "0") => Topology::Cluster,
            "cluster" => return Err(wrong("a Cluster has only database 0")),
            "sentinel" => {
                let (primary, database) = path.split_once('/').unwrap_or((path, ""));
                if primary.is_empty() {
                    return Err(wrong("name the primary after the Sentinels: redis+sentinel://HOST:PORT/NAME"));
                }
                path = database;
                Topology::Sentinel {
                    primary: percent_decode_str(primary).decode_utf8_lossy().into(),
                    login: sentinel_login,
                }
            }
            _ => return Err(unknown_form()),
        };
        let fragment = if insecure { "#insecure" } else { "" };
        let nodes: Vec<_> = hosts
            .split(',')
            .map(|host| format!("{protocol}://{login}{}/{path}{fragment}", host.trim()).into_connection_info())
            .map(|node| node.map(|node| node.set_tcp_settings(tcp_settings())))
            .collect::<Result<_, _>>()
            .map_err(|_| wrong(&format!("its host, port or database number is not valid; expected {FORMS}")))?;
        let hosts: Vec<_> = nodes.iter().map(|node| node.addr().to_string()).collect();
        Ok(Self { topology, hosts: hosts.join(","), nodes, tls, insecure, pem })
    }

    /// A server that the URL does not list, with the URL's credentials, database and use of TLS.
    pub fn at(&self, endpoint: &Endpoint) -> ConnectionInfo {
        let (host, port) = endpoint.clone();
        self.nodes[0].clone().set_addr(match self.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: self.insecure, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_of_a_cluster_gets_the_credentials() {
        let address = Address::parse("url", " Redis+Cluster://app:p%2Fw@127.0.0.1:1, 127.0.0.1:2 ").unwrap();
        assert_eq!(address.hosts, "127.0.0.1:1,127.0.0.1:2");
        assert!(address.nodes.iter().all(|node| node.redis_settings().password() == Some("p/w")));
    }

    #[test]
    fn no_server_is_written_to_with_a_delay() {
        let address = Address::parse("url", "redis+sentinel://127.0.0.1:1/state").unwrap();
        for node in [address.nodes[0].clone(), address.at(&("127.0.0.1".into(), 2))] {
            assert!(node.tcp_settings().nodelay());
        }
    }

    #[test]
    fn a_bad_url_names_the_setting_and_never_the_password() {
        for url in [
            "",
            "secret",
            "http://:secret@localhost",
            "redis://:secret@localhost:port",
            "redis://:secret@localhost/db",
            "redis://app:1/secret@localhost",
            "redis://:secret@localhost:1,localhost:2",
            "redis://localhost?secret=1",
            "redis+cluster://:secret@localhost/3",
            "redis+sentinel://:secret@localhost",
            "redis://",
        ] {
            let message = Address::parse("state URL", url).err().expect(url).to_string();
            assert!(message.starts_with("invalid state URL: ") && !message.contains("secret"), "{message}");
        }
    }
}
