//! A connection to a database in this process or on a server, which gives Arrow batches either way.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use penstock::arrow::array::RecordBatch;
use penstock::arrow::datatypes::SchemaRef;
use penstock::postgres::identifier;
use penstock::{Connection, CopyFormat, CopyInput, Database, Rows, TransactionState};

use super::remote::{Client, Target};
use crate::error::{Error, Result};
use crate::output;

pub const NO_INPUT: &str = "this terminal loads rows from a file; write \\copy TABLE FROM 'file'";
const NO_BINARY: &str = "COPY in the binary format needs a server";

/// What `COPY ... FROM STDIN` loads.
pub type Input = Box<dyn Iterator<Item = io::Result<Bytes>> + Send>;
/// What `COPY ... TO STDOUT` gives.
pub type Lines<'a> = Box<dyn Iterator<Item = Result<Bytes>> + 'a>;

pub enum Link {
    Embedded(Arc<Database>, Box<Connection>),
    Remote(Box<Client>),
}

/// What a statement has come to once its columns are known.
pub struct Answer<'a> {
    pub schema: Option<SchemaRef>,
    pub notices: Vec<String>,
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>,
    pub lines: Option<Lines<'a>>,
    /// Of a statement that gives no rows: its kind, such as `DELETE`, and how many it wrote.
    pub written: Option<(String, u64)>,
}

impl<'a> Answer<'a> {
    pub fn without_rows(notices: Vec<String>, lines: Option<Lines<'a>>) -> Answer<'a> {
        Answer {
            schema: None,
            notices,
            batches: Box::new(std::iter::empty()),
            lines,
            written: None,
        }
    }
}

/// Stops the statement that is running, from any thread.
pub type Cancel = Arc<dyn Fn() + Send + Sync>;

impl Link {
    pub fn embedded(database: Database) -> Link {
        let connection = Box::new(database.connect());
        Link::Embedded(Arc::new(database), connection)
    }

    pub fn remote(target: Target) -> Result<Link> {
        Ok(Link::Remote(Box::new(Client::connect(target)?)))
    }

    pub fn query(&mut self, sql: &str) -> Result<Answer<'_>> {
        self.query_with(sql, None)
    }

    pub fn query_with(&mut self, sql: &str, input: Option<Input>) -> Result<Answer<'_>> {
        match self {
            Link::Embedded(_, connection) => {
                let failed = |error: penstock::Error| Error::Statement {
                    position: error.position(sql),
                    message: error.to_string(),
                };
                let rows = match input {
                    Some(input) => {
                        let target =
                            connection.describe(sql, &[]).ok().and_then(|it| it.copy_target);
                        if target.is_some_and(|target| target.is_binary) {
                            return Err(Error::refusal(NO_BINARY));
                        }
                        connection.copy_in(sql, CopyInput::Text(stream::iter(input).boxed()))
                    }
                    None => connection.query(sql),
                };
                let rows = rows.map_err(failed)?;
                let (schema, notices) = (rows.schema().cloned(), rows.notices().to_vec());
                if let Some(format) = rows.copy_format().cloned() {
                    return Ok(Answer::without_rows(notices, Some(lines(rows, format)?)));
                }
                let written = Some((rows.command().to_owned(), rows.rows_written()));
                let batches = Box::new(rows.map(|batch| Ok(batch?)));
                Ok(Answer { schema, notices, batches, lines: None, written })
            }
            Link::Remote(client) => client.query(sql, input),
        }
    }

    /// A small result as text, with nothing for NULL.
    pub fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for batch in self.query(sql)?.batches {
            output::for_each_row(&batch?, |row| {
                rows.push(row.to_vec());
                Ok(())
            })?;
        }
        Ok(rows)
    }

    /// Waits for the end of an answer that was given up, which tells the transaction's state.
    pub fn settle(&mut self) {
        if let Link::Remote(client) = self {
            client.finish().ok();
        }
    }

    pub fn canceller(&self) -> Cancel {
        match self {
            Link::Embedded(_, connection) => {
                let canceller = connection.canceller();
                Arc::new(move || canceller.cancel())
            }
            Link::Remote(client) => client.canceller(),
        }
    }

    pub fn transaction(&self) -> TransactionState {
        match self {
            Link::Embedded(_, connection) => connection.transaction_state(),
            Link::Remote(client) => client.transaction,
        }
    }

    /// One of those that a server reports to its clients.
    pub fn setting(&self, name: &str) -> String {
        match self {
            Link::Embedded(_, connection) => connection.settings().get(name).ok().map(|it| it.1),
            Link::Remote(client) => client.settings.get(name).cloned(),
        }
        .unwrap_or_default()
    }

    pub fn aside(&self) -> Aside {
        let open: Open = match self {
            Link::Embedded(database, _) => {
                let database = database.clone();
                Box::new(move || Ok(Link::Embedded(database.clone(), Box::new(database.connect()))))
            }
            Link::Remote(client) => {
                let target = client.target.clone();
                Box::new(move || Link::remote(target.clone()))
            }
        };
        Aside(Arc::new((open, Mutex::new(None))))
    }
}

fn lines(rows: Rows, format: CopyFormat) -> Result<Lines<'static>> {
    let CopyFormat::Text { printer, has_header } = format else {
        return Err(Error::refusal(NO_BINARY));
    };
    let mut header = Vec::new();
    if let Some(schema) = rows.schema().filter(|_| has_header) {
        printer.header(schema, &mut header)?;
    }
    let printed = rows.map(move |batch| {
        let mut lines = Vec::new();
        printer.rows(&batch?, &mut lines)?;
        Ok(lines.into())
    });
    Ok(Box::new(std::iter::once(Ok(header.into())).chain(printed)))
}

/// A second connection, opened when it is first needed, for the questions that the terminal asks
/// by itself. Those must not change `LAST_STATEMENT_ID()`, or fail the user's transaction.
#[derive(Clone)]
pub struct Aside(Arc<(Open, Mutex<Option<Link>>)>);

type Open = Box<dyn Fn() -> Result<Link> + Send + Sync>;

impl Aside {
    pub fn texts(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let (open, kept) = &*self.0;
        let mut kept = kept.lock();
        let mut link = kept.take().map_or_else(open, Ok)?;
        let rows = link.texts(sql);
        *kept = (!matches!(rows, Err(Error::Connection { .. }))).then_some(link);
        rows
    }
}

/// The statements that make names mean what they do on `link`.
pub fn surroundings(link: &Link) -> [String; 2] {
    [
        format!("USE {}", identifier(&link.setting("database"))),
        format!("SET search_path = {}", link.setting("search_path")),
    ]
}

/// A user's text as a literal.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
