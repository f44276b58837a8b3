//! Messages over a socket, and the login.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::BytesMut;
use pgwire::messages::startup::Authentication;
use pgwire::messages::{DecodeContext, PgWireBackendMessage as Message, ProtocolVersion};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::Target;

/// For each step until the login is over.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 64 << 10;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Wire {
    socket: TcpStream,
    stream: Box<dyn Stream>,
    received: BytesMut,
}

/// A field of an error or a notice.
pub fn field(fields: &[(u8, String)], code: u8) -> Option<&str> {
    fields.iter().find(|(own, _)| *own == code).map(|(_, text)| text.as_str())
}

impl Wire {
    pub fn open(target: &Target) -> io::Result<Wire> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in (target.host.as_str(), target.port).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, LOGIN_TIMEOUT));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(LOGIN_TIMEOUT))?;
        socket2::SockRef::from(&socket).set_keepalive(true)?;
        let mut wire =
            Wire { stream: Box::new(socket.try_clone()?), socket, received: BytesMut::new() };
        let Some(tls) = &target.tls else { return Ok(wire) };
        wire.send(|out| {
            frontend::ssl_request(out);
            Ok(())
        })?;
        // One byte alone, so that nothing sent in the clear is taken for a part of the session.
        let mut answer = [0];
        wire.socket.read_exact(&mut answer)?;
        match &answer {
            b"S" => wire.stream = Box::new(tls.start(&target.host, wire.socket.try_clone()?)?),
            b"N" if !tls.is_required => {}
            b"N" => {
                return Err(io::Error::other("it does not offer TLS, which --sslmode asks for"));
            }
            _ => return Err(io::Error::other("it does not answer in PostgreSQL's protocol")),
        }
        Ok(wire)
    }

    pub fn send(
        &mut self,
        message: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut bytes = BytesMut::new();
        message(&mut bytes)?;
        self.stream.write_all(&bytes).and_then(|()| self.stream.flush())
    }

    /// A message that has already come.
    pub fn take(&mut self) -> io::Result<Option<Message>> {
        Message::decode(&mut self.received, &DecodeContext::new(ProtocolVersion::PROTOCOL3_0))
            .map_err(io::Error::other)
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = self.take()? {
                return Ok(message);
            }
            let mut bytes = [0; READ_BYTES];
            match self.stream.read(&mut bytes) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(count) => self.received.extend_from_slice(&bytes[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// By SCRAM alone: the password is never sent, and the server must prove that it knows it.
    pub fn log_in(&mut self, target: &Target) -> io::Result<()> {
        let own = [("user", target.user.as_str()), ("application_name", "penstock sql")];
        let settings = target.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        self.send(|out| frontend::startup_message(own.into_iter().chain(settings), out))?;
        let unproved = || {
            io::Error::other("it does not authenticate by SCRAM-SHA-256, so it cannot be trusted")
        };
        let mut scram = ScramSha256::new(target.password.as_bytes(), ChannelBinding::unsupported());
        let Authentication::SASL(offered) = self.authentication()? else { return Err(unproved()) };
        offered.iter().find(|it| *it == SCRAM_SHA_256).ok_or_else(unproved)?;
        self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
        let Authentication::SASLContinue(challenge) = self.authentication()? else {
            return Err(unproved());
        };
        scram.update(&challenge)?;
        self.send(|out| frontend::sasl_response(scram.message(), out))?;
        let Authentication::SASLFinal(proof) = self.authentication()? else {
            return Err(unproved());
        };
        scram.finish(&proof)?;
        let Authentication::Ok = self.authentication()? else { return Err(unproved()) };
        self.socket.set_read_timeout(None)
    }

    fn authentication(&mut self) -> io::Result<Authentication> {
        match self.receive()? {
            Message::Authentication(step) => Ok(step),
            Message::ErrorResponse(error) => {
                Err(io::Error::other(field(&error.fields, b'M').unwrap_or_default()))
            }
            _ => Err(io::Error::other("it sent a message out of turn")),
        }
    }
}
