//! The statements about the session itself: transactions, savepoints and settings.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::options;
use super::reader::Reader;
use crate::access::{Object, Right};
use crate::plan::{Plan, Value, types};
use crate::settings::{Scope, Setting, show_names};
use crate::sql::{Binder, Command, parse};
use crate::{Error, Result};

pub enum Control {
    /// `None` leaves it to the settings.
    Begin {
        is_read_only: Option<bool>,
    },
    SetTransaction {
        is_read_only: Option<bool>,
    },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    Set(Assignment),
    /// Forgets the session's settings and temporary tables.
    Discard,
}

pub struct Assignment {
    pub reach: Reach,
    /// `None` is all of them.
    pub setting: Option<&'static Setting>,
    /// `None` is the default.
    pub value: Option<String>,
}

/// For whom, and for how long, a setting is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Transaction,
    Session,
    /// Until the database is closed.
    Database,
    Stored,
}

pub const STARTS: [&str; 16] = [
    "BEGIN",
    "START TRANSACTION",
    "COMMIT",
    "END",
    "ROLLBACK",
    "ABORT",
    "SAVEPOINT",
    "RELEASE",
    "SET TRANSACTION",
    "SET SESSION CHARACTERISTICS AS TRANSACTION",
    "SET",
    "RESET",
    "ALTER SYSTEM SET",
    "ALTER SYSTEM RESET",
    "USE",
    "DISCARD ALL",
];

/// What follows one of [`STARTS`].
pub fn bind(binder: Binder, reader: &mut Reader, start: &str) -> Result<Command> {
    let savepoint = |reader: &mut Reader| {
        reader.eat("SAVEPOINT");
        reader.name()
    };
    let assigned =
        |reach, name: &str, value| binder.assignment(reach, name, value).map(Control::Set);
    let control = match start {
        "SAVEPOINT" => Control::Savepoint(reader.name()?),
        "RELEASE" => Control::Release(savepoint(reader)?),
        "DISCARD ALL" => Control::Discard,
        "USE" => assigned(Reach::Session, "database", Some(reader.name()?))?,
        "SET TRANSACTION" => Control::SetTransaction { is_read_only: modes(reader)? },
        "SET SESSION CHARACTERISTICS AS TRANSACTION" => {
            let value = modes(reader)?.unwrap_or(binder.settings.is_read_only).to_string();
            assigned(Reach::Session, "default_transaction_read_only", Some(value))?
        }
        "SET" | "RESET" | "ALTER SYSTEM SET" | "ALTER SYSTEM RESET" => {
            let reach = match reader.eat_any(&["SESSION", "LOCAL", "GLOBAL"]) {
                _ if start.starts_with("ALTER") => Reach::Stored,
                Some("LOCAL") => Reach::Transaction,
                Some("GLOBAL") => Reach::Database,
                _ => Reach::Session,
            };
            if reader.sees("ROLE") || reader.sees("AUTHORIZATION") {
                return Err(Error::unsupported(
                    "changing a connection's role (log in as the other)",
                ));
            }
            let name = setting_name(reader)?;
            let value = if start.ends_with("RESET") { None } else { value(reader, &name)? };
            assigned(reach, &name, value)?
        }
        _ => {
            reader.eat_any(&["TRANSACTION", "WORK"]);
            match start {
                "COMMIT" | "END" => Control::Commit,
                "ROLLBACK" if reader.eat("TO") => Control::RollbackTo(savepoint(reader)?),
                "ROLLBACK" | "ABORT" => Control::Rollback,
                _ => Control::Begin { is_read_only: modes(reader)? },
            }
        }
    };
    reader.end().map(|()| Command::Control(control))
}

/// Returns whether the transaction is READ ONLY, if they say.
fn modes(reader: &mut Reader) -> Result<Option<bool>> {
    // Snapshot isolation gives all that the weaker levels promise.
    let modes = [
        "READ ONLY",
        "READ WRITE",
        ",",
        "NOT DEFERRABLE",
        "ISOLATION LEVEL READ UNCOMMITTED",
        "ISOLATION LEVEL READ COMMITTED",
        "ISOLATION LEVEL REPEATABLE READ",
        "ISOLATION LEVEL SNAPSHOT",
    ];
    let access =
        std::iter::from_fn(|| reader.eat_any(&modes)).filter(|it| it.starts_with("READ")).last();
    if reader.sees("ISOLATION LEVEL SERIALIZABLE") {
        return Err(Error::unsupported("the isolation level SERIALIZABLE"));
    }
    Ok(access.map(|words| words == "READ ONLY"))
}

fn setting_name(reader: &mut Reader) -> Result<String> {
    let phrases = [
        ("TIME ZONE", "TimeZone"),
        ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
        ("SCHEMA", "search_path"),
        ("NAMES", "client_encoding"),
    ];
    match phrases.iter().find(|(words, _)| reader.eat(words)) {
        Some((_, name)) => Ok((*name).to_owned()),
        None if matches!(reader.peek(0), Token::Word(_)) => options::value(reader),
        None => Err(reader.unexpected("a setting's name")),
    }
}

fn value(reader: &mut Reader, name: &str) -> Result<Option<String>> {
    reader.eat_any(&["=", "TO"]);
    if reader.eat("DEFAULT") {
        return Ok(None);
    }
    Ok(Some(match name.eq_ignore_ascii_case("search_path") {
        true => show_names(&reader.list(|reader| reader.text().map_or_else(|| reader.name(), Ok))?),
        false => reader.list(options::value)?.join(", "),
    }))
}

impl Binder<'_> {
    /// Checks that the role may make this change, and that the setting takes the value.
    pub fn assignment(self, reach: Reach, name: &str, value: Option<String>) -> Result<Assignment> {
        let is_all = value.is_none() && name.eq_ignore_ascii_case("all");
        let setting = (!is_all).then(|| Setting::named(name)).transpose()?;
        let (name, scope) =
            setting.map_or(("every setting", Scope::Session), |it| (it.name, it.scope));
        let is_shared = matches!(reach, Reach::Database | Reach::Stored);
        if is_shared || scope != Scope::Session {
            let whom = if is_shared { " for the database" } else { "" };
            self.authority.require_superuser(&format!("change {name}{whom}"))?;
        }
        let reach = match (scope, reach) {
            _ if name == "database" && is_shared => Err("is each connection's own"),
            (Scope::Start, Reach::Stored) => Ok(reach),
            (Scope::Start, _) => Err("is read when the server starts, so write ALTER SYSTEM SET"),
            (Scope::Global, Reach::Transaction) => {
                Err("is the whole database's, so it cannot be LOCAL")
            }
            (Scope::Global, Reach::Session) => Ok(Reach::Database),
            _ => Ok(reach),
        };
        let reach =
            reach.map_err(|reason| Error::invalid(format!("the setting {name} {reason}")))?;
        let mut value = value;
        if let Some((setting, value)) = setting.zip(value.as_mut()) {
            let mut trial = self.settings.clone();
            setting.assign(&mut trial, value)?;
            if name == "database" {
                self.check_database(&trial.database)?;
                self.authority.require(Right::Connect, &Object::Database(trial.database))?;
            } else if reach == Reach::Stored {
                // A path must mean the same to a process that starts in another folder.
                *value = (setting.get)(&trial);
            }
        }
        Ok(Assignment { reach, setting, value })
    }
}

pub fn show(binder: Binder, reader: &mut Reader) -> Result<Command> {
    let text = |text: &str| Value::Text(text.to_owned());
    let plan = if reader.eat_any(&["PROCESSLIST", "FULL PROCESSLIST"]).is_some() {
        binder.query(parse::query("SELECT * FROM information_schema.processlist")?, None)?
    } else if reader.eat("PLANCACHE") {
        binder.query(parse::query("SELECT * FROM information_schema.plancache")?, None)?
    } else if reader.eat("ALL") {
        let pattern = if reader.eat("LIKE") { options::value(reader)? } else { "*".to_owned() };
        let pattern = glob::Pattern::new(&pattern.to_lowercase().replace('%', "*"))
            .map_err(|error| Error::invalid(format!("the pattern is wrong: {}", error.msg)))?;
        let found =
            binder.settings.iter().filter(|(name, _)| pattern.matches(&name.to_lowercase()));
        let rows = found.map(|(name, value)| vec![text(name), text(&value)]);
        Plan::of_rows([("name", &types::TEXT), ("setting", &types::TEXT)], rows.collect())
    } else {
        let (name, value) = binder.settings.get(&setting_name(reader)?)?;
        Plan::of_rows([(name, &types::TEXT)], vec![vec![text(&value)]])
    };
    reader.end().map(|()| Command::Query(plan))
}
