//! A result as far as it has been sent, and SQL's cursors, which are portals that hold one.

use penstock::arrow::array::RecordBatch;
use penstock::arrow::datatypes::{Schema, SchemaRef};
use penstock::{Motion, Rows, StatementKind};

use super::clients::Activity;
use super::encode::{Encoder, Formats, Style};
use super::failure::{Failure, Result, code};
use super::outbox::Outbox;
use super::portal::{Lifetime, Portal, Prepared, Progress};
use super::session::Session;

pub struct Cursor {
    pub schema: SchemaRef,
    pub command: String,
    pub is_binary: bool,
    /// How many rows are behind it.
    position: u64,
    rows: Rows,
    /// What is left of the last batch.
    rest: Option<RecordBatch>,
}

impl Cursor {
    pub fn new(rows: Rows, is_binary: bool) -> Box<Cursor> {
        let schema = rows.schema().cloned().unwrap_or_else(|| Schema::empty().into());
        let command = rows.command().to_owned();
        Box::new(Cursor { schema, command, is_binary, position: 0, rows, rest: None })
    }

    pub fn statement_id(&self) -> u64 {
        self.rows.statement_id()
    }

    /// Sends up to `wanted` rows, or without a `style` passes over them. Returns how many there were.
    pub fn advance(
        &mut self,
        wanted: u64,
        style: Option<&Style>,
        outbox: &mut Outbox,
        activity: &Activity,
    ) -> Result<u64> {
        let (first, statement) = (self.position, self.rows.canceller());
        activity.during(statement.clone(), || {
            while let left @ 1.. = wanted - (self.position - first)
                && let Some(batch) = self.rest.take().map(Ok).or_else(|| self.rows.next())
            {
                let batch = batch?;
                let taken = left.min(batch.num_rows() as u64) as usize;
                if let Some(style) = style {
                    let encoder = Encoder::new(&batch, style)?;
                    for row in 0..taken {
                        encoder.push(row, outbox)?;
                        if outbox.is_full() {
                            outbox.flush_for(&statement)?;
                        }
                    }
                }
                self.position += taken as u64;
                self.rest = (taken < batch.num_rows())
                    .then(|| batch.slice(taken, batch.num_rows() - taken));
            }
            Ok(self.position - first)
        })
    }
}

pub fn no_cursor(name: &str) -> Failure {
    Failure::new(code::INVALID_CURSOR_NAME, format!("cursor \"{name}\" does not exist"))
}

impl Session<'_> {
    pub fn cursor(&self, name: &str) -> Result<&Cursor> {
        match self.portals.get(name).map(|portal| &portal.progress) {
            Some(Progress::Rows(cursor)) => Ok(cursor),
            _ => Err(no_cursor(name)),
        }
    }

    pub fn declare(&mut self, declaration: &Portal) -> Result<String> {
        let Prepared { sql, kind, .. } = &*declaration.statement;
        let &StatementKind::Declare { ref cursor, is_binary, is_held, query_start } = kind else {
            unreachable!("it is a declaration");
        };
        self.check_room_for_portal(cursor)?;
        if !is_held && self.connection.autocommits() && !self.connection.is_in_transaction() {
            let message =
                "a cursor needs a transaction; write BEGIN first, or declare it WITH HOLD";
            return Err(Failure::new(code::NO_ACTIVE_SQL_TRANSACTION, message));
        }
        // So that nothing stays of a statement that proves to be no query.
        self.connection.set_autocommit(false);
        let (before, query) = sql.split_at(query_start);
        let rows = self.start(query, &declaration.parameters).map_err(|own| own.after(before))?;
        let rows =
            rows.filter(|rows| rows.schema().is_some() && rows.command() == "SELECT").ok_or_else(
                || Failure::new(code::INVALID_CURSOR_DEFINITION, "a cursor is for a query"),
            )?;
        let portal = Portal {
            progress: Progress::Rows(Cursor::new(rows, is_binary)),
            lifetime: if is_held { Lifetime::Held } else { Lifetime::Transaction },
            ..Portal::new(declaration.statement.clone(), Vec::new(), Some(Formats::all(is_binary)))
        };
        self.portals.insert(cursor.clone(), portal);
        Ok("DECLARE CURSOR".to_owned())
    }

    /// Passes over the rows before those that a motion takes, and returns how many it takes.
    pub fn seek(&mut self, cursor: &str, motion: Motion) -> Result<u64> {
        let position = self.cursor(cursor)?.position;
        let (skipped, taken) = match motion {
            Motion::Forward(rows) if rows > 0 || position == 0 => (0, rows),
            Motion::Relative(rows) if rows > 0 => (rows - 1, 1),
            Motion::Absolute(row) if row > position => (row - position - 1, 1),
            Motion::Absolute(0) | Motion::Relative(0) if position == 0 => (0, 0),
            _ => {
                let message = "a cursor only goes forward";
                return Err(Failure::new(code::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
            }
        };
        self.advance(cursor, skipped, None).map(|_| taken)
    }

    pub fn advance(&mut self, name: &str, rows: u64, style: Option<&Style>) -> Result<u64> {
        self.with_portal(name.to_owned(), |session, portal| match &mut portal.progress {
            Progress::Rows(cursor) => {
                cursor.advance(rows, style, session.outbox, &session.activity)
            }
            _ => Err(no_cursor(name)),
        })
    }
}
