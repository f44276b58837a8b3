//! Makes a table's [`Summary`], with work that has a bound however many rows there are.
//!
//! The rows come from windows that are spread evenly over the table, since reading one row costs a
//! page. The same table always gives the same sample.

use crate::sketch::hash_integer;
use crate::{
    Chunk, ColumnData, ColumnDef, ColumnId, ColumnSummary, Error, Scalar, Sketch, Summary, Table,
    Values,
};

const WINDOWS: u64 = 256;
const WINDOW_ROWS: u64 = 8192;
/// From each window. In all they put a histogram's bounds within half a percent of the rows.
const PICKED_ROWS: u64 = 128;
const MAX_COMMON: usize = 100;
const HISTOGRAM_PARTS: usize = 100;
/// The rows that are kept: as many as fit `KEPT_BYTES`, within these limits.
const KEPT_ROWS: [u64; 2] = [128, 4096];
const KEPT_BYTES: u64 = 256 << 10;
const MAX_TEXT_BYTES: usize = 256;
/// A column whose values are longer on average is not sampled.
const MAX_MEAN_BYTES: u64 = 2048;
const MAX_READ_BYTES: usize = 16 << 20;
/// How much of a column is read to leave deleted rows out of its sketch.
const MAX_RECOUNTED_BYTES: u64 = 64 << 20;

/// A sampled row.
struct Pick<'a> {
    chunk: &'a Chunk,
    row: u32,
    window: u64,
}

impl Summary {
    /// It stops with [`Error::Interrupted`] once it is not wanted.
    pub fn of(table: &Table, is_wanted: &dyn Fn() -> bool) -> Result<Summary, Error> {
        let rows = table.rows() - table.deleted_rows();
        let mean_bytes = |def: &ColumnDef| table.stats(def.id).total_bytes / table.rows().max(1);
        let sampled =
            table.columns.iter().filter(|def| rows > 0 && mean_bytes(def) <= MAX_MEAN_BYTES);
        let row_bytes = sampled.clone().map(|def| 5 + mean_bytes(def).min(MAX_TEXT_BYTES as u64));
        let kept = (KEPT_BYTES / row_bytes.sum::<u64>().max(1)).clamp(KEPT_ROWS[0], KEPT_ROWS[1]);
        let (picks, go_on) =
            (picks(table, rows), || is_wanted().then_some(()).ok_or(Error::Interrupted));
        let column = |def: &ColumnDef| {
            let values = read(&picks, def.id, &go_on)?;
            let distinct = distinct(table, def.id, &go_on)?.min(rows);
            let sample = evenly(values.len() as u64, kept).map(|index| &values[index as usize]);
            let sample = column_data(def, sample);
            let windows = picks.iter().map(|pick| pick.window);
            let seen = values.iter().zip(windows).filter_map(|(it, at)| Some((it.as_ref()?, at)));
            Ok(describe(def, seen.collect(), picks.len(), [rows, distinct], sample))
        };
        let columns = sampled.map(column).collect::<Result<_, Error>>()?;
        Ok(Summary { rows, churn: table.churn(), columns })
    }
}

/// One number from each of `count` equal parts of `0..len`, or all if there are fewer. A fixed
/// stride would fall in step with rows that repeat.
fn evenly(len: u64, count: u64) -> impl Iterator<Item = u64> + Clone {
    let count = count.min(len);
    (0..count).map(move |part| {
        let [start, end] = [part, part + 1].map(|it| cut(len, it, count));
        start + hash_integer((len ^ start).into()) % (end - start)
    })
}

fn cut(len: u64, part: u64, parts: u64) -> u64 {
    (u128::from(len) * u128::from(part) / u128::from(parts)) as u64
}

fn picks(table: &Table, live_rows: u64) -> Vec<Pick<'_>> {
    let covered = live_rows.min(WINDOWS * WINDOW_ROWS);
    let mut wanted = evenly(covered, WINDOWS * PICKED_ROWS)
        .map(|place| {
            let window = place / WINDOW_ROWS;
            (place + cut(live_rows - covered, window, WINDOWS - 1), window)
        })
        .peekable();
    let (mut picks, mut first) = (Vec::new(), 0);
    for chunk in table.chunks() {
        let end = first + u64::from(chunk.rows - chunk.deleted_rows());
        let mut live = None;
        while let Some((place, window)) = wanted.next_if(|(place, _)| *place < end) {
            let row = match chunk.deleted() {
                Some(_) => {
                    live.get_or_insert_with(|| live_rows_of(chunk))[(place - first) as usize]
                }
                None => (place - first) as u32,
            };
            picks.push(Pick { chunk, row, window });
        }
        first = end;
    }
    picks
}

fn live_rows_of(chunk: &Chunk) -> Vec<u32> {
    (0..chunk.rows).filter(|row| !chunk.deleted().is_some_and(|it| it.get(*row as usize))).collect()
}

type GoOn<'a> = &'a dyn Fn() -> Result<(), Error>;

fn read(picks: &[Pick], column: ColumnId, go_on: GoOn) -> Result<Vec<Option<Scalar>>, Error> {
    let mut values = Vec::with_capacity(picks.len());
    for own in picks.chunk_by(|a, b| a.chunk.id == b.chunk.id) {
        let (chunk, rows) = (own[0].chunk, own.iter().map(|pick| pick.row).collect::<Vec<_>>());
        for rows in rows.chunks(rows_at_once(chunk, column)) {
            let (data, _) = go_on().and_then(|()| chunk.read_rows(column, rows))?;
            values.extend((0..rows.len()).map(|row| data.scalar(row).map(shortened)));
        }
    }
    Ok(values)
}

fn rows_at_once(chunk: &Chunk, column: ColumnId) -> usize {
    (MAX_READ_BYTES / (16 + chunk.stats(column).longest_bytes as usize)).max(1)
}

fn shortened(value: Scalar) -> Scalar {
    match value {
        Scalar::Bytes(bytes) if bytes.len() > MAX_TEXT_BYTES => {
            let starts_character = |end: &usize| bytes[*end] & 0xc0 != 0x80;
            Scalar::Bytes(bytes[..(0..=MAX_TEXT_BYTES).rfind(starts_character).unwrap_or(0)].into())
        }
        short => short,
    }
}

/// A chunk's own sketch has the values of its deleted rows too.
fn distinct(table: &Table, column: ColumnId, go_on: GoOn) -> Result<u64, Error> {
    let (mut sketch, mut recounted_bytes) = (Sketch::new(), 0);
    for chunk in table.chunks() {
        let stats = chunk.stats(column);
        if chunk.deleted_rows() == 0 || recounted_bytes > MAX_RECOUNTED_BYTES {
            sketch.merge(&stats.distinct);
            continue;
        }
        recounted_bytes += 4 * u64::from(chunk.rows) + stats.total_bytes;
        for rows in live_rows_of(chunk).chunks(rows_at_once(chunk, column)) {
            let (data, _) = go_on().and_then(|()| chunk.read_rows(column, rows))?;
            sketch.merge(&Sketch::of_scalars((0..rows.len()).filter_map(|row| data.scalar(row))));
        }
    }
    Ok(sketch.estimate())
}

fn column_data<'a>(
    def: &ColumnDef,
    values: impl Iterator<Item = &'a Option<Scalar>> + Clone,
) -> ColumnData {
    let validity = values.clone().any(Option::is_none);
    let validity = validity.then(|| values.clone().map(Option::is_some).collect());
    let bytes = |value: &'a Option<Scalar>| match value {
        Some(Scalar::Bytes(bytes)) => &bytes[..],
        _ => &[],
    };
    let values = match def.column_type.is_bytes() {
        true => Values::Bytes(values.map(bytes).collect()),
        false => {
            Values::narrowest(values.map(|it| it.as_ref().and_then(integer).unwrap_or(0)).collect())
        }
    };
    ColumnData { values, validity }
}

fn integer(value: &Scalar) -> Option<i128> {
    if let Scalar::Integer(value) = value { Some(*value) } else { None }
}

/// `seen` are the values that were not NULL in `picked` rows, each with its window.
fn describe(
    def: &ColumnDef,
    mut seen: Vec<(&Scalar, u64)>,
    picked: usize,
    [rows, distinct]: [u64; 2],
    sample: ColumnData,
) -> ColumnSummary {
    seen.sort_unstable();
    let mut groups: Vec<_> = seen.chunk_by(|a, b| a.0 == b.0).collect();
    let is_whole = picked as u64 == rows;
    let distinct = if is_whole { groups.len() as u64 } else { distinct.max(groups.len() as u64) };
    let usual = seen.len() as f64 / distinct.max(1) as f64;
    // Where rows lie between the windows, a value that fills one may be nowhere else.
    let least_windows = if rows > WINDOWS * WINDOW_ROWS { 3 } else { 1 };
    groups.retain(|group| {
        let stands_out = group.len() as f64 > 1.25 * usual + 4.0 * usual.sqrt() + 3.0;
        (stands_out || distinct <= MAX_COMMON as u64)
            && group.chunk_by(|a, b| a.1 == b.1).count() >= least_windows
    });
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups.truncate(MAX_COMMON);
    groups.sort_by_key(|group| group[0].0);

    let is_common = |value: &&Scalar| groups.binary_search_by_key(value, |it| it[0].0).is_ok();
    let rest: Vec<_> = seen.iter().map(|it| it.0).filter(|value| !is_common(value)).collect();
    let bound =
        |part| integer(rest.get(rest.len().saturating_sub(1) * part / HISTOGRAM_PARTS).copied()?);
    let share = |count: usize| count as f64 / picked as f64;
    ColumnSummary {
        id: def.id,
        column_type: def.column_type,
        distinct,
        null_share: share(picked - seen.len()),
        common: groups.iter().map(|group| (group[0].0.clone(), share(group.len()))).collect(),
        rest_share: share(rest.len()),
        histogram: (0..=HISTOGRAM_PARTS).filter_map(bound).collect(),
        sample,
    }
}
