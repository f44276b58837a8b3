//! A PostgreSQL of the benchmark's own, and the same work through psycopg on both servers.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use penstock_tests::server::{PASSWORD, Served};

use super::Options;
use crate::{Result, duckdb, run};

const FETCHER: &str = include_str!("../../fetcher.py");

/// It is stopped when this is dropped.
struct Postgres<'a> {
    programs: PathBuf,
    folder: &'a Path,
}

impl Postgres<'_> {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.folder).args(["--pgdata", "data"]).stdout(Stdio::null());
        #[cfg(unix)]
        if let Some(owner) =
            self.folder.metadata().ok().map(|it| std::os::unix::fs::MetadataExt::uid(&it))
        {
            std::os::unix::process::CommandExt::uid(&mut command, owner);
        }
        command
    }

    /// Returns its port.
    fn start(&self) -> Result<u16> {
        // It refuses to run as root, so then its folder goes to the user `nobody`.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::uid(&self.folder.metadata()?) == 0 {
            std::os::unix::fs::chown(self.folder, Some(65534), None)?;
        }
        std::fs::write(self.folder.join("password"), PASSWORD)?;
        let options =
            "--username penstock --pwfile password --auth scram-sha-256 --locale C.UTF-8 --no-sync";
        run(self.command("initdb").args(options.split(' ')))?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let options = format!("-p {port} -h 127.0.0.1 -k '' -c shared_buffers=1GB");
        run(self.command("pg_ctl").args(["start", "--wait", "--log", "log", "-o", &options]))?;
        Ok(port)
    }
}

impl Drop for Postgres<'_> {
    fn drop(&mut self) {
        run(self.command("pg_ctl").args(["stop", "--mode", "immediate"])).ok();
    }
}

fn newest_programs() -> Option<PathBuf> {
    let versions = Path::new("/usr/lib/postgresql").read_dir().ok()?.flatten();
    let newest = versions.max_by_key(|it| it.file_name().to_string_lossy().parse::<u32>().ok());
    Some(newest?.path().join("bin"))
}

pub fn compare(served: &Served, options: &Options) -> Result<()> {
    let programs = options.postgres.clone().or_else(newest_programs);
    let programs = programs.ok_or("PostgreSQL was not found; install it, or give --postgres")?;
    let install = || duckdb::install(served.folder().join("python"), &["psycopg[binary]"]);
    let python = options.python.clone().map_or_else(install, Ok)?;
    let folder = tempfile::tempdir()?;
    let postgres = Postgres { programs, folder: folder.path() };
    let theirs = format!("port={} dbname=postgres", postgres.start()?);
    let counts = [options.rows, options.runs.into()].map(|count| count.to_string());
    run(served.tool(python).args(["-c", FETCHER, &theirs]).args(counts))
}
