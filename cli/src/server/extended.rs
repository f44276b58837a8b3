//! The messages of an extended query: Parse, Bind, Describe, Execute and Close.
//!
//! A statement is planned once, when it is executed, unless the client asks about it earlier.

use std::rc::Rc;

use futures::executor::block_on;
use penstock::postgres::{data_type, type_of};
use penstock::{Description, Parameter, StatementKind};
use pgwire::messages::PgWireFrontendMessage as Front;
use pgwire::messages::data::{MESSAGE_TYPE_BYTE_PARAMETER_DESCRITION, NoData};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    TARGET_TYPE_BYTE_PORTAL as PORTAL, TARGET_TYPE_BYTE_STATEMENT as STATEMENT,
};

use super::decode;
use super::encode::Formats;
use super::failure::{Failure, Result, code};
use super::inbox::Incoming;
use super::portal::{Describes, Portal, Prepared, Progress};
use super::session::Session;

/// A syntax error, an unknown table and an unknown column, which no parameter's value can mend.
const CERTAIN_ERRORS: [&str; 3] = [code::SYNTAX_ERROR, "42P01", "42703"];

fn check_count(given: usize, wanted: usize, code: &'static str) -> Result<()> {
    let message = || format!("the statement takes {wanted} parameters, and {given} are bound");
    if given == wanted { Ok(()) } else { Err(Failure::new(code, message())) }
}

impl Session<'_> {
    pub fn parse(&mut self, parse: Parse) -> Result<()> {
        let name = parse.name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove("");
        }
        let is_used =
            self.inbox.next_is(|next| matches!(next, Front::Bind(_) | Front::Describe(_)));
        self.keep(name, Prepared::new(parse.query, parse.type_oids)?, !is_used)?;
        self.outbox.push(ParseComplete::new())
    }

    /// `checks` has it bound now, for the errors that it is certain to give.
    pub fn keep(&mut self, name: String, statement: Prepared, checks: bool) -> Result<()> {
        if self.statements.contains_key(&name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Failure::new(code::DUPLICATE_PREPARED_STATEMENT, message));
        }
        if statement.kind == StatementKind::Ordinary
            && checks
            && let Err(failure) = self.description(&statement)
            && CERTAIN_ERRORS.contains(&failure.code)
        {
            return Err(failure);
        }
        self.statements.insert(name, Rc::new(statement));
        Ok(())
    }

    /// The statement that an EXECUTE names. Another EXECUTE could lead back to the first.
    fn executed(&self, name: &str) -> Result<Rc<Prepared>> {
        Some(self.statement(name)?).filter(|own| own.kind == StatementKind::Ordinary).ok_or_else(
            || {
                Failure::new(
                    code::FEATURE_NOT_SUPPORTED,
                    "EXECUTE cannot run this kind of statement",
                )
            },
        )
    }

    /// Gives the portal of an EXECUTE the statement that it names, and that one's values.
    pub fn resolve(&mut self, portal: &mut Portal, name: &str) -> Result<()> {
        let (statement, sql) = (self.executed(name)?, &portal.statement.sql);
        let canceller = self.connection.canceller();
        let values =
            self.activity.during(canceller, || self.connection.arguments(sql, &portal.parameters));
        let (values, oids) = (values?, statement.parameter_oids.borrow().clone());
        check_count(values.len(), oids.len(), code::SYNTAX_ERROR)?;
        let parameter = |(text, oid)| Parameter { text, data_type: data_type(oid) };
        portal.parameters = values.into_iter().zip(oids).map(parameter).collect();
        portal.statement = statement;
        Ok(())
    }

    pub fn statement(&self, name: &str) -> Result<Rc<Prepared>> {
        self.statements.get(name).cloned().ok_or_else(|| {
            let message = format!("prepared statement \"{name}\" does not exist");
            Failure::new(code::INVALID_SQL_STATEMENT_NAME, message)
        })
    }

    pub fn bind(&mut self, bind: Bind) -> Result<()> {
        let statement = self.statement(&bind.statement_name.unwrap_or_default())?;
        let given = bind.parameters.len();
        check_count(given, statement.parameter_oids.borrow().len(), code::PROTOCOL_VIOLATION)?;
        let formats = Formats::new(&bind.parameter_format_codes)?.for_count(given)?;
        // Binary bytes mean nothing without a type.
        let is_unreadable = |at: usize| {
            formats[at]
                && bind.parameters[at].is_some()
                && statement.parameter_oids.borrow()[at] == 0
        };
        if (0..given).any(is_unreadable) {
            self.settle_parameters(&statement)?;
        }
        let parameter = |at: usize| {
            let oid = statement.parameter_oids.borrow()[at];
            decode::parameter(bind.parameters[at].as_deref(), oid, formats[at]).map_err(|own| {
                Failure { message: format!("parameter ${}: {}", at + 1, own.message), ..own }
            })
        };
        let parameters = (0..given).map(parameter).collect::<Result<_>>()?;
        let formats = Formats::new(&bind.result_column_format_codes)?;
        let name = bind.portal_name.unwrap_or_default();
        if !name.is_empty() {
            self.check_room_for_portal(&name)?;
        }
        self.portals.insert(name, Portal::new(statement, parameters, Some(formats)));
        self.outbox.push(BindComplete::new())
    }

    pub fn describe(&mut self, describe: Describe) -> Result<()> {
        match describe.target_type {
            STATEMENT => self.describe_statement(&describe.name.unwrap_or_default()),
            // Running it will show its columns.
            PORTAL
                if self.inbox.next_is(
                    |next| matches!(next, Front::Execute(execute) if execute.name == describe.name),
                ) && let Some(Incoming::Message(Front::Execute(execute))) =
                    block_on(self.inbox.next()) =>
            {
                self.execute(execute, Describes::RowsOrNoData)
            }
            PORTAL => self.with_portal(describe.name.unwrap_or_default(), Session::describe_portal),
            _ => Err(Failure::malformed("Describe is of a statement or a portal")),
        }
    }

    fn describe_statement(&mut self, name: &str) -> Result<()> {
        let statement = self.statement(name)?;
        let Description { columns, .. } = self.settle_parameters(&statement)?;
        // pgwire's own message holds fewer parameters than the protocol allows.
        self.outbox.frame(MESSAGE_TYPE_BYTE_PARAMETER_DESCRITION, |out| {
            let oids = statement.parameter_oids.borrow();
            out.extend((oids.len() as u16).to_be_bytes());
            out.extend(oids.iter().flat_map(|oid| oid.to_be_bytes()));
            Ok(())
        })?;
        match columns {
            Some(columns) => self.describe_rows(&statement, &columns, &Formats::default()),
            None => self.outbox.push(NoData::new()),
        }
    }

    fn describe_portal(&mut self, portal: &mut Portal) -> Result<()> {
        let columns = match &portal.progress {
            Progress::Rows(cursor) => Some(cursor.schema.clone()),
            Progress::Done => None,
            _ => self.description_with(&portal.statement, &portal.parameters)?.columns,
        };
        let formats = portal.formats.clone().unwrap_or_default();
        match columns {
            Some(columns) => self.describe_rows(&portal.statement, &columns, &formats),
            None => self.outbox.push(NoData::new()),
        }
    }

    /// Gives the parameters that have no type the ones that the statement implies, for good.
    fn settle_parameters(&mut self, statement: &Prepared) -> Result<Description> {
        let description = self.description(statement)?;
        let mut oids = statement.parameter_oids.borrow_mut();
        for (at, oid) in oids.iter_mut().enumerate().filter(|(_, oid)| **oid == 0) {
            *oid = description.parameters.get(at).map_or(decode::TEXT, |own| type_of(own).oid);
        }
        Ok(description)
    }

    pub fn description(&mut self, statement: &Prepared) -> Result<Description> {
        let unbound = |oid: &u32| Parameter { text: None, data_type: data_type(*oid) };
        let parameters: Vec<_> = statement.parameter_oids.borrow().iter().map(unbound).collect();
        self.description_with(statement, &parameters)
    }

    fn description_with(
        &mut self,
        statement: &Prepared,
        parameters: &[Parameter],
    ) -> Result<Description> {
        let (before, sql) = match &statement.kind {
            StatementKind::Ordinary | StatementKind::CopyIn => ("", statement.sql.as_str()),
            StatementKind::Declare { query_start, .. } => statement.sql.split_at(*query_start),
            StatementKind::Fetch { cursor, .. } => {
                let columns = self.cursor(cursor).ok().map(|cursor| cursor.schema.clone());
                return Ok(Description { columns, ..Description::default() });
            }
            StatementKind::Execute(name) => {
                let executed = self.executed(name)?;
                let columns = self.description(&executed).map_err(Failure::elsewhere)?.columns;
                return Ok(Description { columns, ..Description::default() });
            }
            _ => return Ok(Description::default()),
        };
        let canceller = self.connection.canceller();
        let found = self.activity.during(canceller, || self.connection.describe(sql, parameters));
        let mut description = found.map_err(|error| Failure::within(sql, error).after(before))?;
        description.columns.take_if(|_| !before.is_empty());
        Ok(description)
    }

    pub fn execute(&mut self, execute: Execute, describes: Describes) -> Result<()> {
        let max_rows = u64::try_from(execute.max_rows).ok().filter(|rows| *rows > 0);
        // All that runs before one Sync is one transaction.
        self.connection.set_autocommit(self.inbox.next_is(|next| matches!(next, Front::Sync(_))));
        let run = |session: &mut Self, portal: &mut Portal| {
            session.run(portal, max_rows.unwrap_or(u64::MAX), describes)
        };
        let ending = self.with_portal(execute.name.unwrap_or_default(), run)?;
        self.pass_ending(ending)
    }

    pub fn close(&mut self, close: Close) -> Result<()> {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            STATEMENT => drop(self.statements.remove(&name)),
            PORTAL => drop(self.portals.remove(&name)),
            _ => return Err(Failure::malformed("Close is of a statement or a portal")),
        }
        self.outbox.push(CloseComplete::new())
    }
}
