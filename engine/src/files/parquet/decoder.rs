//! Some columns of one row group, from their pages to values that have been checked.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelectionPolicy,
};

use super::footer::guarded;
use super::groups::Group;
use super::source::Source;
use super::types;
use crate::Result;
use crate::exec::carrier::{check_limit, strict_cast};
use crate::exec::text::TextColumn;
use crate::files::constraints;
use crate::files::rejects::{BadRow, Position, shown};
use crate::files::scan::Scan;
use crate::plan::types as sql;

pub const BATCH_ROWS: usize = 8192;

pub struct Decoder {
    batches: ParquetRecordBatchReader,
    /// Counted from the file's first.
    pub next_row: u64,
}

impl Decoder {
    /// The pages before `first_row` are passed over without being decompressed.
    pub fn open(
        group: &Group,
        source: Source,
        mask: ProjectionMask,
        first_row: u64,
    ) -> Result<Decoder> {
        let batches = guarded(|| {
            let metadata = group.file.footer.arrow.clone();
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source, metadata)
                .with_row_groups(vec![group.index])
                .with_projection(mask)
                .with_row_selection_policy(RowSelectionPolicy::Selectors)
                .with_batch_size(BATCH_ROWS);
            match (first_row - group.rows.start) as usize {
                0 => builder.build(),
                skipped => builder.with_offset(skipped).build(),
            }
        });
        let batches = batches.map_err(|cause| group.damaged(&cause))?;
        Ok(Decoder { batches, next_row: first_row })
    }

    /// [`BATCH_ROWS`] rows, or the rest of the group.
    pub fn next(&mut self, group: &Group) -> Result<RecordBatch> {
        let rows = (group.rows.end - self.next_row).min(BATCH_ROWS as u64);
        let batch = guarded(|| Ok(self.batches.next().transpose()?));
        let batch = batch.map_err(|cause| group.damaged(&cause))?;
        self.next_row += rows;
        let miscounted = || group.damaged("its pages and its footer disagree on the rows");
        batch.filter(|batch| batch.num_rows() as u64 == rows).ok_or_else(miscounted)
    }
}

/// What `output` makes of `columns` and the number of their rows, less the bad ones. Each column
/// comes with its place in `Scan::inside`, and `rows` are counted from the file's first.
pub fn checked<T>(
    scan: &Scan,
    group: &Group,
    columns: &[(usize, &ArrayRef)],
    rows: Range<u64>,
    output: impl Fn(&[ArrayRef], usize) -> Result<T>,
) -> Result<T> {
    let (file, first_row, rows) = (&group.file, rows.start, (rows.end - rows.start) as usize);
    let columns = columns
        .iter()
        .map(|&(at, array)| (array, &file.footer.types[file.places[at]], &scan.inside[at]));
    // `Scan::column` checks the limits of the columns that are emitted, and only of those.
    if !scan.files.options.errors.continues {
        let clean = columns.clone().map(|(array, own, column)| {
            let is_narrow = matches!(array.data_type(), DataType::Decimal64(..))
                && *own == column.data_type
                && sql::digits(array.data_type()) == sql::digits(own);
            let values = if is_narrow {
                Arc::clone(array)
            } else {
                typed(array, own, &column.data_type).ok()?
            };
            constraints::violations(&values, column).is_empty().then_some(values)
        });
        let values: Option<Vec<ArrayRef>> = clean.collect();
        if let Some(Ok(output)) = values.map(|values| output(&values, rows)) {
            return Ok(output);
        }
    }
    let (mut all_values, mut bad) = (Vec::new(), Vec::new());
    for (array, own, column) in columns {
        let (to, mut failed) = (&column.data_type, Vec::new());
        let strictly = |array: &ArrayRef| {
            typed(array, own, to).and_then(|values| check_limit(&values).map(|()| values))
        };
        let values = types::leniently(array, to, &strictly, &mut failed)?;
        let invalid =
            |row| (row, format!("{} is not a valid {}", printed(array, row), sql::name(to)));
        let causes =
            failed.into_iter().map(invalid).chain(constraints::violations(&values, column));
        bad.extend(causes.map(|(row, cause)| (row, column.name.as_str(), cause)));
        all_values.push(values);
    }
    bad.sort_by_key(|(row, ..)| *row);
    bad.dedup_by_key(|(row, ..)| *row);
    let mut kept = vec![true; rows];
    for (row, column, cause) in &bad {
        let position = Position::Row(first_row + *row as u64 + 1);
        let (path, column) = (&file.footer.file.path, Some(*column));
        scan.rejects.bad_row(BadRow { path, position, column, cause, raw: &[] })?;
        kept[*row] = false;
    }
    let kept = BooleanArray::from(kept);
    let values = all_values.iter().map(|values| filter(values, &kept));
    output(&values.collect::<Result<Vec<_>, _>>()?, rows - bad.len())
}

/// A column as the library read it, whose type in SQL is `own`, as `to`.
fn typed(array: &ArrayRef, own: &DataType, to: &DataType) -> Result<ArrayRef> {
    let values = types::convert(array, own)?;
    if own == to {
        return Ok(values);
    }
    check_limit(&values).and_then(|()| types::convert(&values, to))
}

/// A value for a message. A date past the calendar shows as its number.
fn printed(array: &ArrayRef, row: usize) -> String {
    let print = |array: &dyn Array| {
        let mut text = String::new();
        TextColumn::new(array).ok()?.write(0, &mut text).ok().map(|_| text)
    };
    let value = array.slice(row, 1);
    let text = print(&value).or_else(|| print(&strict_cast(&value, &DataType::Int64).ok()?));
    text.map_or("its value".to_owned(), |text| shown(&text))
}
