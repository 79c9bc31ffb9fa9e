//! A throwaway `redis-server`.

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use tempfile::TempDir;

/// A `redis-server` on a free loopback port, with a temporary folder, killed when this is dropped.
///
/// The environment variable `JOBGATE_REDIS_SERVER` names another program to run, such as `valkey-server`.
#[derive(Debug)]
pub struct TestRedis {
    process: Option<Child>,
    port: u16,
    options: Vec<String>,
    folder: TempDir,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|probe| probe.local_addr()).expect("loopback has a free port").port()
}

impl TestRedis {
    /// Starts one that keeps nothing on disk, and waits until it answers.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts one with further command-line options, such as `["--appendonly", "yes"]`. An option
    /// that is `FREE_PORT` is replaced with one.
    pub fn start_with(options: &[&str]) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder can be made");
        let mut server = Self { process: None, port: 0, options: Vec::new(), folder };
        // Another process may take a port between our probe and the server's start.
        for _ in 0..10 {
            server.port = free_port();
            let filled =
                |option: &&str| if *option == "FREE_PORT" { free_port().to_string() } else { option.to_string() };
            server.options = options.iter().map(filled).collect();
            if server.launch() {
                return server;
            }
        }
        panic!("redis-server does not start:\n{}", server.log());
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn launch(&mut self) -> bool {
        let program = std::env::var("JOBGATE_REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let log = std::fs::File::create(self.folder.path().join("log")).expect("the log can be written");
        // A Sentinel needs a file to keep its state in.
        let config = self.folder.path().join("redis.conf");
        std::fs::OpenOptions::new().create(true).append(true).open(&config).expect("the configuration can be written");
        let spawned = Command::new(&program)
            .arg(config)
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", "", "--dir"])
            .arg(self.folder.path())
            .args(&self.options)
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("the log can be shared"))
            .stdout(log)
            .spawn();
        self.process =
            Some(spawned.unwrap_or_else(|error| panic!("cannot run {program}: {error}; install Redis 7.0 or later")));
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(60)
            && matches!(self.process.as_mut().map(Child::try_wait), Some(Ok(None)))
        {
            let log = self.log();
            if log.contains("Ready to accept connections") || log.contains("Sentinel ID is") {
                return true;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.kill();
        false
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its process id, unless it has been killed.
    pub fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Kills it, with no chance to save.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Kills it if it runs, starts it again with the same port and folder, and waits until it answers.
    pub fn restart(&mut self) {
        self.kill();
        // For a moment, some outgoing connection may be using the port.
        let began = Instant::now();
        while !self.launch() {
            assert!(began.elapsed() < Duration::from_secs(90), "redis-server does not start again:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for TestRedis {
    fn drop(&mut self) {
        self.kill();
    }
}
