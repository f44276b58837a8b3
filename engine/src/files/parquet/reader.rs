//! Reading row groups. Each partition has a run of them, so that a load keeps the files' order.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};

use datafusion::arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::decoder::{BATCH_ROWS, Decoder, checked};
use super::footer::Footer;
use super::groups::{Group, Matched};
use super::late::{self, LateGroup};
use crate::exec::{self, BatchStream, LateStream, Producer};
use crate::files::file_error;
use crate::files::scan::Scan;
use crate::monitor::{Counters, Stage};
use crate::{Error, Result};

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
    scan.statement.bulletin.expect_bytes(groups.iter().map(|it| it.bytes(&it.file.mask)).sum());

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

impl Reader {
    /// The batches of a partition. `open` returns what makes a batch of some of a group's rows.
    fn batches<T: Send + 'static, F>(
        self: Arc<Self>,
        partition: usize,
        open: impl Fn(Arc<Scan>, Group) -> Result<F> + Send + 'static,
    ) -> BoxStream<'static, Result<T>>
    where
        F: FnMut(Range<u64>) -> Result<(usize, T)> + Send + 'static,
    {
        let (groups, last) = (stream::iter(self.partitions[partition].clone()), self.clone());
        let read_group = move |group: Group| {
            let (scan, counters) = (self.scan.clone(), self.counters.clone());
            let (Range { start, end }, bytes) =
                (group.wanted.clone(), group.bytes(&group.file.mask));
            let bytes_before =
                move |row| (bytes as f64 * ((row - start) as f64 / (end - start) as f64)) as u64;
            let mut read = counters.timed(|| open(scan.clone(), group))?;
            let batch = move |first: u64| {
                scan.statement.cancellation.check()?;
                let rows = first..end.min(first + BATCH_ROWS as u64);
                scan.statement.bulletin.add_read(bytes_before(rows.end) - bytes_before(first));
                let (rows, batch) = counters.timed(|| read(rows))?;
                counters.emit(rows as u64, 1);
                Ok((rows > 0).then_some(batch))
            };
            let batches = (start..end).step_by(BATCH_ROWS).map(batch);
            Ok::<_, Error>(exec::cooperative(batches.filter_map(Result::transpose)))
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

/// What reads all the scan's columns of some rows, which follow those that it read last.
fn whole_rows(
    scan: Arc<Scan>,
    group: Group,
) -> Result<impl FnMut(Range<u64>) -> Result<(usize, RecordBatch)>> {
    let mask = group.file.mask.clone();
    scan.counters(Stage::Main).add_read(group.bytes(&mask));
    let mut decoder = Decoder::open(&group, group.source(&scan.place)?, mask, group.wanted.start)?;
    Ok(move |rows: Range<u64>| {
        let batch = decoder.next(&group)?.slice(0, (rows.end - rows.start) as usize);
        let places = scan.wanted.iter().zip(&group.file.order);
        let columns: Vec<_> = places.map(|(at, position)| (*at, batch.column(*position))).collect();
        checked(&scan, &group, &columns, rows, |values, rows| {
            Ok((rows, scan.batch(&group.file.footer.file, values, rows)?))
        })
    })
}

impl Producer for Reader {
    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn stream(self: Arc<Self>, partition: usize) -> BatchStream {
        self.batches(partition, whole_rows)
    }

    fn late_stream(self: Arc<Self>, partition: usize) -> Option<LateStream> {
        let open = |scan, group| {
            let group = LateGroup::open(scan, group)?;
            Ok(move |rows| Ok(group.batch(rows)).map(|batch| (batch.rows, batch)))
        };
        late::suits(&self.scan).then(|| self.batches(partition, open))
    }
}
