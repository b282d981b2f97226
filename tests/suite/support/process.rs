//! Starts programs, and ends them when the test does.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tempfile::TempDir;

/// Long, because it only ever runs out when a test fails.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// A program on PATH, else the one that `scripts/setup` installed.
pub fn tool(name: &str) -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin");
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap()).chain([installed]).collect();
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is missing; run scripts/setup"))
}

/// A port that stays this process's. It is below those that the kernel gives to outgoing connections,
/// and so is the port 10,000 above it, which a Redis Cluster node takes too.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    static CLAIMS: Mutex<Vec<std::net::UdpSocket>> = Mutex::new(Vec::new());
    loop {
        let port = (11_000 + (std::process::id() * 613 + NEXT.fetch_add(1, Ordering::Relaxed)) % 10_000) as u16;
        // The UDP port of the same number tells other test processes that this one is taken.
        if let Ok(claim) = std::net::UdpSocket::bind(("127.0.0.2", port))
            && [port, port + 10_000].iter().all(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        {
            CLAIMS.lock().push(claim);
            return port;
        }
    }
}

/// Waits for something that another process does.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(POLL).await;
    }
}

pub struct Process {
    child: Child,
    command: Command,
    /// Its working directory, which holds its log.
    pub folder: TempDir,
}

impl Process {
    pub fn start(mut command: Command, folder: TempDir) -> Self {
        let log = File::create(folder.path().join("log")).unwrap();
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self { child: command.spawn().unwrap(), command, folder }
    }

    pub fn wait_for_port(&mut self, port: u16) {
        let start = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let running = self.child.try_wait().unwrap().is_none();
            assert!(running && start.elapsed() < PATIENCE, "{:?} did not start:\n{}", self.command, self.log());
            thread::sleep(POLL);
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into_owned()
    }

    /// A line reaches the log a moment after what it tells of.
    pub async fn until_logged(&self, text: &str) {
        eventually(&format!("{text:?} is logged"), async || self.log().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    pub fn resident_bytes(&self) -> u64 {
        let output = Command::new("ps").args(["-o", "rss=", "-p", &self.child.id().to_string()]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let tail: Vec<_> = log.lines().rev().take(20).collect();
            eprintln!("--- {:?}", self.command.get_program());
            tail.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
