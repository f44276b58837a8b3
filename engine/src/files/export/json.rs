//! Rows as JSON objects.

use datafusion::arrow::array::{
    Array, AsArray, ListArray, RecordBatch, StringViewArray, StructArray,
};
use datafusion::arrow::datatypes::{DataType, Fields, Schema};

use crate::exec::text::TextColumn;
use crate::{Error, Result};

/// Prints rows as JSON objects, in UTF-8.
///
/// Numbers keep all their digits, lists and structs nest, and all else is a string. Text of
/// Arrow's extension type `arrow.json` is printed as it is.
pub struct JsonPrinter {
    keys: Vec<Vec<u8>>,
}

pub(crate) enum Column<'a> {
    Scalar {
        text: TextColumn<'a>,
        is_bare: bool,
    },
    /// Text that is JSON already.
    Raw(&'a StringViewArray),
    List(&'a ListArray, Box<Column<'a>>),
    Struct(&'a StructArray, JsonPrinter, Vec<Column<'a>>),
}

impl JsonPrinter {
    pub fn new(schema: &Schema) -> JsonPrinter {
        JsonPrinter::of(schema.fields())
    }

    fn of(fields: &Fields) -> JsonPrinter {
        let key = |name: &str| format!("{}:", serde_json::Value::from(name)).into_bytes();
        JsonPrinter { keys: fields.iter().map(|field| key(field.name())).collect() }
    }

    /// Appends an object for each row, between `before` and `after`.
    pub fn rows(
        &self,
        batch: &RecordBatch,
        before: &str,
        after: &str,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let typed = batch.columns().iter().zip(batch.schema_ref().fields());
        let columns = typed.map(|(array, field)| match array.as_string_view_opt() {
            Some(texts) if field.extension_type_name() == Some("arrow.json") => {
                Ok(Column::Raw(texts))
            }
            _ => Column::new(array.as_ref()),
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            out.extend_from_slice(before.as_bytes());
            self.object(&columns, row, out)?;
            out.extend_from_slice(after.as_bytes());
        }
        Ok(())
    }

    fn object(&self, columns: &[Column], row: usize, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        for (position, (key, column)) in self.keys.iter().zip(columns).enumerate() {
            out.extend((position > 0).then_some(b','));
            out.extend_from_slice(key);
            column.print(row, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}

impl Column<'_> {
    pub fn new(array: &dyn Array) -> Result<Column<'_>> {
        Ok(match array.data_type() {
            DataType::List(_) => {
                let lists = array.as_list();
                Column::List(lists, Box::new(Column::new(lists.values().as_ref())?))
            }
            DataType::Struct(fields) => {
                let columns =
                    array.as_struct().columns().iter().map(|own| Column::new(own.as_ref()));
                Column::Struct(
                    array.as_struct(),
                    JsonPrinter::of(fields),
                    columns.collect::<Result<_>>()?,
                )
            }
            other => Column::Scalar {
                text: TextColumn::new(array)?,
                is_bare: other.is_numeric() || *other == DataType::Boolean,
            },
        })
    }

    pub fn print(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Column::Scalar { text: column, is_bare } if !column.is_null(row) => {
                if let Some(text) = column.text(row) {
                    return string(text, out);
                }
                let start = out.len();
                column.print(row, out)?;
                // JSON has no NaN or Infinity, so those are strings.
                if !is_bare || matches!(out.last(), Some(b'N' | b'y')) {
                    let printed = out.split_off(start);
                    string(&String::from_utf8_lossy(&printed), out)?;
                }
            }
            Column::Raw(texts) if texts.is_valid(row) => out.extend(texts.value(row).bytes()),
            Column::List(lists, items) if lists.is_valid(row) => {
                let (first, end) =
                    (lists.offsets()[row] as usize, lists.offsets()[row + 1] as usize);
                out.push(b'[');
                for item in first..end {
                    out.extend((item > first).then_some(b','));
                    items.print(item, out)?;
                }
                out.push(b']');
            }
            Column::Struct(structs, printer, columns) if structs.is_valid(row) => {
                printer.object(columns, row, out)?
            }
            _ => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}

fn string(text: &str, out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(out, text).map_err(|error| Error::internal(error.to_string()))
}
