//! What a declared column asks of its values besides their type.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::Decimal128Type;

use super::rejects::shown;
use crate::exec::carrier;
use crate::plan::Class;
use crate::plan::files::FileColumn;

/// The rows that are NULL, too long or out of range against the column's word, each with the cause.
pub fn violations(values: &ArrayRef, column: &FileColumn) -> Vec<(usize, String)> {
    let mut found = Vec::new();
    if !column.nullable && values.null_count() > 0 {
        let nulls = (0..values.len()).filter(|row| values.is_null(*row));
        found.extend(nulls.map(|row| (row, "it is NULL, and the column is NOT NULL".to_owned())));
    }
    if let Some((most, texts)) = column.max_chars.zip(values.as_string_view_opt()) {
        for (row, _) in texts.lengths().enumerate().filter(|(_, bytes)| *bytes > most) {
            if texts.is_valid(row) && texts.value(row).chars().count() > most as usize {
                found.push((
                    row,
                    format!("{} is too long for TEXT({most})", shown(texts.value(row))),
                ));
            }
        }
    }
    if let Some(unsigned) = column.unsigned
        && let Ok(wide) = carrier::from_sql(values, Class::I128)
    {
        let numbers = wide.as_primitive::<Decimal128Type>().iter().enumerate();
        for (row, number) in numbers.filter_map(|(row, number)| Some((row, number?))) {
            if !unsigned.limit().contains(number) {
                found.push((row, format!("'{number}' is out of range for {}", unsigned.name())));
            }
        }
    }
    found
}
