//! `penstock serve`, as its clients see it.

mod clients;
mod copy;
mod driver;
mod login;
mod operator;
mod page;
mod protocol;
mod stops;
#[cfg(unix)]
mod terminal;

use std::path::{Path, PathBuf};
use std::process::Command;

use penstock_tests::server::Served;

const PENSTOCK: &str = env!("CARGO_BIN_EXE_penstock");

/// A new server on the CPU, unless `args` name a device.
fn serve(args: &[&str]) -> Served {
    let device: &[&str] = if args.contains(&"--device") { &[] } else { &["--device", "cpu"] };
    Served::start(PENSTOCK, &[device, args].concat())
}

/// What a program prints, which must succeed.
fn output(command: &mut Command) -> String {
    let ran = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let [out, err] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(ran.status.success(), "{:?} failed:\n{out}\n{err}", command.get_program());
    out.into_owned()
}

/// Makes a self-signed certificate for 127.0.0.1 and localhost, and its key.
fn certificate(folder: &Path) -> (PathBuf, PathBuf) {
    let (certificate, key) = (folder.join("server.crt"), folder.join("server.key"));
    let request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost \
        -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE";
    let mut openssl = Command::new("openssl");
    output(
        openssl
            .args(request.split_whitespace())
            .arg("-out")
            .arg(&certificate)
            .arg("-keyout")
            .arg(&key),
    );
    (certificate, key)
}
