//! The dashboard, as a program.

use std::net::{Ipv4Addr, SocketAddr};

use clap::Args;
use tokio::net::TcpListener;

use super::{Stop, args::Global, interrupted, log_to_stderr, queue, say};
use crate::{Dashboard, Error};

#[derive(Args)]
pub(super) struct Options {
    /// IP:PORT, or a port on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878", value_parser = address)]
    listen: SocketAddr,
    /// Turns the controls on. Beyond loopback it is required, and guards reading too
    #[arg(long, env = "JOBGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Show the arguments of jobs that are not running
    #[arg(long)]
    show_args: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "give an IP address and a port, such as 127.0.0.1:7878 or [::1]:7878".into())
}

impl Options {
    /// Whether reading may go without the token. It fails where nothing would guard the dashboard.
    fn is_local(&self) -> Result<bool, Error> {
        let local = self.listen.ip().to_canonical().is_loopback();
        if !local && self.token.is_none() {
            let problem = format!("{} is beyond loopback, which needs a token: set JOBGATE_TOKEN", self.listen);
            return Err(Error::setting("address", problem));
        }
        Ok(local)
    }
}

pub(super) async fn run(global: &Global, options: &Options) -> Result<(), Stop> {
    let local = options.is_local()?;
    log_to_stderr();
    let gate = queue::connect_and_warn(global).await?;
    let mut dashboard = Dashboard::new(gate.clone()).show_args(options.show_args);
    if let Some(token) = &options.token {
        dashboard = dashboard.token(token);
    }
    let router = if local { dashboard.on_loopback() } else { dashboard }.router()?;
    let cannot = |error| Stop::Failed(format!("cannot listen on {}: {error}", options.listen));
    let (listener, stop) = (TcpListener::bind(options.listen).await.map_err(cannot)?, interrupted()?);
    let mode = if options.token.is_some() { "controls need the token" } else { "read-only" };
    say(format_args!("Serving http://{}/ ({mode})", listener.local_addr()?))?;
    tokio::select! {
        served = axum::serve(listener, router) => served?,
        () = stop => {}
    }
    Ok(gate.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_read_without_a_token() {
        let local = |listen, token: Option<&str>| {
            Options { listen: address(listen).unwrap(), token: token.map(Into::into), show_args: false }.is_local().ok()
        };
        for listen in ["80", "localhost:80", "127.0.0.2:80", "[::1]:80"] {
            assert_eq!((local(listen, None), local(listen, Some("t"))), (Some(true), Some(true)), "{listen}");
        }
        for listen in ["0.0.0.0:80", "[::]:80", "192.0.2.1:80"] {
            assert_eq!((local(listen, None), local(listen, Some("t"))), (None, Some(false)), "{listen}");
        }
    }
}
