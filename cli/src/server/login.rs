//! From a new socket to a client that has proved its password.
//!
//! pgwire holds every message before that to 10,000 bytes.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{SinkExt, StreamExt};
use penstock::{Database, Login, ServerSettings};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth};
use pgwire::api::auth::sasl::{SCRAM_SHA_256_METHOD, SCRAM_SHA_256_PLUS_METHOD};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::PgWireError;
use pgwire::messages::startup::{
    Authentication, NegotiateProtocolVersion, PasswordMessageFamily, Startup,
};
use pgwire::messages::{PgWireBackendMessage as Back, PgWireFrontendMessage as Front};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use ring::hmac;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Framed;

use super::failure::{Failure, Result, code};
use super::{Alive, SUPERUSER, Shared, session, tls};
use crate::error::Error;

/// A client whose machine has gone is noticed after about two minutes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

type Socket = Framed<MaybeTls, PgWireMessageServerCodec<()>>;

/// What clients must pass.
pub struct Gate {
    tls: Option<TlsAcceptor>,
    needs_tls: bool,
    scram: ScramServerAuth,
    /// Makes the salts of users who do not exist, which must be as steady as real ones.
    decoy: OnceLock<hmac::Key>,
    login_timeout: Duration,
}

/// A client that has proved its password.
pub struct Proved {
    pub login: Login,
    pub stream: MaybeTls,
    /// What it has already sent after its proof.
    pub unread: bytes::BytesMut,
    /// The length of the secret of its cancel requests.
    pub secret_bytes: usize,
}

impl Gate {
    pub fn new(settings: &ServerSettings, address: SocketAddr) -> crate::error::Result<Gate> {
        let (mut scram, needs_tls) =
            (ScramServerAuth::new(), !address.ip().to_canonical().is_loopback());
        let tls = match (&settings.tls_certificate, &settings.tls_key) {
            (Some(certificate), Some(key)) => Some(tls::acceptor(certificate, key, &mut scram)?),
            (None, None) if needs_tls => return Err(Error::TlsNeeded { address }),
            (None, None) => None,
            _ => return Err(Error::TlsHalfGiven),
        };
        Ok(Gate {
            tls,
            needs_tls,
            scram,
            decoy: OnceLock::new(),
            login_timeout: settings.login_timeout,
        })
    }

    /// For an unknown user, one that no password fits.
    fn secret(&self, user: &str, database: &Database) -> ScramSecret {
        let key = self.decoy.get_or_init(|| {
            let lasting = database.password_verifier(SUPERUSER).map(String::into_bytes);
            hmac::Key::new(hmac::HMAC_SHA256, &lasting.unwrap_or_else(|| random(32)))
        });
        let salt = hmac::sign(key, user.as_bytes()).as_ref()[..16].to_vec();
        let (iterations, stored_key, server_key) = (SCRAM_ITERATIONS, random(32), random(32));
        let decoy = ScramSecret::Verifier { salt, iterations, stored_key, server_key };
        database.password_verifier(user).as_deref().and_then(read_verifier).unwrap_or(decoy)
    }
}

pub fn random(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let filled = ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes);
    filled.map(|()| bytes).expect("the system gives random numbers")
}

/// `SCRAM-SHA-256$iterations:salt$stored key:server key`
fn read_verifier(text: &str) -> Option<ScramSecret> {
    let mut parts = text.strip_prefix("SCRAM-SHA-256$")?.split(['$', ':']);
    let iterations = parts.next()?.parse().ok()?;
    let mut next = || BASE64_STANDARD.decode(parts.next()?).ok();
    Some(ScramSecret::Verifier {
        iterations,
        salt: next()?,
        stored_key: next()?,
        server_key: next()?,
    })
}

pub(super) async fn welcome(
    stream: TcpStream,
    peer: SocketAddr,
    shared: Arc<Shared>,
    alive: Alive,
) {
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE).ok();
    let deadline = Instant::now() + shared.gate.login_timeout;
    let negotiated = timeout_at(deadline, negotiate_tls(stream, shared.gate.tls.clone())).await;
    let Ok(Ok(Some(mut socket))) = negotiated else { return };
    let greeting = async {
        let failure = match greet(&mut socket, peer, &shared).await {
            Ok(proved) => return proved,
            Err(failure) => failure,
        };
        socket.send(Back::ErrorResponse(failure.response())).await.ok();
        socket.close().await.ok();
        None
    };
    if let Ok(Some((login, secret_bytes))) = timeout_at(deadline, greeting).await {
        let parts = socket.into_parts();
        let proved = Proved { login, stream: parts.io, unread: parts.read_buf, secret_bytes };
        session::start(proved, shared, alive);
    }
}

/// `None` for a cancel request.
async fn greet(
    socket: &mut Socket,
    peer: SocketAddr,
    shared: &Arc<Shared>,
) -> Result<Option<(Login, usize)>> {
    let startup = match socket.next().await.ok_or_else(Failure::gone)?? {
        Front::Startup(startup) => startup,
        Front::CancelRequest(request) => {
            shared.clients.cancel(&(request.pid, request.secret_key.to_bytes()));
            return Ok(None);
        }
        _ => return Err(Failure::malformed("a startup message was expected")),
    };
    // Version 3.2 differs from 3.0 only by its longer secret, and there never was a 3.1.
    let (version, secret_bytes) = match startup.protocol_number_minor {
        0 | 1 => (Startup::PROTOCOL_VERSION_3_0, 4),
        _ => (Startup::PROTOCOL_VERSION_3_2, 32),
    };
    let (extensions, parameters): (Vec<_>, Vec<_>) =
        startup.parameters.into_iter().partition(|(name, _)| name.starts_with("_pq_."));
    if version as u16 != startup.protocol_number_minor || !extensions.is_empty() {
        let unknown = extensions.into_iter().map(|(name, _)| name).collect();
        let offer = NegotiateProtocolVersion::new(version, unknown);
        socket.feed(Back::NegotiateProtocolVersion(offer)).await?;
    }
    let login = login_of(parameters, peer)?;
    if shared.is_draining.load(Relaxed) {
        return Err(Failure::fatal(code::CANNOT_CONNECT_NOW, "the server is shutting down"));
    }
    match prove(socket, &login.user, shared).await {
        Ok(()) => Ok(Some((login, secret_bytes))),
        // psql hangs up to ask for a password.
        Err(failure) if failure.code == code::CONNECTION_FAILURE => Err(failure),
        Err(failure) => {
            let (shared, reason) = (shared.clone(), failure.message.clone());
            let record = move || shared.database.refuse_login(&login, &reason);
            tokio::task::spawn_blocking(record).await.ok();
            Err(failure)
        }
    }
}

fn login_of(parameters: Vec<(String, String)>, peer: SocketAddr) -> Result<Login> {
    let (mut user, mut database, mut settings) = (String::new(), None, Vec::new());
    for (name, value) in parameters {
        match name.as_str() {
            "user" => user = value,
            "database" => database = Some(value).filter(|name| !name.is_empty()),
            // As in PostgreSQL, a setting that is given by itself wins.
            "options" => drop(settings.splice(..0, options(&value)?)),
            "replication" if ["false", "off", "no", "0"].contains(&value.as_str()) => {}
            "replication" => {
                let message = "replication is not supported";
                return Err(Failure::fatal(code::FEATURE_NOT_SUPPORTED, message));
            }
            _ => settings.push((name, value)),
        }
    }
    if user.is_empty() {
        return Err(Failure::fatal(code::INVALID_AUTHORIZATION_SPECIFICATION, "no user was named"));
    }
    Ok(Login { user, address: peer.ip().to_canonical(), database, settings })
}

/// `-c name=value --name=value`, in which a backslash protects the next character.
fn options(text: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut word, mut chars) = (Vec::new(), String::new(), text.chars());
    while let Some(next) = chars.next() {
        match next {
            '\\' => word.extend(chars.next()),
            _ if next.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(next),
        }
    }
    let assignment = |word: &String| {
        let bare = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let (name, value) = bare.split_once('=').ok_or_else(|| {
            let message = "each of the connection's options must be written as -c NAME=VALUE";
            Failure::fatal(code::FEATURE_NOT_SUPPORTED, message)
        })?;
        Ok((name.replace('-', "_"), value.to_owned()))
    };
    words.push(word);
    words.iter().filter(|word| !matches!(word.as_str(), "" | "-c")).map(assignment).collect()
}

async fn prove(socket: &mut Socket, user: &str, shared: &Shared) -> Result<()> {
    let gate = &shared.gate;
    if gate.needs_tls && !socket.is_secure() {
        let message =
            "this server takes only connections with TLS; set sslmode=require or stricter";
        return Err(Failure::fatal(code::INVALID_AUTHORIZATION_SPECIFICATION, message));
    }
    socket.set_state(PgWireConnectionState::AuthenticationInProgress);
    let mut scram = gate.scram.clone();
    scram.set_channel_binding_supported(socket.is_secure());
    let bound = scram.supports_channel_binding().then_some(SCRAM_SHA_256_PLUS_METHOD);
    let methods: Vec<String> =
        bound.into_iter().chain([SCRAM_SHA_256_METHOD]).map(str::to_owned).collect();
    let first = ask(socket, Authentication::SASL(methods.clone())).await?;
    let first = first.into_sasl_initial_response()?;
    let data = first.data.unwrap_or_default();
    let is_bound = first.auth_method == SCRAM_SHA_256_PLUS_METHOD;
    if !methods.contains(&first.auth_method) || is_bound != data.starts_with(b"p=") {
        return Err(Failure::malformed("the SASL mechanism is not one that was offered"));
    }
    let secret = gate.secret(user, &shared.database);
    let (challenge, waiting) = scram.on_client_first_message_with_secret(&data, secret)?;
    let last = ask(socket, Authentication::SASLContinue(challenge.into())).await?;
    let signature = match waiting.on_client_final_message(&last.into_sasl_response()?.data) {
        Err(PgWireError::InvalidPassword(_)) => {
            let message = format!("password authentication failed for user \"{user}\"");
            return Err(Failure::fatal(code::INVALID_PASSWORD, message));
        }
        other => other?,
    };
    socket.feed(Back::Authentication(Authentication::SASLFinal(signature.into()))).await?;
    Ok(socket.send(Back::Authentication(Authentication::Ok)).await?)
}

async fn ask(socket: &mut Socket, request: Authentication) -> Result<PasswordMessageFamily> {
    socket.send(Back::Authentication(request)).await?;
    match socket.next().await {
        Some(Ok(Front::PasswordMessageFamily(answer))) => Ok(answer),
        None | Some(Ok(Front::Terminate(_)) | Err(PgWireError::IoError(_))) => Err(Failure::gone()),
        Some(Err(error)) => Err(error.into()),
        Some(Ok(_)) => Err(Failure::malformed("a password's proof was expected")),
    }
}
