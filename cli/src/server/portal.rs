//! Running a statement, whichever protocol it came by.

use std::cell::RefCell;
use std::rc::Rc;

use penstock::arrow::datatypes::Schema;
use penstock::postgres::type_of;
use penstock::{Outline, Parameter, Rows, StatementKind, TransactionState};
use pgwire::messages::data::NoData;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::cursor::{Cursor, no_cursor};
use super::decode;
use super::encode::{Formats, Style, row_description};
use super::failure::{Failure, Result, code, notice};
use super::session::Session;

/// Each open one may hold a statement's memory.
const MAX_PORTALS: usize = 1000;

pub struct Prepared {
    pub sql: String,
    pub kind: StatementKind,
    /// 0 where the type is left to the statement.
    pub parameter_oids: RefCell<Vec<u32>>,
    /// The types of its columns as the client last heard them, and will decode them.
    column_oids: RefCell<Option<Vec<u32>>>,
}

pub struct Portal {
    pub statement: Rc<Prepared>,
    pub parameters: Vec<Parameter>,
    /// `None` in a simple query.
    pub formats: Option<Formats>,
    pub progress: Progress,
    pub lifetime: Lifetime,
}

pub enum Progress {
    Waiting,
    Rows(Box<Cursor>),
    /// A FETCH, which has so many rows left to take.
    Fetch {
        cursor: String,
        rows_left: u64,
    },
    Done,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Transaction,
    /// WITH HOLD, in a transaction that has yet to commit.
    Held,
    Session,
}

/// What the client is to be told of a result before its rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Describes {
    Nothing,
    Rows,
    RowsOrNoData,
}

pub enum Ending {
    Complete(String),
    Suspended,
    Empty,
}

impl Prepared {
    pub fn new(sql: String, mut oids: Vec<u32>) -> Result<Prepared> {
        let Outline { kind, parameters } =
            Outline::of(&sql).map_err(|error| Failure::within(&sql, error))?;
        oids.iter_mut().filter(|oid| **oid == decode::UNKNOWN).for_each(|oid| *oid = 0);
        oids.resize(parameters.max(oids.len()), 0);
        Ok(Prepared { sql, kind, parameter_oids: oids.into(), column_oids: None.into() })
    }
}

impl Portal {
    pub fn new(
        statement: Rc<Prepared>,
        parameters: Vec<Parameter>,
        formats: Option<Formats>,
    ) -> Portal {
        let (progress, lifetime) = (Progress::Waiting, Lifetime::Transaction);
        Portal { statement, parameters, formats, progress, lifetime }
    }
}

fn oids(columns: &Schema) -> Vec<u32> {
    columns.fields().iter().map(|field| type_of(field.data_type()).oid).collect()
}

impl Session<'_> {
    /// A portal that fails is closed.
    pub fn with_portal<T>(
        &mut self,
        name: String,
        work: impl FnOnce(&mut Self, &mut Portal) -> Result<T>,
    ) -> Result<T> {
        let mut portal = self.portals.remove(&name).ok_or_else(|| no_cursor(&name))?;
        work(self, &mut portal).inspect(|_| drop(self.portals.insert(name, portal)))
    }

    pub fn check_room_for_portal(&self, name: &str) -> Result<()> {
        if self.portals.contains_key(name) {
            let message = format!("cursor \"{name}\" already exists");
            return Err(Failure::new(code::DUPLICATE_CURSOR, message));
        }
        if self.portals.len() >= MAX_PORTALS {
            let message = format!("a connection can have {MAX_PORTALS} open cursors and portals");
            return Err(Failure::new(code::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Ok(())
    }

    pub fn describe_rows(
        &mut self,
        statement: &Prepared,
        columns: &Schema,
        formats: &Formats,
    ) -> Result<()> {
        statement.column_oids.replace(Some(oids(columns)));
        self.outbox.push(row_description(columns, formats)?)
    }

    /// Starts a portal or goes on with it, and sends up to `max_rows` rows.
    pub fn run(
        &mut self,
        portal: &mut Portal,
        max_rows: u64,
        describes: Describes,
    ) -> Result<Ending> {
        let (statement, is_new) =
            (portal.statement.clone(), matches!(portal.progress, Progress::Waiting));
        // The engine checks the statements that it is given, and knows those that end the failure.
        let is_own = !matches!(statement.kind, StatementKind::Ordinary | StatementKind::Empty);
        if (is_own || !is_new) && self.connection.transaction_state() == TransactionState::Failed {
            return Err(penstock::Error::TransactionFailed.into());
        }
        if is_new && let Some(ending) = self.begin(portal, describes)? {
            return Ok(ending);
        }
        let (cursor, wanted) = match &portal.progress {
            Progress::Rows(cursor) => (&**cursor, max_rows),
            Progress::Fetch { cursor, rows_left } => {
                (self.cursor(cursor)?, max_rows.min(*rows_left))
            }
            _ => {
                let message = "the portal has already been run";
                return Err(Failure::new(code::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
            }
        };
        let columns = cursor.schema.clone();
        let formats = portal.formats.clone().unwrap_or_else(|| Formats::all(cursor.is_binary));
        if describes != Describes::Nothing {
            self.describe_rows(&statement, &columns, &formats)?;
        } else if statement
            .column_oids
            .borrow()
            .as_ref()
            .is_some_and(|told| *told != oids(&columns))
        {
            // Drivers prepare the statement again when they see these words or this routine.
            let message = "cached plan must not change result type";
            let routine = Some("RevalidateCachedQuery");
            return Err(Failure { routine, ..Failure::new(code::FEATURE_NOT_SUPPORTED, message) });
        }
        let style = Style::Rows(formats.for_count(columns.fields().len())?);
        let (command, rows) = match &mut portal.progress {
            Progress::Fetch { cursor, rows_left } => {
                let rows = self.advance(cursor, wanted, Some(&style))?;
                *rows_left -= rows;
                ("FETCH", rows)
            }
            Progress::Rows(cursor) => {
                let rows = cursor.advance(wanted, Some(&style), self.outbox, &self.activity)?;
                (cursor.command.as_str(), rows)
            }
            _ => unreachable!("it has rows"),
        };
        Ok(if rows == max_rows { Ending::Suspended } else { Ending::Complete(tag(command, rows)) })
    }

    /// Runs a statement to its end, unless it has rows for the portal.
    fn begin(&mut self, portal: &mut Portal, describes: Describes) -> Result<Option<Ending>> {
        let statement = portal.statement.clone();
        portal.progress = Progress::Done;
        let no_data = |session: &mut Self| match describes {
            Describes::RowsOrNoData => session.outbox.push(NoData::new()),
            _ => Ok(()),
        };
        let tag = match &statement.kind {
            StatementKind::Empty => return no_data(self).map(|()| Some(Ending::Empty)),
            StatementKind::Ordinary => {
                let rows = self.start(&statement.sql, &portal.parameters)?;
                match rows {
                    Some(rows) if rows.copy_format().is_some() => {
                        no_data(self)?;
                        return Ok(Some(Ending::Complete(tag("COPY", self.copy_out(rows)?))));
                    }
                    Some(rows) if rows.schema().is_some() => {
                        portal.progress = Progress::Rows(Cursor::new(rows, false));
                        return Ok(None);
                    }
                    Some(rows) => tag(rows.command(), rows.rows_written()),
                    None => "ROLLBACK".to_owned(),
                }
            }
            StatementKind::CopyIn => {
                no_data(self)?;
                return Ok(Some(Ending::Complete(tag("COPY", self.copy_in(&statement)?))));
            }
            StatementKind::Declare { .. } => self.declare(portal)?,
            StatementKind::Fetch { cursor, motion } => {
                let rows_left = self.seek(cursor, *motion)?;
                portal.progress = Progress::Fetch { cursor: cursor.clone(), rows_left };
                return Ok(None);
            }
            StatementKind::Move { cursor, motion } => {
                let rows = self.seek(cursor, *motion)?;
                tag("MOVE", self.advance(cursor, rows, None)?)
            }
            StatementKind::Close(Some(name)) => {
                self.portals.remove(name).ok_or_else(|| no_cursor(name))?;
                "CLOSE CURSOR".to_owned()
            }
            StatementKind::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL".to_owned()
            }
            StatementKind::Prepare { name, types, statement_start } => {
                let (before, sql) = statement.sql.split_at(*statement_start);
                Prepared::new(sql.to_owned(), types.iter().map(|own| type_of(own).oid).collect())
                    .and_then(|prepared| self.keep(name.clone(), prepared, true))
                    .map_err(|failure| failure.after(before))?;
                "PREPARE".to_owned()
            }
            StatementKind::Execute(name) => {
                self.resolve(portal, name)?;
                return self.begin(portal, describes).map_err(Failure::elsewhere);
            }
            StatementKind::Deallocate(Some(name)) => {
                self.statement(name).map(|_| self.statements.remove(name))?;
                "DEALLOCATE".to_owned()
            }
            StatementKind::Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL".to_owned()
            }
        };
        no_data(self).map(|()| Some(Ending::Complete(tag)))
    }

    /// `None` for the COMMIT of a failed transaction, which PostgreSQL answers as a ROLLBACK.
    pub fn start(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Option<Rows>> {
        let canceller = self.connection.canceller();
        let rows =
            match self.activity.during(canceller, || self.connection.query_with(sql, parameters)) {
                Err(error @ penstock::Error::RolledBack) => {
                    self.close_portals_if_idle(false);
                    return self.outbox.push(notice(&error.to_string())).map(|()| None);
                }
                rows => rows.map_err(|error| Failure::within(sql, error))?,
            };
        self.pass_notices(&rows)?;
        match rows.command() {
            "ROLLBACK" if let Some(kept) = self.connection.savepoint_statement_id() => {
                self.portals.retain(|_, portal| {
                    !matches!(&portal.progress, Progress::Rows(own) if own.statement_id() > kept)
                })
            }
            command @ ("COMMIT" | "ROLLBACK") => self.close_portals_if_idle(command == "COMMIT"),
            "DISCARD ALL" => (self.portals, self.statements) = Default::default(),
            _ => {}
        }
        Ok(Some(rows))
    }

    pub fn pass_ending(&mut self, ending: Ending) -> Result<()> {
        match ending {
            Ending::Complete(tag) => self.outbox.push(CommandComplete::new(tag)),
            Ending::Suspended => self.outbox.push(PortalSuspended::new()),
            Ending::Empty => self.outbox.push(EmptyQueryResponse::new()),
        }
    }

    pub fn pass_notices(&mut self, rows: &Rows) -> Result<()> {
        rows.notices().iter().try_for_each(|text| self.outbox.push(notice(text)))
    }
}

fn tag(command: &str, rows: u64) -> String {
    match command {
        "INSERT" => format!("INSERT 0 {rows}"),
        "SELECT" | "UPDATE" | "DELETE" | "MERGE" | "COPY" | "FETCH" | "MOVE" => {
            format!("{command} {rows}")
        }
        _ => command.to_owned(),
    }
}
