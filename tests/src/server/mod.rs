//! A `penstock serve` process, a client that shows each message, and the trials that both the tests
//! and the benchmark put a server through.

mod client;
pub mod soak;
pub mod stops;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use client::{CancelKey, Client, Refusal};

pub const PASSWORD: &str = "test password";
/// Far longer than anything should take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A server with a temporary database, which is killed when this is dropped.
pub struct Served {
    pub port: u16,
    process: Child,
    folder: TempDir,
}

impl Served {
    /// `program` is `penstock`. It listens on a free port of 127.0.0.1, unless `args` say otherwise.
    pub fn start(program: impl AsRef<Path>, args: &[&str]) -> Served {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Served::command(program.as_ref(), folder.path(), args);
        let (process, port) = Served::spawn(command.env("PENSTOCK_PASSWORD", PASSWORD));
        Served { port, process, folder }
    }

    /// The command that serves the database `db` within `folder`.
    pub fn command(program: &Path, folder: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(["serve", "--db"]).arg(folder.join("db")).args(args);
        if !args.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.env_remove("PENSTOCK_PASSWORD").stdin(Stdio::null());
        command
    }

    /// Returns once it listens, with its port.
    pub fn spawn(command: &mut Command) -> (Child, u16) {
        let (mut process, mut line) =
            (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let port = line.trim().rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        (process, port.unwrap_or_else(|| panic!("the server did not start, and said {line:?}")))
    }

    /// For a test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn database(&self) -> PathBuf {
        self.folder().join("db")
    }

    /// A connection of the superuser.
    pub fn client(&self) -> Client {
        Client::connect(self.port, "penstock", PASSWORD).unwrap()
    }

    /// A program that finds this server, as its superuser, in libpq's variables.
    pub fn tool(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "penstock"), ("PGDATABASE", "master")]);
        command.envs([("PGPASSWORD", PASSWORD), ("PENSTOCK_PASSWORD", PASSWORD)]);
        command.env("PGPORT", self.port.to_string());
        command
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// `name` is such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the server to end", || self.process.try_wait().unwrap())
    }

    pub fn spool_files(&self) -> usize {
        self.database().join("temp").read_dir().map_or(0, Iterator::count)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// Asks until there is an answer.
pub fn wait_for<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(
            (started.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}
