//! Passwords, TLS and the limits on clients.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use penstock_tests::server::{Client, PASSWORD, Served, wait_for};
use pgwire::messages::PgWireBackendMessage as Back;
use pgwire::messages::startup::Startup;

use crate::{PENSTOCK, certificate, output, serve};

const ANA: &str = "CREATE ROLE ana LOGIN PASSWORD 'pw'; GRANT CONNECT ON DATABASE master TO ana";

#[test]
fn an_unknown_user_cannot_be_told_from_a_wrong_password() {
    let served = serve(&[]);
    served.client().query(ANA);
    let refusal = |user| Client::connect(served.port, user, "wrong").err().unwrap();
    let (known, unknown) = (refusal("ana"), refusal("bob"));
    assert_eq!((&*known.code, known.message.replace("ana", "bob")), ("28P01", unknown.message));
    assert_eq!(unknown.code, "28P01");
    let salt_and_rounds = |user| {
        let mut client = Client::open(served.port);
        client.start(&[("user", user)]);
        let challenge =
            String::from_utf8(client.challenge("n,,n=,r=nonce".into()).unwrap()).unwrap();
        challenge.split_once(",s=").unwrap().1.to_owned()
    };
    assert_eq!(salt_and_rounds("bob"), salt_and_rounds("bob"));
    assert_ne!(salt_and_rounds("bob"), salt_and_rounds("eve"));
    assert_eq!(salt_and_rounds("bob").len(), salt_and_rounds("ana").len());
}

#[test]
fn nothing_runs_before_the_password_is_proved() {
    let served = serve(&[]);
    let mut early = Client::open(served.port);
    early.start(&[("user", "penstock")]);
    assert_eq!(
        early.transcript_of("CREATE TABLE t (n INT)"),
        "Authentication; FATAL 08P01; closed"
    );
    let mut long = Client::open(served.port);
    long.start(&[("user", "penstock")]);
    assert_eq!(long.send_bytes(b"Q\0\x10\0\0").transcript(), "Authentication; FATAL 08P01; closed");
    for bytes in
        [&b"\0\x10\0\0\0\x03\0\0"[..], b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\x09\0\x02\0\0\0"]
    {
        assert_eq!(Client::open(served.port).send_bytes(bytes).transcript(), "FATAL 08P01; closed");
    }
    assert_eq!(served.client().try_query("SELECT * FROM t").unwrap_err().code, "42P01");
}

#[test]
fn the_first_password_is_made_and_shown_once() {
    let folder = tempfile::tempdir().unwrap();
    let mut passwords = Vec::new();
    for _ in 0..2 {
        let mut command = Served::command(Path::new(PENSTOCK), folder.path(), &[]);
        if !passwords.is_empty() {
            command.env("PENSTOCK_PASSWORD", "too late");
        }
        let (mut process, port) = Served::spawn(command.stderr(Stdio::piped()));
        let mut said = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
        if passwords.is_empty() {
            passwords.push(said.next().unwrap().rsplit(' ').next().unwrap().to_owned());
        }
        let logins =
            [&passwords[0], "too late"].map(|own| Client::connect(port, "penstock", own).is_ok());
        process.kill().and_then(|()| process.wait()).unwrap();
        assert_eq!((logins, said.count()), ([true, false], 0));
    }
}

#[test]
fn startup_parameters_are_settings() {
    let served = serve(&[]);
    let log_in = |parameters: &[(&str, &str)]| {
        let mut client = Client::open(served.port);
        client.start(&[&[("user", "penstock")], parameters].concat());
        client.log_in(PASSWORD).map(|()| client)
    };
    let mut client = log_in(&[("options", r"-c chunkRows=7 --application-name=a\ b")]).unwrap();
    assert_eq!(client.query("SHOW chunkRows; SHOW application_name"), [["7"], ["a b"]]);
    assert_eq!(log_in(&[("database", "missing")]).err().unwrap().code, "3D000");
    assert_eq!(log_in(&[("replication", "database")]).err().unwrap().code, "0A000");

    let (mut newer, mut startup) = (Client::open(served.port), Startup::new());
    startup.protocol_number_minor = 9;
    startup.parameters.extend([("user".into(), "penstock".into()), ("_pq_.x".into(), "1".into())]);
    let Some(Back::NegotiateProtocolVersion(offer)) = newer.send(startup).receive() else {
        panic!()
    };
    assert_eq!(
        (offer.newest_minor_protocol, offer.unsupported_options),
        (3 << 16 | 2, vec!["_pq_.x".into()])
    );
    newer.log_in(PASSWORD).unwrap();
    assert_eq!(newer.key.secret.to_bytes().len(), 32);
}

#[test]
fn a_full_server_has_room_for_a_superuser() {
    let served = serve(&["--set", "maxConnections=2"]);
    let mut first = served.client();
    first.query(ANA);
    let ana = || Client::connect(served.port, "ana", "pw");
    let second = ana().unwrap();
    assert_eq!(ana().err().unwrap().code, "53300");
    let reserved = [(); 3].map(|()| served.client());
    assert_eq!(Client::connect(served.port, "penstock", PASSWORD).err().unwrap().code, "53300");
    drop((second, reserved));
    wait_for("a free place", || ana().ok());
}

#[test]
fn clients_that_do_not_log_in_are_dropped() {
    let hasty = serve(&["--set", "loginTimeoutSec=0.2"]);
    let (mut silent, mut halfway) = (Client::open(hasty.port), Client::open(hasty.port));
    halfway.start(&[("user", "penstock")]);
    assert_eq!(silent.transcript(), "closed");
    assert!(halfway.transcript().ends_with("closed"));

    let patient = serve(&["--set", "loginTimeoutSec=3600"]);
    let mut idle: Vec<_> = (0..257).map(|_| Client::open(patient.port)).collect();
    assert_eq!(patient.client().value("SELECT 1"), "1");
    assert_eq!(idle[0].transcript(), "closed");
}

#[test]
fn an_address_beyond_loopback_needs_tls() {
    let folder = tempfile::tempdir().unwrap();
    let (certificate, key) = certificate(folder.path());
    let [with_certificate, with_key, wrong_key] =
        [("Cert", &certificate), ("Key", &key), ("Key", &certificate)]
            .map(|(name, path)| format!("--set=ssl{name}File={}", path.display()));
    let refusals: [(&[&str], &str); 3] = [
        (&[], "needs TLS"),
        (&[&with_certificate], "sslKeyFile"),
        (&[&with_certificate, &wrong_key], "server.crt"),
    ];
    for (args, words) in refusals {
        let args = [&["--listen", "0.0.0.0:0"], args].concat();
        let ran = Served::command(Path::new(PENSTOCK), folder.path(), &args).output().unwrap();
        assert!(
            !ran.status.success() && String::from_utf8_lossy(&ran.stderr).contains(words),
            "{ran:?}"
        );
    }

    let served = serve(&["--listen", "0.0.0.0:0", &with_certificate, &with_key]);
    assert_eq!(Client::connect(served.port, "penstock", PASSWORD).err().unwrap().code, "28000");
    let mut psql = served.tool("psql");
    psql.envs([("PGSSLMODE", "verify-full"), ("PGCHANNELBINDING", "require")])
        .env("PGSSLROOTCERT", &certificate);
    let rows = output(psql.args(["-XAtc", "SELECT * FROM generate_series(1, 100000)"]));
    assert!(rows.lines().eq((1..=100_000).map(|row| row.to_string())));
}
