//! What PostgreSQL's clients are told of an error beside its message.

use datafusion::sql::sqlparser::tokenizer::Token;
use penstock_storage::{DefinitionKind, Error as Stored};

use crate::sql::script::spanned_tokens;
use crate::{Error, GpuError};

/// Most of these come from DataFusion, which tells its errors apart only by their words.
const BY_WORDS: [(&str, &str); 14] = [
    ("there is no function", "42883"),
    ("there is no table function", "42883"),
    ("is ambiguous", "42702"),
    ("is given more than once", "42712"),
    ("is named more than once", "42701"),
    ("must appear in the GROUP BY", "42803"),
    ("is not in the select list", "42P10"),
    ("must be BOOL", "42804"),
    ("is a view, and", "42809"),
    ("is a foreign table", "42809"),
    ("more than one row", "21000"),
    ("still owns", "2BP01"),
    ("is GENERATED ALWAYS", "428C9"),
    ("the setting ", "55P02"),
];

impl Error {
    /// PostgreSQL's five characters for this kind of error.
    pub fn sqlstate(&self) -> &'static str {
        let by_words = |message: &str| {
            BY_WORDS.iter().find(|(words, _)| message.contains(words)).map(|it| it.1)
        };
        match self {
            Error::Syntax { .. } => "42601",
            Error::Invalid { message } => {
                match (message.split(' ').next(), message.rsplit(' ').next()) {
                    (Some("schema"), Some("exist")) => "3F000",
                    (Some("schema"), Some("exists")) => "42P06",
                    (Some("database"), Some("exist")) => "3D000",
                    (Some("database"), Some("exists")) => "42P04",
                    (Some("column"), Some("exists")) => "42701",
                    (Some("column"), Some("exist")) => "42703",
                    (_, Some("exist")) => "42704",
                    _ => by_words(message).unwrap_or("42000"),
                }
            }
            Error::Unsupported { .. } => "0A000",
            Error::UnknownColumn { .. } => "42703",
            Error::UnknownTable { .. } => "42P01",
            Error::Overflow { .. } => "22003",
            Error::DivisionByZero => "22012",
            Error::BadValue { message } => by_words(message).unwrap_or("22P02"),
            Error::TextTooLong { .. } => "22001",
            Error::NullNotAllowed { .. } => "23502",
            Error::DuplicateKey { .. } => "23505",
            Error::Denied { .. } => "42501",
            Error::ReadOnly => "25006",
            Error::TransactionFailed | Error::RolledBack => "25P02",
            Error::TransactionState { is_open: true, .. } => "25001",
            Error::TransactionState { is_open: false, .. } => "25P01",
            Error::UnknownSavepoint { .. } => "3B001",
            Error::UpkeepMustWait | Error::LockTimeout => "55P03",
            Error::Damaged { .. } => "XX001",
            Error::NoFiles { .. } => "58P01",
            Error::File { .. } | Error::TooManyBadRows { .. } | Error::PastSample { .. } => "22P04",
            Error::FileWrite { .. } | Error::SpoolRead { .. } => "58030",
            Error::UnknownSetting { .. } => "42704",
            Error::BadSetting { .. } => "22023",
            Error::PastLimit { .. } => "54000",
            Error::SpoolLimit { .. } => "53400",
            Error::SpoolWrite { .. } => "53100",
            Error::Cancelled | Error::Stopped { .. } | Error::TimedOut { .. } => "57014",
            Error::ShuttingDown | Error::Terminated { .. } => "57P01",
            Error::Storage(stored) => of_storage(stored),
            Error::Gpu(GpuError::OverBudget { .. } | GpuError::OutOfMemory { .. }) => "53200",
            Error::Gpu(_) => "58000",
            Error::Internal { .. } => "XX000",
        }
    }

    /// Where in the statement's text the error is, in characters from 1, if that is known.
    pub fn position(&self, sql: &str) -> Option<usize> {
        let offset = match self {
            Error::Syntax { message } if message.ends_with("found: EOF") => sql.trim_end().len(),
            Error::Syntax { message } => {
                let (line, column) = message.rsplit_once("Line: ")?.1.split_once(", Column: ")?;
                let column: usize =
                    column.split(|own: char| !own.is_ascii_digit()).next()?.parse().ok()?;
                let before =
                    sql.split_inclusive('\n').take(line.parse::<usize>().ok()?.checked_sub(1)?);
                return Some(before.map(|line| line.chars().count()).sum::<usize>() + column);
            }
            Error::UnknownColumn { name, .. } | Error::UnknownTable { name } => {
                let last = name.rsplit('.').next()?;
                let is_it = |token: &Token| matches!(token, Token::Word(word) if word.value.eq_ignore_ascii_case(last));
                spanned_tokens(sql).into_iter().find(|(token, _)| is_it(token))?.1.start
            }
            _ => return None,
        };
        Some(sql[..offset].chars().count() + 1)
    }
}

fn of_storage(error: &Stored) -> &'static str {
    use DefinitionKind::{ForeignTable, Function, Grant, Schema, View};
    match error {
        Stored::TableExists { .. } => "42P07",
        Stored::DefinitionExists { name } => match name.kind {
            View | ForeignTable => "42P07",
            Function => "42723",
            Schema => "42P06",
            Grant => "40001",
            _ => "42710",
        },
        Stored::NoDefinition { name } => match name.kind {
            View | ForeignTable => "42P01",
            Function => "42883",
            Schema => "3F000",
            Grant => "40001",
            _ => "42704",
        },
        Stored::Conflict { .. } | Stored::TableGone { .. } | Stored::ChunkMismatch { .. } => {
            "40001"
        }
        Stored::SchemaInUse { .. } => "2BP01",
        Stored::Damaged { .. } => "XX001",
        Stored::Interrupted => "57014",
        Stored::NotEmpty { .. } => "58P02",
        Stored::Io { cause, .. } if cause.kind() == std::io::ErrorKind::StorageFull => "53100",
        Stored::Io { .. } | Stored::CommitInDoubt { .. } => "58030",
        _ => "XX000",
    }
}
