//! Reading row groups. Each partition has a run of them, so that a load keeps the files' order.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::footer::{Footer, guarded};
use super::source::Source;
use super::{statistics, types};
use crate::exec::carrier::{check_limit, strict_cast};
use crate::exec::text::TextColumn;
use crate::exec::{self, BatchStream, Producer};
use crate::files::rejects::{BadRow, Position, shown};
use crate::files::scan::Scan;
use crate::files::{constraints, file_error, matching};
use crate::monitor::{Counters, Stage};
use crate::optimize::skip;
use crate::plan::files::FileColumn;
use crate::plan::{Expr, types as sql};
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// A file, and where the scan's columns are in it.
struct Matched {
    footer: Footer,
    /// Of each of `Scan::inside`, among the file's columns.
    places: Vec<usize>,
    mask: ProjectionMask,
    /// Of each of `Scan::wanted`, among the columns that `mask` reads.
    order: Vec<usize>,
}

#[derive(Clone)]
struct Group {
    file: Arc<Matched>,
    index: usize,
    /// Its rows, counted from the file's first.
    rows: Range<u64>,
    /// Those of them that OFFSET and LIMIT leave.
    wanted: Range<u64>,
}

struct Reader {
    partitions: Vec<Vec<Group>>,
    unfinished: AtomicUsize,
    scan: Arc<Scan>,
    counters: Arc<Counters>,
}

pub(in crate::files) fn lower(scan: Arc<Scan>) -> Result<Arc<dyn Producer>> {
    let (options, counters) = (&scan.files.options, scan.counters(Stage::Main));
    let (mut groups, mut all_groups) = (Vec::new(), 0);
    let (mut all_rows, mut allowed_rows) = (0_u64, options.limit.unwrap_or(u64::MAX));
    for footer in counters.timed(|| Footer::read_all(&scan.place, &scan.files.entries)) {
        let file = match footer.and_then(|footer| Matched::new(footer, &scan)) {
            Ok(file) => Arc::new(file),
            Err(error) => {
                scan.rejects.bad_file(error)?;
                continue;
            }
        };
        all_rows = all_rows.saturating_add(file.footer.rows());
        all_groups += file.footer.groups().len();
        let mut rows = 0..0;
        for (index, group) in file.footer.groups().iter().enumerate() {
            rows = rows.end..rows.end + group.num_rows() as u64;
            let first = options.skipped_lines.clamp(rows.start, rows.end);
            let wanted = first..first + allowed_rows.min(rows.end - first);
            allowed_rows -= wanted.end - first;
            let group = Group { file: file.clone(), index, rows: rows.clone(), wanted };
            groups.extend((!group.wanted.is_empty() && group.may_match(&scan)).then_some(group));
        }
    }
    // The plan's ranges for sums and counts rest on the number of rows.
    if all_rows > scan.files.max_rows {
        return Err(file_error(&options.location, "it changed while the statement was planned"));
    }
    counters.note(&format!("{} of {all_groups} row groups", groups.len()));
    scan.statement.bulletin.expect_bytes(groups.iter().map(Group::bytes).sum());

    let (threads, rows_of) =
        (scan.statement.threads, |group: &Group| group.wanted.end - group.wanted.start);
    let (total_rows, mut rows_before) = (groups.iter().map(rows_of).sum::<u64>(), 0);
    let mut partitions = vec![Vec::new(); threads];
    for group in groups {
        let middle = u128::from(rows_before + rows_of(&group) / 2);
        rows_before += rows_of(&group);
        partitions[(middle * threads as u128 / u128::from(total_rows)) as usize].push(group);
    }
    partitions.retain(|groups| !groups.is_empty());
    partitions.resize(partitions.len().max(1), Vec::new());
    Ok(Arc::new(Reader { unfinished: partitions.len().into(), partitions, scan, counters }))
}

impl Matched {
    fn new(footer: Footer, scan: &Scan) -> Result<Matched> {
        let (columns, options) = (&scan.inside, &scan.files.options);
        let bad = |cause| file_error(&footer.file.path, cause);
        let places = match scan.files.is_declared {
            true => matching::places(columns, &footer.names(), options),
            false => super::own_places(columns, &footer, options),
        };
        let places = places.map_err(bad)?;
        for at in &scan.wanted {
            let (column, own) = (&columns[*at], &footer.types[places[*at]]);
            if !scan.files.is_declared {
                super::wider(column, own).map_err(bad)?;
            } else if !types::is_convertible(own, &column.data_type) {
                let (name, own) = (footer.names()[places[*at]], sql::name(own));
                let wanted = sql::name(&column.data_type);
                return Err(bad(format!(
                    "its column \"{name}\" is {own}, which cannot be read as {wanted}"
                )));
            }
        }
        let wanted: Vec<usize> = scan.wanted.iter().map(|at| places[*at]).collect();
        let mut read = wanted.clone();
        read.sort_unstable();
        let order = wanted.iter().map(|own| read.partition_point(|it| it < own)).collect();
        let mask = ProjectionMask::roots(footer.arrow.parquet_schema(), wanted);
        Ok(Matched { footer, places, mask, order })
    }
}

impl Group {
    fn may_match(&self, scan: &Scan) -> bool {
        let (footer, all) = (&self.file.footer, &scan.files.all);
        let bounds = |value: &Expr| {
            let (before, [own, ..]) = all.split_at(skip::subject(value).as_var()?.0 as usize)
            else {
                return None;
            };
            let inside = before.iter().filter(|column| !column.is_partition).count();
            let place = *self.file.places.get(inside).filter(|_| !own.is_partition)?;
            statistics::bounds(footer, &footer.groups()[self.index], place, &own.data_type)
        };
        scan.files.conditions.iter().all(|condition| skip::may_hold(condition, &bounds))
    }

    /// Where the columns to read lie in the file.
    fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let columns = self.file.footer.groups()[self.index].columns().iter().enumerate();
        let read = columns.filter(|(leaf, _)| self.file.mask.leaf_included(*leaf));
        read.map(|(_, column)| column.byte_range()).map(|(start, bytes)| start..start + bytes)
    }

    fn bytes(&self) -> u64 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    fn damaged(&self, cause: &str) -> Error {
        let cause = format!("its row group {} is damaged ({cause})", self.index + 1);
        file_error(&self.file.footer.file.path, cause)
    }
}

/// A row group that is being read.
struct Cursor {
    reader: Arc<Reader>,
    group: Group,
    batches: ParquetRecordBatchReader,
    next_row: u64,
    /// What the bulletin has been told of.
    reported_bytes: u64,
}

impl Cursor {
    fn open(reader: Arc<Reader>, group: Group) -> Result<Cursor> {
        let Matched { footer, mask, .. } = group.file.as_ref();
        reader.counters.add_read(group.bytes());
        let source = Source::new(&reader.scan.place, &footer.file, group.ranges().collect());
        let source = source.map_err(|error| file_error(&footer.file.path, error))?;
        let batches = guarded(|| {
            ParquetRecordBatchReaderBuilder::new_with_metadata(source, footer.arrow.clone())
                .with_row_groups(vec![group.index])
                .with_projection(mask.clone())
                .with_batch_size(BATCH_ROWS)
                .build()
        });
        let batches = batches.map_err(|cause| group.damaged(&cause))?;
        Ok(Cursor { reader, next_row: group.rows.start, group, batches, reported_bytes: 0 })
    }

    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (scan, Group { rows, wanted, .. }) = (&self.reader.scan, &self.group);
        while self.next_row < wanted.end {
            scan.statement.cancellation.check()?;
            let batch = guarded(|| Ok(self.batches.next().transpose()?));
            let batch = batch.map_err(|cause| self.group.damaged(&cause))?;
            let start = self.next_row;
            let fits =
                |batch: &RecordBatch| (1..=rows.end - start).contains(&(batch.num_rows() as u64));
            let miscounted = || self.group.damaged("its pages and its footer disagree on the rows");
            let batch = batch.filter(fits).ok_or_else(miscounted)?;
            self.next_row += batch.num_rows() as u64;

            let (first, end) = (start.max(wanted.start), self.next_row.min(wanted.end));
            let share = (end - rows.start) as f64 / (wanted.end - rows.start) as f64;
            let bytes = (self.group.bytes() as f64 * share) as u64;
            scan.statement.bulletin.add_read(bytes - self.reported_bytes);
            self.reported_bytes = bytes;
            if first < end {
                let batch = batch.slice((first - start) as usize, (end - first) as usize);
                let batch = self.checked(&batch, first)?;
                self.reader.counters.emit(batch.num_rows() as u64, 1);
                if batch.num_rows() > 0 {
                    return Ok(Some(batch));
                }
            }
        }
        Ok(None)
    }

    /// The scan's output for `batch`, whose first row is the file's `first_row`, less its bad rows.
    fn checked(&self, batch: &RecordBatch, first_row: u64) -> Result<RecordBatch> {
        let (scan, file) = (&self.reader.scan, &self.group.file);
        let (entry, rows) = (&file.footer.file, batch.num_rows());
        let columns = scan.wanted.iter().zip(&file.order).map(|(at, position)| {
            (batch.column(*position), &file.footer.types[file.places[*at]], &scan.inside[*at])
        });
        // `Scan::batch` checks the limits of the columns that it emits, and only of those.
        if !scan.files.options.errors.continues {
            let clean = |(array, own, column): (&ArrayRef, &DataType, &FileColumn)| {
                let is_narrow = matches!(array.data_type(), DataType::Decimal64(..))
                    && *own == column.data_type
                    && sql::digits(array.data_type()) == sql::digits(own);
                let values = if is_narrow {
                    Arc::clone(array)
                } else {
                    typed(array, own, &column.data_type).ok()?
                };
                constraints::violations(&values, column).is_empty().then_some(values)
            };
            let values: Option<Vec<ArrayRef>> = columns.clone().map(clean).collect();
            if let Some(Ok(output)) = values.map(|values| scan.batch(entry, &values, rows)) {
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
            let (path, column) = (&entry.path, Some(*column));
            scan.rejects.bad_row(BadRow { path, position, column, cause, raw: &[] })?;
            kept[*row] = false;
        }
        let kept = BooleanArray::from(kept);
        let values = all_values.iter().map(|values| filter(values, &kept));
        scan.batch(entry, &values.collect::<Result<Vec<_>, _>>()?, rows - bad.len())
    }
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

impl Producer for Reader {
    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn stream(self: Arc<Self>, partition: usize) -> BatchStream {
        let (groups, last) = (stream::iter(self.partitions[partition].clone()), self.clone());
        let read_group = move |group: Group| {
            let counters = self.counters.clone();
            let mut cursor = counters.timed(|| Cursor::open(self.clone(), group))?;
            let next = move || counters.timed(|| cursor.next()).transpose();
            Ok::<_, Error>(exec::cooperative(std::iter::from_fn(next)))
        };
        let finish = stream::once(async move {
            if last.unfinished.fetch_sub(1, AcqRel) == 1 {
                last.scan.rejects.finish()
            } else {
                Ok(())
            }
        });
        let finish = finish.try_filter_map(|()| async { Ok(None) });
        groups.map(read_group).try_flatten().chain(finish).boxed()
    }
}
