//! A run of rows on its way through a pipeline.
//!
//! Selecting rows copies and decodes nothing. Each column remembers where its values lie and which
//! of them the batch has, and fetches them when a step first reads it. So a column that is only
//! needed after a selective filter or join is decoded for the survivors alone, and every
//! operation sees plain, dense vectors.

use std::sync::{Arc, OnceLock};

use super::{BATCH_ROWS, Buffer, DecodeClock, Lane, Mask, StoredColumn, Vector, loops, with_lane};
use crate::exec::LateColumn;
use crate::plan::{Class, Var};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Batch {
    rows: usize,
    columns: Vec<Column>,
}

#[derive(Clone)]
struct Column {
    var: Var,
    source: Source,
    /// The batch's rows among the source's, unless they are its first ones.
    picks: Option<Arc<Picks>>,
}

#[derive(Clone)]
enum Source {
    Vector(Arc<Vector>),
    Stored { column: Arc<StoredColumn>, first_row: usize },
    Late { column: Arc<LateColumn>, clock: Arc<DecodeClock> },
    RowIds { first: u64, class: Class },
}

/// A list of row numbers, or a selection from such a list that is worked out when first read.
pub struct Picks {
    rows: OnceLock<Buffer<u32>>,
    len: usize,
    /// A list, and the positions in it.
    composed_of: Option<(Arc<Picks>, Arc<Picks>)>,
}

impl Picks {
    pub fn new(rows: Buffer<u32>) -> Arc<Picks> {
        Arc::new(Picks { len: rows.len(), rows: rows.into(), composed_of: None })
    }

    /// The entries of this list at `positions`.
    pub fn at(self: &Arc<Self>, positions: &Arc<Picks>) -> Arc<Picks> {
        let composed_of = Some((self.clone(), positions.clone()));
        Arc::new(Picks { rows: OnceLock::new(), len: positions.len, composed_of })
    }

    pub fn rows(&self) -> &[u32] {
        self.rows.get_or_init(|| {
            let parts = self.composed_of.as_ref();
            parts.map(|(list, positions)| list.look_up(positions.rows())).unwrap_or_default()
        })
    }

    /// Goes through a chain of selections from its short end, so the longer lists are never made.
    fn look_up(&self, wanted: &[u32]) -> Buffer<u32> {
        match (self.rows.get(), &self.composed_of) {
            (None, Some((list, positions))) => list.look_up(&positions.look_up(wanted)),
            _ => loops::take(self.rows(), wanted),
        }
    }
}

impl Batch {
    pub fn new(rows: usize) -> Batch {
        Batch { rows, columns: Vec::new() }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn add(&mut self, var: Var, vector: Arc<Vector>) {
        self.columns.push(Column { var, source: Source::Vector(vector), picks: None });
    }

    /// Adds the values of `vector` at `picks`, which may come in any order.
    pub fn add_picked(&mut self, var: Var, vector: Arc<Vector>, picks: Arc<Picks>) {
        self.columns.push(Column { var, source: Source::Vector(vector), picks: Some(picks) });
    }

    /// `first_row` starts a block.
    pub fn add_stored(&mut self, var: Var, column: Arc<StoredColumn>, first_row: usize) {
        self.columns.push(Column {
            var,
            source: Source::Stored { column, first_row },
            picks: None,
        });
    }

    pub fn add_late(&mut self, var: Var, column: Arc<LateColumn>, clock: Arc<DecodeClock>) {
        self.columns.push(Column { var, source: Source::Late { column, clock }, picks: None });
    }

    pub fn add_row_ids(&mut self, var: Var, first: u64, class: Class) {
        self.columns.push(Column { var, source: Source::RowIds { first, class }, picks: None });
    }

    /// Drops the columns that are not among the `sorted` ones.
    pub fn retain(&mut self, sorted: &[Var]) {
        self.columns.retain(|column| sorted.binary_search(&column.var).is_ok());
    }

    pub fn column(&mut self, var: Var) -> Result<Arc<Vector>> {
        let column = self.columns.iter_mut().find(|column| column.var == var);
        let column = column.ok_or_else(|| Error::internal(format!("no input has {var:?}")))?;
        let picks = column.picks.as_deref().map(Picks::rows);
        let vector = Arc::new(match (&column.source, picks) {
            (Source::Vector(vector), None) => return Ok(vector.clone()),
            (Source::Vector(vector), Some(picks)) => vector.take(picks)?,
            (Source::Stored { column, first_row }, _) => {
                column.read(*first_row, self.rows, picks)?
            }
            (Source::Late { column, clock }, _) => {
                let all = Vector::from_carrier(clock.timed(|| column.values())?);
                match picks {
                    Some(picks) => all.take(picks)?,
                    None => all,
                }
            }
            (&Source::RowIds { first, class }, _) => {
                let all = picks.is_none().then(|| loops::count_from(0, self.rows));
                let rows = picks.or(all.as_deref()).unwrap_or_default();
                let id = move |row: u32| (first + u64::from(row)) as i64;
                with_lane!(class, T => Vector::of(loops::map(rows, |row| id(row).cast::<T>()), None))
            }
        });
        (column.source, column.picks) = (Source::Vector(vector.clone()), None);
        Ok(vector)
    }

    /// The column and the first row, if `var` is a run of stored rows that is still encoded.
    pub fn encoded(&self, var: Var) -> Option<(&StoredColumn, usize)> {
        match self.columns.iter().find(|column| column.var == var)? {
            Column { source: Source::Stored { column, first_row }, picks: None, .. } => {
                Some((column, *first_row))
            }
            _ => None,
        }
    }

    /// The rows at `picks`, which must not descend but may repeat.
    pub fn select(mut self, picks: &Arc<Picks>) -> Batch {
        // Columns that came from one place share their list, before and after.
        let mut composed: Vec<(Arc<Picks>, Arc<Picks>)> = Vec::new();
        for column in &mut self.columns {
            column.picks = Some(match column.picks.take() {
                None => picks.clone(),
                Some(old) => match composed.iter().find(|(known, _)| Arc::ptr_eq(known, &old)) {
                    Some((_, new)) => new.clone(),
                    None => {
                        let new = old.at(picks);
                        composed.push((old, new.clone()));
                        new
                    }
                },
            });
        }
        self.rows = picks.len;
        self
    }

    pub fn filter(self, kept: &Mask) -> Batch {
        match kept.count() {
            count if count == self.rows => self,
            0 => Batch::default(),
            _ => self.select(&Picks::new(kept.rows())),
        }
    }
}

/// A batch, and which of its rows count. Steps hand these on, because where most rows survive,
/// computing on the others too costs less than selecting.
#[derive(Default)]
pub struct Marked {
    batch: Batch,
    kept: Option<Mask>,
    rows: usize,
}

impl Marked {
    pub fn new(batch: Batch, kept: Option<Mask>) -> Marked {
        let rows = kept.as_ref().map_or(batch.rows, Mask::count);
        Marked { kept: kept.filter(|_| rows < batch.rows), batch, rows }
    }

    /// How many rows count.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// See [`Batch::retain`].
    pub fn retain(&mut self, sorted: &[Var]) {
        self.batch.retain(sorted);
    }

    /// Just the rows that count.
    pub fn select(self) -> Batch {
        self.select_if(|_, _| true).0
    }

    /// Selects if `wanted(rows that count, all rows)`, and otherwise returns the marks too.
    pub fn select_if(self, wanted: impl FnOnce(usize, usize) -> bool) -> (Batch, Option<Mask>) {
        match self.kept {
            Some(kept) if wanted(self.rows, self.batch.rows) => (self.batch.filter(&kept), None),
            kept => (self.batch, kept),
        }
    }
}

impl From<Batch> for Marked {
    fn from(batch: Batch) -> Marked {
        Marked::new(batch, None)
    }
}

/// Cuts vectors of any length into batches.
#[derive(Default)]
pub struct Slices {
    columns: Vec<(Var, Arc<Vector>)>,
    rows: usize,
    next_row: usize,
}

impl Slices {
    pub fn new(columns: Vec<(Var, Arc<Vector>)>, rows: usize) -> Slices {
        Slices { columns, rows, next_row: 0 }
    }
}

impl Iterator for Slices {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let rows = self.next_row..self.rows.min(self.next_row + BATCH_ROWS);
        if rows.is_empty() {
            return None;
        }
        self.next_row = rows.end;
        let mut batch = Batch::new(rows.len());
        for (var, vector) in &self.columns {
            let is_whole = rows.len() == self.rows;
            batch.add(
                *var,
                if is_whole { vector.clone() } else { vector.slice(rows.clone()).into() },
            );
        }
        Some(batch)
    }
}
