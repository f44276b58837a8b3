//! The `penstock` command.

mod backup;
mod demo;
mod devices;
mod input;
mod output;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use penstock_cli::{error, serve, settings};

use error::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An analytical SQL database for any vendor's GPU, and for the CPU.
#[derive(Parser)]
#[command(name = "penstock", version)]
enum Command {
    /// Run SQL from an argument, a file, a pipe or the keyboard
    Sql(terminal::Arguments),
    /// Serve a database to PostgreSQL's clients
    Serve(serve::Arguments),
    /// Copy a database to a new or empty folder, checking all of it on the way
    Backup(backup::Backup),
    /// Make a database of a backup, in a new or empty folder
    Restore(backup::Restore),
    /// Check every checksum of a database
    Check(backup::Check),
    /// List each GPU adapter, its features, and whether it would be used
    Devices,
    /// Load generated TPC-H data, run a join, and show the answer and its nodes
    Demo(demo::Arguments),
}

fn main() -> ExitCode {
    // Mesa's layer for choosing a screen's GPU complains on standard error where there is no desktop.
    // SAFETY: no other thread has been started.
    unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    let ran = match Command::parse() {
        Command::Sql(arguments) => terminal::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Backup(arguments) => backup::copy(&arguments.db, &arguments.to),
        Command::Restore(arguments) => backup::copy(&arguments.from, &arguments.db),
        Command::Check(arguments) => backup::check(&arguments.db),
        Command::Devices => devices::run(),
        Command::Demo(arguments) => demo::run(arguments),
    };
    match ran {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads our output has had enough, as `head` does.
        Err(Error::Output(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("ERROR: {}", output::harmless_lines(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}
