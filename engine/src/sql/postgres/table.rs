//! How a table of `pg_catalog` is declared.

use datafusion::arrow::datatypes::DataType;

use super::objects::{CATALOG, Objects};
use super::tables::TABLES;
use super::types::{KNOWN, Known, PgType};
use crate::Result;
use crate::plan::{Expr, TableRef, Value, types};
use crate::sql::semantics;

pub type Rows = Result<Vec<Vec<Value>>>;

pub struct Table {
    pub oid: u32,
    pub name: &'static str,
    /// `name:type` for each, where `_type` is an array. `=text` after one gives all rows that
    /// value, and `?` makes it NULL.
    pub(super) columns: &'static str,
    /// The values of the other columns.
    pub(super) rows: fn(&Objects) -> Rows,
}

pub struct Column {
    pub name: &'static str,
    known: &'static Known,
    is_array: bool,
    constant: Option<Option<&'static str>>,
}

impl Table {
    pub fn find(name: &TableRef) -> Option<&'static Table> {
        TABLES.iter().find(|table| name.schema == CATALOG && name.name == table.name)
    }

    pub fn columns(&self) -> impl Iterator<Item = Column> + use<> {
        self.columns.split_whitespace().map(|written| {
            let (name, rest) =
                written.split_once(':').expect("each column is declared with a type");
            let (type_name, constant) = match (rest.split_once('='), rest.strip_suffix('?')) {
                (Some((type_name, text)), _) => (type_name, Some(Some(text))),
                (None, Some(type_name)) => (type_name, Some(None)),
                (None, None) => (rest, None),
            };
            let item = type_name.trim_start_matches('_');
            let known = KNOWN.iter().find(|known| known.name == item).expect("its type is known");
            Column { name, known, is_array: item != type_name, constant }
        })
    }

    pub fn rows(&self, objects: &Objects) -> Rows {
        (self.rows)(objects)
    }
}

impl Column {
    pub(super) fn pg_type(&self) -> PgType {
        let Known { oid, array_oid, size, .. } = *self.known;
        let (oid, size) = if self.is_array { (array_oid, -1) } else { (oid, size) };
        PgType { oid, size, modifier: -1 }
    }

    pub fn data_type(&self) -> DataType {
        match (self.known.name, types::of_column(self.known.ours)) {
            ("int2vector", _) => types::vector_of(DataType::Int16),
            ("oidvector", _) => types::vector_of(DataType::Int64),
            (_, item) if self.is_array => DataType::new_list(item, true),
            (_, own) => own,
        }
    }

    /// Its value in every row, still to be cast.
    pub fn constant(&self) -> Option<Expr> {
        Some(self.constant?.map_or(Expr::null(DataType::Null), semantics::text))
    }
}

/// What a row can hold.
pub trait Cell {
    fn value(self) -> Value;
}

macro_rules! cells {
    ($($kind:ty),* => |$own:ident| $value:expr) => {$(
        impl Cell for $kind {
            fn value(self) -> Value {
                let $own = self;
                $value
            }
        }
    )*};
}
cells!(i16, i32, i64, i128, u32, u64, usize => |number| Value::Int(number as i128));
cells!(&str, &String, String, char => |text| Value::Text(text.to_string()));
cells!(bool => |holds| Value::Bool(holds));
cells!(f32 => |number| Value::float(number.into()));

impl<T: Cell> Cell for Option<T> {
    fn value(self) -> Value {
        self.map_or(Value::Null, Cell::value)
    }
}

/// The text of an array.
pub fn array(items: impl IntoIterator<Item = impl ToString>) -> String {
    let quoted = |item: String| format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""));
    let items: Vec<String> = items.into_iter().map(|item| quoted(item.to_string())).collect();
    format!("{{{}}}", items.join(","))
}
