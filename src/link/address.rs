//! Redis URLs: one server, a Cluster, or a primary that Sentinels name.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use crate::Error;

const FORMS: &str = "redis://HOST:PORT, redis+cluster://HOST:PORT,HOST:PORT or \
    redis+sentinel://HOST:PORT,HOST:PORT/NAME, each with rediss for TLS";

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
    /// The contents of `ca_file`, `cert_file` and `key_file`.
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    pub pem: [Option<Vec<u8>>; 3],
}

impl Address {
    /// `setting` names the URL in errors, which never quote it: it may hold a password.
    pub fn parse(setting: &str, url: &str) -> Result<Self, Error> {
        let wrong = |problem: &str| Error::setting(setting, problem);
        let unknown_form = || wrong(&format!("expected {FORMS}"));
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(unknown_form)?;
        let scheme = scheme.to_lowercase();
        let (protocol, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let tls = match protocol {
            "redis" => false,
            "rediss" if cfg!(feature = "tls") => true,
            "rediss" => return Err(wrong("TLS needs jobgate's `tls` feature")),
            _ => return Err(unknown_form()),
        };
        if kind == "unix" {
            let node = format!("redis+unix://{rest}").into_connection_info().map_err(|_| unknown_form())?;
            let hosts = node.addr().to_string();
            return Ok(Self { topology: Topology::Single, nodes: vec![node], hosts, tls, pem: Default::default() });
        }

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
        let nodes: Vec<_> = hosts
            .split(',')
            .map(|host| format!("{protocol}://{login}{}/{path}", host.trim()).into_connection_info())
            .collect::<Result<_, _>>()
            .map_err(|_| wrong(&format!("its host, port or database number is not valid; expected {FORMS}")))?;
        let hosts: Vec<_> = nodes.iter().map(|node| node.addr().to_string()).collect();
        Ok(Self { topology, hosts: hosts.join(","), nodes, tls, pem })
    }

    /// A server that the URL does not list, with the URL's credentials, database and use of TLS.
    pub fn at(&self, endpoint: &Endpoint) -> ConnectionInfo {
        let (host, port) = endpoint.clone();
        self.nodes[0].clone().set_addr(match self.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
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
