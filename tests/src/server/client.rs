//! A blocking client that hides nothing of the protocol.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::ScramClientAuth;
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::data::DataRow;
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::{
    Authentication, SASLInitialResponse, SASLResponse, SecretKey, Startup,
};
use pgwire::messages::{DecodeContext, Message, PgWireBackendMessage as Back};

use super::PATIENCE;

pub struct Client {
    pub key: CancelKey,
    socket: TcpStream,
    unread: BytesMut,
}

#[derive(Clone)]
pub struct CancelKey {
    /// The connection's id.
    pub id: i32,
    pub secret: SecretKey,
    port: u16,
}

/// An ErrorResponse.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

fn field(fields: &[(u8, String)], kind: u8) -> Option<String> {
    fields.iter().find(|(own, _)| *own == kind).map(|(_, text)| text.clone())
}

impl Refusal {
    fn of(fields: &[(u8, String)]) -> Refusal {
        Refusal { code: field(fields, b'C').unwrap(), message: field(fields, b'M').unwrap() }
    }
}

impl CancelKey {
    /// Returns once the server has acted on it.
    pub fn cancel(&self) {
        let mut own = Client::open(self.port);
        own.send(CancelRequest::new(self.id, self.secret.clone()));
        assert!(own.receive().is_none());
    }
}

impl Client {
    /// A socket on which nothing has been said.
    pub fn open(port: u16) -> Client {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket
            .set_read_timeout(Some(PATIENCE))
            .and(socket.set_write_timeout(Some(PATIENCE)))
            .unwrap();
        let key = CancelKey { id: 0, secret: SecretKey::default(), port };
        Client { key, socket, unread: BytesMut::new() }
    }

    pub fn connect(port: u16, user: &str, password: &str) -> Result<Client, Refusal> {
        let mut client = Client::open(port);
        client.start(&[("user", user), ("database", "master")]);
        client.log_in(password).map(|()| client)
    }

    pub fn start(&mut self, parameters: &[(&str, &str)]) {
        let mut startup = Startup::new();
        startup
            .parameters
            .extend(parameters.iter().map(|&(name, value)| (name.into(), value.into())));
        self.send(startup);
    }

    /// Answers the server's first question with a nonce, and returns its challenge.
    pub fn challenge(&mut self, first: String) -> Result<Vec<u8>, Refusal> {
        assert!(matches!(self.expect()?, Back::Authentication(Authentication::SASL(_))));
        self.send(SASLInitialResponse::new(SCRAM_SHA_256_METHOD.into(), Some(first.into())));
        match self.expect()? {
            Back::Authentication(Authentication::SASLContinue(challenge)) => Ok(challenge.into()),
            other => panic!("a challenge was expected, not {other:?}"),
        }
    }

    pub fn log_in(&mut self, password: &str) -> Result<(), Refusal> {
        let (first, scram) =
            ScramClientAuth::new(String::new(), password.into()).build_client_first().unwrap();
        let (proof, scram) = scram.build_client_final(&self.challenge(first)?).unwrap();
        self.send(SASLResponse::new(proof.into()));
        loop {
            match self.expect()? {
                Back::Authentication(Authentication::SASLFinal(signature)) => {
                    scram.verify_server_final(&signature).unwrap()
                }
                Back::BackendKeyData(key) => {
                    (self.key.id, self.key.secret) = (key.pid, key.secret_key)
                }
                Back::ReadyForQuery(_) => return Ok(()),
                _ => {}
            }
        }
    }

    pub fn send(&mut self, message: impl Message) -> &mut Client {
        let mut bytes = BytesMut::new();
        message.encode(&mut bytes).unwrap();
        self.send_bytes(&bytes)
    }

    /// If the server has hung up, the next message shows why.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> &mut Client {
        self.socket.write_all(bytes).ok();
        self
    }

    pub fn send_query(&mut self, sql: &str) -> &mut Client {
        self.send(Query::new(sql.to_owned()))
    }

    /// `None` once the server has hung up.
    pub fn receive(&mut self) -> Option<Back> {
        loop {
            if let Some(message) =
                Back::decode(&mut self.unread, &DecodeContext::default()).unwrap()
            {
                return Some(message);
            }
            let mut bytes = [0; 16 << 10];
            match self.socket.read(&mut bytes) {
                Err(error) if error.kind() != std::io::ErrorKind::ConnectionReset => {
                    panic!("the server does not answer: {error}")
                }
                Ok(0) | Err(_) => return None,
                Ok(read) => self.unread.extend_from_slice(&bytes[..read]),
            }
        }
    }

    /// Whether anything comes within that time.
    pub fn is_answered_within(&mut self, time: Duration) -> bool {
        self.socket.set_read_timeout(Some(time)).unwrap();
        let is_answered = !self.unread.is_empty() || self.socket.peek(&mut [0]).is_ok();
        self.socket.set_read_timeout(Some(PATIENCE)).map(|()| is_answered).unwrap()
    }

    fn expect(&mut self) -> Result<Back, Refusal> {
        match self.receive().expect("the server stays connected") {
            Back::ErrorResponse(error) => Err(Refusal::of(&error.fields)),
            other => Ok(other),
        }
    }

    /// The rows that come before the next ReadyForQuery, with `NULL` for a NULL.
    pub fn answer(&mut self) -> Result<Vec<Vec<String>>, Refusal> {
        let (mut rows, mut refusal) = (Vec::new(), None);
        loop {
            match self.receive() {
                Some(Back::DataRow(row)) => rows.push(values(row)),
                Some(Back::ErrorResponse(error)) => refusal = Some(Refusal::of(&error.fields)),
                Some(Back::ReadyForQuery(_)) => return refusal.map_or(Ok(rows), Err),
                None => return Err(refusal.expect("the server says why it hangs up")),
                _ => {}
            }
        }
    }

    pub fn try_query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Refusal> {
        self.send_query(sql).answer()
    }

    /// The rows of statements that must succeed.
    pub fn query(&mut self, sql: &str) -> Vec<Vec<String>> {
        self.try_query(sql).unwrap_or_else(|refusal| panic!("{refusal:?}, in:\n{sql}"))
    }

    pub fn value(&mut self, sql: &str) -> String {
        self.query(sql).swap_remove(0).swap_remove(0)
    }

    /// A few words for each message, up to one after which the server waits or hangs up.
    pub fn transcript(&mut self) -> String {
        let mut words = Vec::new();
        while let Some(message) = self.receive() {
            let is_last = matches!(message, Back::ReadyForQuery(_) | Back::CopyInResponse(_));
            words.push(summary(message));
            if is_last {
                return words.join("; ");
            }
        }
        words.push("closed".to_owned());
        words.join("; ")
    }

    pub fn transcript_of(&mut self, sql: &str) -> String {
        self.send_query(sql).transcript()
    }
}

/// Bytes that are not printable are escaped.
fn values(DataRow { mut data, field_count, .. }: DataRow) -> Vec<String> {
    let value = |_| match usize::try_from(data.get_i32()).map(|length| data.split_to(length)) {
        Err(_) => "NULL".to_owned(),
        Ok(bytes) => match str::from_utf8(&bytes) {
            Ok(text) if !text.contains('\0') => text.to_owned(),
            _ => bytes.escape_ascii().to_string(),
        },
    };
    (0..field_count).map(value).collect()
}

fn summary(message: Back) -> String {
    match message {
        Back::RowDescription(columns) => {
            let columns = columns.fields.iter().map(|own| format!("{}:{}", own.name, own.type_id));
            format!("columns {}", columns.collect::<Vec<_>>().join(" "))
        }
        Back::ParameterDescription(parameters) => format!("parameters {:?}", parameters.types),
        Back::DataRow(row) => format!("row {}", values(row).join("|")),
        Back::CopyData(line) => format!("data {}", line.data.escape_ascii()),
        Back::CommandComplete(complete) => complete.tag,
        Back::ErrorResponse(error) => {
            let [severity, code, place] = [b'S', b'C', b'P'].map(|kind| field(&error.fields, kind));
            let place = place.map(|place| format!(" at {place}")).unwrap_or_default();
            format!("{} {}{place}", severity.unwrap(), code.unwrap())
        }
        Back::ParameterStatus(status) => format!("{}={}", status.name, status.value),
        Back::ReadyForQuery(ready) => format!("ready {}", char::from(ready.status as u8)),
        other => format!("{other:?}").split('(').next().unwrap().to_owned(),
    }
}
