//! A table's definition while CREATE TABLE or ALTER TABLE works on it: its columns and keys.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use penstock_storage::{ColumnDef, ColumnId, ColumnType, Shape};

use super::reader::Reader;
use crate::plan::{TableRef, types};
use crate::sql::type_names::column_type;
use crate::sql::{Binder, convert};
use crate::table::{COMPRESSIONS, ColumnOptions, Key, KeyKind, Options};
use crate::{Error, Result};

/// As in PostgreSQL.
const MAX_COLUMNS: usize = 1600;

pub struct Draft {
    pub shape: Shape,
    pub options: Options,
    pub notices: Vec<String>,
    /// Keys may be written before their columns, so names are looked up last.
    keys: Vec<(Option<String>, KeyKind, Vec<String>, bool)>,
    pub cluster_by: Option<Vec<String>>,
}

impl Draft {
    pub fn new(name: TableRef) -> Draft {
        let shape = Shape::new(name.schema, name.name, Vec::new());
        Draft {
            shape,
            options: Options::default(),
            notices: Vec::new(),
            keys: Vec::new(),
            cluster_by: None,
        }
    }

    pub fn of(shape: &Shape) -> Result<Draft> {
        let options = Options::of(shape)?;
        Ok(Draft {
            shape: shape.clone(),
            options,
            notices: Vec::new(),
            keys: Vec::new(),
            cluster_by: None,
        })
    }

    pub fn column(&mut self, name: &str) -> Result<&mut ColumnDef> {
        let position = column_position(&self.shape, name)?;
        Ok(&mut self.shape.columns[position])
    }

    pub fn add_column(&mut self, name: String, column_type: ColumnType) -> Result<&mut ColumnDef> {
        if self.shape.columns.len() == MAX_COLUMNS {
            return Err(Error::PastLimit {
                what: "the number of a table's columns",
                limit: MAX_COLUMNS,
            });
        }
        if self.column(&name).is_ok() {
            return Err(named_twice(&name));
        }
        let id = ColumnId(self.shape.next_column);
        self.shape.next_column += 1;
        Ok(self.shape.columns.push_mut(ColumnDef { id, name, column_type, nullable: true }))
    }

    /// Adds a column that holds values of that type.
    pub fn add_column_for(&mut self, name: &str, data_type: &DataType) -> Result<&mut ColumnDef> {
        let unsupported = || {
            Error::unsupported(format!(
                "storing column \"{name}\" of type {}",
                types::name(data_type)
            ))
        };
        self.add_column(name.to_owned(), types::to_column(data_type).ok_or_else(unsupported)?)
    }

    /// Reads `name type option...`.
    pub fn read_column(&mut self, reader: &mut Reader) -> Result<ColumnDef> {
        let (name, mut own) = (reader.name()?, ColumnOptions::default());
        let serial = reader.eat_any(&["SMALLSERIAL", "SERIAL", "BIGSERIAL"]);
        let column_type = match serial {
            Some("SMALLSERIAL") => ColumnType::SmallInt,
            Some("SERIAL") => ColumnType::Int,
            Some(_) => ColumnType::BigInt,
            None => column_type(&reader.parse(Parser::parse_data_type)?)?,
        };
        own.identity = serial.map(|_| (1, 1));
        let mut nullable = true;
        loop {
            let key_name = reader.eat("CONSTRAINT").then(|| reader.name()).transpose()?;
            if let Some(words) = reader.eat_any(&["NOT NULL", "NULL"]) {
                nullable = words == "NULL";
            } else if reader.eat("DEFAULT") {
                own.default = Some(reader.expression_text()?);
            } else if let Some(identity) = read_identity(reader)? {
                own.identity = Some(identity);
            } else if let Some(words) = reader.eat_any(&["PRIMARY KEY", "UNIQUE KEY", "UNIQUE"]) {
                let kind = if words == "PRIMARY KEY" { KeyKind::Primary } else { KeyKind::Unique };
                self.add_key(key_name, kind, vec![name.clone()], is_enforced(reader));
            } else if reader.eat("CHECK (") {
                own.compression = Some(read_compression(reader)?);
            } else if reader.sees("REFERENCES") {
                self.read_reference(reader)?;
            } else {
                break;
            }
        }
        use ColumnType::{BigInt, Int, SmallInt, TinyInt};
        if own.identity.is_some()
            && (own.default.is_some() || !matches!(column_type, TinyInt | SmallInt | Int | BigInt))
        {
            return Err(Error::invalid(format!(
                "identity column \"{name}\" must be an integer without a default"
            )));
        }
        let column = self.add_column(name, column_type)?;
        column.nullable = nullable && own.identity.is_none();
        let column = column.clone();
        self.options.columns.extend((own != ColumnOptions::default()).then_some((column.id, own)));
        Ok(column)
    }

    /// Reads a key or a constraint of the table, and returns whether one came next.
    pub fn read_key(&mut self, reader: &mut Reader) -> Result<bool> {
        let mut name = reader.eat("CONSTRAINT").then(|| reader.name()).transpose()?;
        // A column may be called `key`, and then only its type can have parentheses.
        let is_list = |ahead| {
            *reader.peek(ahead) == Token::LParen
                && !matches!(reader.peek(ahead + 1), Token::Number(..))
        };
        let is_index = (reader.sees("KEY") || reader.sees("INDEX")) && (is_list(1) || is_list(2));
        let keys = [
            "PRIMARY KEY",
            "UNIQUE KEY",
            "UNIQUE INDEX",
            "UNIQUE",
            "SORT KEY",
            "SHARD KEY",
            "FOREIGN KEY",
        ];
        let words = match reader.eat_any(if is_index { &["KEY", "INDEX"] } else { &keys }) {
            Some(words) => words,
            None if reader.sees("CHECK (") => return Err(Error::unsupported("a CHECK constraint")),
            None if name.is_some() => return Err(reader.unexpected("PRIMARY KEY or UNIQUE")),
            None => return Ok(false),
        };
        if !reader.sees("(") {
            name = Some(reader.name()?);
        }
        let columns = reader.column_names()?;
        let is_sorted = reader.eat("USING CLUSTERED COLUMNSTORE");
        reader.eat_any(&["USING HASH", "USING BTREE"]);
        match words {
            "SORT KEY" | "KEY" if is_sorted || words == "SORT KEY" => {
                self.cluster_by = Some(columns)
            }
            "SHARD KEY" => self.note_no_effect("SHARD KEY"),
            "FOREIGN KEY" => self.read_reference(reader)?,
            "PRIMARY KEY" => self.add_key(name, KeyKind::Primary, columns, is_enforced(reader)),
            "KEY" | "INDEX" => self.add_key(name, KeyKind::Index, columns, false),
            _ => self.add_key(name, KeyKind::Unique, columns, is_enforced(reader)),
        }
        Ok(true)
    }

    fn read_reference(&mut self, reader: &mut Reader) -> Result<()> {
        reader.expect("REFERENCES")?;
        reader.table_name()?;
        if reader.sees("(") {
            reader.column_names()?;
        }
        if is_enforced(reader) {
            return Err(Error::unsupported("a foreign key that does not say NOT ENFORCED"));
        }
        self.notices.push("a foreign key that is not enforced is not kept".to_owned());
        Ok(())
    }

    pub fn note_no_effect(&mut self, words: &str) {
        self.notices.push(format!("{words} changes nothing on one machine"));
    }

    pub fn add_key(
        &mut self,
        name: Option<String>,
        kind: KeyKind,
        columns: Vec<String>,
        is_enforced: bool,
    ) {
        self.keys.push((name, kind, columns, is_enforced));
    }

    /// The shape, once all of it has been checked.
    pub fn finish(mut self, binder: Binder) -> Result<(Shape, Vec<String>)> {
        if self.shape.columns.is_empty() {
            return Err(Error::invalid("a table needs at least one column"));
        }
        if let Some(names) = &self.cluster_by {
            self.options.cluster_by = self.ids(names)?;
        }
        for (name, kind, names, is_enforced) in std::mem::take(&mut self.keys) {
            let (columns, keys) = (self.ids(&names)?, &self.options.keys);
            let is_free = |name: &String| keys.iter().all(|key| key.name != *name);
            let stem = match kind {
                KeyKind::Primary => format!("{}_pkey", self.shape.name),
                KeyKind::Unique => format!("{}_{}_key", self.shape.name, names.join("_")),
                KeyKind::Index => format!("{}_{}_idx", self.shape.name, names.join("_")),
            };
            let mut made =
                [stem.clone()].into_iter().chain((1..).map(|count| format!("{stem}{count}")));
            let name = name.or_else(|| made.find(is_free)).unwrap_or_default();
            if !is_free(&name)
                || kind == KeyKind::Primary && keys.iter().any(|key| key.kind == kind)
            {
                let table = &self.shape.name;
                return Err(Error::invalid(format!(
                    "table \"{table}\" already has a primary key, or a key named \"{name}\""
                )));
            }
            if columns.is_empty() {
                return Err(Error::invalid("a key needs at least one column"));
            }
            self.options.keys.push(Key { name, kind, columns, is_enforced });
        }
        for column in &mut self.shape.columns {
            let is_primary =
                |key: &Key| key.kind == KeyKind::Primary && key.columns.contains(&column.id);
            column.nullable &= !self.options.keys.iter().any(is_primary);
            if let Some(default) = &self.options.column(column.id).default {
                convert::default_value(binder, default, column)?;
            }
        }
        let now = Some(binder.started_at.timestamp_micros());
        *if self.shape.options.is_empty() {
            &mut self.options.created
        } else {
            &mut self.options.altered
        } = now;
        Ok((self.options.stored_in(self.shape)?, self.notices))
    }

    fn ids(&self, names: &[String]) -> Result<Vec<ColumnId>> {
        let positions = column_positions(&self.shape, names)?;
        Ok(positions.into_iter().map(|position| self.shape.columns[position].id).collect())
    }
}

pub fn column_position(shape: &Shape, name: &str) -> Result<usize> {
    let position = shape.columns.iter().position(|column| column.name == name);
    position
        .ok_or_else(|| Error::invalid(format!("table \"{}\" has no column \"{name}\"", shape.name)))
}

pub fn column_positions(shape: &Shape, names: &[String]) -> Result<Vec<usize>> {
    let position = |(index, name): (usize, &String)| match names[..index].contains(name) {
        true => Err(named_twice(name)),
        false => column_position(shape, name),
    };
    names.iter().enumerate().map(position).collect()
}

pub fn named_twice(name: &str) -> Error {
    Error::invalid(format!("column \"{name}\" is named more than once"))
}

fn is_enforced(reader: &mut Reader) -> bool {
    matches!(reader.eat_any(&["ENFORCED", "NOT ENFORCED", "UNENFORCED"]), None | Some("ENFORCED"))
}

fn read_identity(reader: &mut Reader) -> Result<Option<(i64, i64)>> {
    let spellings = [
        "IDENTITY",
        "GENERATED ALWAYS AS IDENTITY",
        "GENERATED BY DEFAULT AS IDENTITY",
        "AUTO_INCREMENT",
    ];
    if reader.eat_any(&spellings).is_none() {
        return Ok(None);
    }
    let (mut start, mut step) = (1, 1);
    if reader.eat("(") {
        while !reader.eat(")") {
            match reader.eat_any(&[",", "INCREMENT BY", "INCREMENT", "START WITH", "START"]) {
                Some("," | "INCREMENT BY" | "INCREMENT") => step = reader.integer()?,
                _ => start = reader.integer()?,
            }
        }
    }
    if step == 0 {
        Err(Error::invalid("an identity's step must not be 0"))
    } else {
        Ok(Some((start, step)))
    }
}

/// The rest of SQream's `CHECK('CS "kind"')`.
fn read_compression(reader: &mut Reader) -> Result<String> {
    let kind = match reader.peek(0) {
        Token::SingleQuotedString(text) if *reader.peek(1) == Token::RParen => text
            .to_lowercase()
            .strip_prefix("cs")
            .map(|kind| kind.trim().trim_matches('"').to_owned()),
        _ => None,
    };
    let kind = kind.ok_or_else(|| Error::unsupported("a CHECK constraint"))?;
    let names = COMPRESSIONS.map(|(name, _)| name);
    if !names.contains(&kind.as_str()) {
        return Err(Error::invalid(format!(
            "there is no compression \"{kind}\"; there are {}",
            names.join(", ")
        )));
    }
    reader.parse(Parser::parse_literal_string)?;
    reader.expect(")").map(|()| kind)
}
