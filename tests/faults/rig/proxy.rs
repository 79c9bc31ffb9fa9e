//! A loopback proxy in front of one server, which cuts connections and loses what they carry.

use std::sync::{
    Arc,
    atomic::{AtomicU16, AtomicU64, Ordering},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Pass,
    /// Connections are closed as they come.
    Refuse,
    /// Nothing reaches the server.
    LoseRequests,
    /// The server does as it is asked, and nobody hears.
    LoseReplies,
    /// As `LoseReplies`, but only on a connection that has carried these bytes to the server.
    LoseRepliesAfter(&'static str),
}

#[derive(Default)]
struct Shared {
    target: AtomicU16,
    losses: AtomicU64,
    carried: AtomicU64,
    /// The nanoseconds that each byte takes.
    slowness: AtomicU64,
}

/// Stops when it is dropped.
pub struct Proxy {
    port: u16,
    /// The mode, and how often the connections have been cut.
    state: watch::Sender<(Mode, u64)>,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let proxy = Self::unaimed();
        proxy.aim(port);
        proxy
    }

    /// For a server that must know the proxy's port before it starts.
    pub fn unaimed() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (state, watched) = watch::channel((Mode::Pass, 0));
        let proxy = Self { port: listener.local_addr().unwrap().port(), state, shared: Arc::default() };
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { serve(TcpListener::from_std(listener).unwrap(), watched, shared).await });
        });
        proxy
    }

    pub fn aim(&self, port: u16) {
        self.shared.target.store(port, Ordering::SeqCst);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Changes what happens on open connections, and on new ones.
    pub fn set(&self, mode: Mode) {
        self.state.send_modify(|state| state.0 = mode);
    }

    /// Closes every connection, and goes on in this mode.
    pub fn cut(&self, mode: Mode) {
        self.state.send_modify(|state| *state = (mode, state.1 + 1));
    }

    /// Carries no more than this on each connection, in each direction.
    pub fn throttle(&self, bytes_a_second: u64) {
        self.shared.slowness.store(1_000_000_000 / bytes_a_second, Ordering::SeqCst);
    }

    /// How many bytes it has passed on.
    pub fn carried(&self) -> u64 {
        self.shared.carried.load(Ordering::SeqCst)
    }

    /// How many reads it has thrown away.
    pub fn losses(&self) -> u64 {
        self.shared.losses.load(Ordering::SeqCst)
    }
}

async fn serve(listener: TcpListener, mut state: watch::Receiver<(Mode, u64)>, shared: Arc<Shared>) {
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => drop(tokio::spawn(relay(client, state.clone(), shared.clone()))),
            changed = state.changed() => if changed.is_err() { return },
        }
    }
}

async fn relay(mut client: TcpStream, state: watch::Receiver<(Mode, u64)>, shared: Arc<Shared>) -> std::io::Result<()> {
    let ((mode, cuts), target) = (*state.borrow(), shared.target.load(Ordering::SeqCst));
    if mode == Mode::Refuse || target == 0 {
        return Ok(());
    }
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (marked, mut watched) = (std::sync::atomic::AtomicBool::new(false), state.clone());
    let loses_request = |bytes: &[u8]| {
        let (mode, cuts_now) = *state.borrow();
        if let Mode::LoseRepliesAfter(mark) = mode {
            marked.fetch_or(bytes.windows(mark.len()).any(|window| window == mark.as_bytes()), Ordering::SeqCst);
        }
        mode == Mode::LoseRequests || cuts_now != cuts
    };
    let loses_reply = |_: &[u8]| state.borrow().0 == Mode::LoseReplies || marked.load(Ordering::SeqCst);
    tokio::select! {
        ended = copy(from_client, to_server, loses_request, &shared) => ended,
        ended = copy(from_server, to_client, loses_reply, &shared) => ended,
        _ = watched.wait_for(|state| state.1 != cuts) => Ok(()),
    }
}

/// As with TCP, nothing that follows a lost byte arrives.
async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    loses: impl Fn(&[u8]) -> bool,
    shared: &Shared,
) -> std::io::Result<()> {
    let (mut buffer, mut broken) = (vec![0; 64 << 10], false);
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        broken |= loses(&buffer[..length]);
        if broken {
            shared.losses.fetch_add(1, Ordering::SeqCst);
        } else {
            let nanos = length as u64 * shared.slowness.load(Ordering::SeqCst);
            if nanos > 0 {
                tokio::time::sleep(std::time::Duration::from_nanos(nanos)).await;
            }
            to.write_all(&buffer[..length]).await?;
            shared.carried.fetch_add(length as u64, Ordering::SeqCst);
        }
    }
}
