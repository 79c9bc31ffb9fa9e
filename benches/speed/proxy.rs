//! Loopback proxies in front of a state Redis: one adds latency, and one times script calls.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use jobgate::testing::TestRedis;

use crate::stage::processor_seconds_in;

/// Gives each client a thread and a connection to `server`. Returns the proxy's URL.
fn listen(
    server: &TestRedis,
    serve: impl Fn(&TcpStream, &TcpStream) -> io::Result<()> + Clone + Send + 'static,
) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port());
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
            let serve = serve.clone();
            thread::spawn(move || serve(&client, &server));
        }
    });
    url
}

/// The URL of a proxy that holds everything for this long, in each direction.
pub fn delayed(server: &TestRedis, delay: Duration) -> String {
    listen(server, move |client, server| {
        thread::scope(|threads| {
            threads.spawn(|| carry(client, server, delay));
            carry(server, client, delay);
        });
        Ok(())
    })
}

/// Reading goes on while earlier bytes wait, so the delay adds latency and takes no bandwidth.
fn carry(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) {
    let (send, in_transit) = mpsc::channel();
    thread::scope(|threads| {
        threads.spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(bytes @ 1..) = from.read(&mut buffer) {
                send.send((Instant::now() + delay, buffer[..bytes].to_vec())).unwrap();
            }
        });
        for (due, bytes) in in_transit {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// A proxy that times each script call in Redis's processor time.
///
/// `SLOWLOG` has only wall time, which includes any time for which Redis was off the processor. So
/// this puts each call in a transaction, between two readings of `INFO cpu`.
pub struct Meter {
    pub url: String,
    millis: Arc<Mutex<Vec<f64>>>,
}

impl Meter {
    pub fn before(server: &TestRedis) -> Self {
        let millis = Arc::new(Mutex::new(Vec::new()));
        let record = millis.clone();
        let url = listen(server, move |mut client, mut server| {
            let (mut commands, mut replies) = (BufReader::new(client), BufReader::new(server));
            loop {
                let command = read_value(&mut commands)?;
                let name = command.split(|byte| *byte == b'\n').nth(2).unwrap_or_default();
                if name.starts_with(b"EVAL") {
                    server.write_all(&[b"MULTI\r\nINFO cpu\r\n", &command[..], b"INFO cpu\r\nEXEC\r\n"].concat())?;
                    let (reply, seconds) = read_timed_reply(&mut replies)?;
                    record.lock().unwrap().push(seconds * 1000.0);
                    client.write_all(&reply)?;
                } else {
                    server.write_all(&command)?;
                    client.write_all(&read_value(&mut replies)?)?;
                }
            }
        });
        Self { url, millis }
    }

    /// The milliseconds of each call since this was last asked.
    pub fn take(&self) -> Vec<f64> {
        std::mem::take(&mut self.millis.lock().unwrap())
    }
}

/// Reads the answers to a timed call's transaction. Returns the script's reply, and its seconds.
fn read_timed_reply(replies: &mut impl BufRead) -> io::Result<(Vec<u8>, f64)> {
    for expected in ["+OK\r\n", "+QUEUED\r\n", "+QUEUED\r\n", "+QUEUED\r\n", "*3\r\n"] {
        assert_eq!(read_line(replies)?, expected);
    }
    let (before, reply, after) = (read_value(replies)?, read_value(replies)?, read_value(replies)?);
    let [before, after] = [before, after].map(|info| processor_seconds_in(&String::from_utf8_lossy(&info)));
    Ok((reply, after - before))
}

fn read_line(from: &mut impl BufRead) -> io::Result<String> {
    from.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into())).map(|line| line + "\r\n")
}

/// The bytes of one command or reply, in RESP2.
fn read_value(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut bytes, mut values_left) = (Vec::new(), 1);
    while values_left > 0 {
        let line = read_line(from)?;
        bytes.extend(line.as_bytes());
        values_left -= 1;
        match (&line[..1], line[1..].trim_end().parse::<u64>()) {
            ("*", Ok(items)) => values_left += items,
            ("$", Ok(length)) => drop(from.by_ref().take(length + 2).read_to_end(&mut bytes)?),
            _ => {}
        }
    }
    Ok(bytes)
}
