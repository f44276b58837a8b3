//! What a client is told when something fails.

use pgwire::error::PgWireError;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

pub type Result<T> = std::result::Result<T, Failure>;

/// The SQLSTATEs of the protocol's own errors, under PostgreSQL's names.
pub mod code {
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub const CHARACTER_NOT_IN_REPERTOIRE: &str = "22021";
    pub const INVALID_BINARY_REPRESENTATION: &str = "22P03";
    pub const BAD_COPY_FILE_FORMAT: &str = "22P04";
    pub const NO_ACTIVE_SQL_TRANSACTION: &str = "25P01";
    pub const INVALID_SQL_STATEMENT_NAME: &str = "26000";
    pub const INVALID_AUTHORIZATION_SPECIFICATION: &str = "28000";
    pub const INVALID_PASSWORD: &str = "28P01";
    pub const INVALID_CURSOR_NAME: &str = "34000";
    pub const SYNTAX_ERROR: &str = "42601";
    pub const DUPLICATE_CURSOR: &str = "42P03";
    pub const DUPLICATE_PREPARED_STATEMENT: &str = "42P05";
    pub const INVALID_CURSOR_DEFINITION: &str = "42P11";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: &str = "55000";
    pub const QUERY_CANCELED: &str = "57014";
    pub const ADMIN_SHUTDOWN: &str = "57P01";
    pub const CANNOT_CONNECT_NOW: &str = "57P03";
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: &'static str,
    pub message: String,
    /// In the client's text, in characters from 1.
    pub position: Option<usize>,
    /// Whether the connection ends with it.
    pub is_fatal: bool,
    /// The name of PostgreSQL's function, where drivers decide by that.
    pub routine: Option<&'static str>,
}

impl Failure {
    pub fn new(code: &'static str, message: impl Into<String>) -> Failure {
        Failure { code, message: message.into(), position: None, is_fatal: false, routine: None }
    }

    pub fn fatal(code: &'static str, message: impl Into<String>) -> Failure {
        Failure { is_fatal: true, ..Failure::new(code, message) }
    }

    pub fn malformed(cause: impl std::fmt::Display) -> Failure {
        Failure::fatal(code::PROTOCOL_VIOLATION, format!("malformed message: {cause}"))
    }

    pub fn gone() -> Failure {
        Failure::fatal(code::CONNECTION_FAILURE, "the connection was lost")
    }

    pub fn not_text() -> Failure {
        Failure::new(code::CHARACTER_NOT_IN_REPERTOIRE, "text must be UTF-8, with no NUL byte")
    }

    /// An error of the statement `sql`, with its place.
    pub fn within(sql: &str, error: penstock::Error) -> Failure {
        Failure { position: error.position(sql), ..error.into() }
    }

    /// The same, for a statement that stands after `text`.
    pub fn after(self, text: &str) -> Failure {
        Failure { position: self.position.map(|own| own + text.chars().count()), ..self }
    }

    /// The same, for a statement that is not in the client's text.
    pub fn elsewhere(self) -> Failure {
        Failure { position: None, ..self }
    }

    pub fn response(&self) -> ErrorResponse {
        let severity = if self.is_fatal { "FATAL" } else { "ERROR" };
        let mut fields = fields(severity, self.code, &self.message);
        fields.extend(self.position.map(|position| (b'P', position.to_string())));
        fields.extend(self.routine.map(|routine| (b'R', routine.to_owned())));
        ErrorResponse::new(fields)
    }
}

pub fn notice(message: &str) -> NoticeResponse {
    NoticeResponse::new(fields("NOTICE", "00000", message))
}

fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    let fields = [(b'S', severity), (b'V', severity), (b'C', code), (b'M', message)];
    fields.map(|(kind, text)| (kind, without_nul(text))).into()
}

/// A NUL would end the protocol's string, and what follows would pass for another field.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

impl From<penstock::Error> for Failure {
    fn from(error: penstock::Error) -> Failure {
        Failure::new(error.sqlstate(), error.to_string())
    }
}

impl From<penstock::arrow::error::ArrowError> for Failure {
    fn from(error: penstock::arrow::error::ArrowError) -> Failure {
        penstock::Error::from(error).into()
    }
}

impl From<PgWireError> for Failure {
    fn from(error: PgWireError) -> Failure {
        Failure::malformed(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(_: std::io::Error) -> Failure {
        Failure::gone()
    }
}
