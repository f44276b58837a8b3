//! The first phase of a Reduce: one worker's rows, reduced as far as is cheap.
//!
//! A key may come out in several partials, and twice in one. So the worker is free to change
//! tables at any batch, and picks by what it has seen rather than by an estimate.

use std::sync::Arc;

use super::groups::{Groups, Numbering};
use super::{Grouping, spooled};
use crate::Result;
use crate::cpu::data::{Marked, Vector};
use crate::cpu::expr::{Effort, Program};
use crate::cpu::keys::{KeyList, KeyTable, with_keys};
use crate::cpu::pipeline::Sink;
use crate::exec::Statement;
use crate::memory::{Partitioner, Reservation};
use crate::monitor::Counters;
use crate::plan::Range;

/// Keys, then what each fold saved for them.
pub type Partial = Vec<Arc<Vector>>;

/// One worker's partials for one grouping: held while the budget allows, and from then on partitioned.
pub struct Partials {
    pub held: Vec<Partial>,
    held_bytes: u64,
    /// For those, and for the tables that are open.
    pub reservation: Reservation,
    pub partitioner: Option<Partitioner>,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

/// What a pipeline's rows are reduced into.
pub struct Intake {
    pub values: Vec<Program>,
    pub feeds: Vec<Feed>,
}

/// How the rows update one grouping. The numbers are places among the intake's values.
pub struct Feed {
    pub grouping: Arc<Grouping>,
    pub keys: Vec<usize>,
    /// Each with the fold's place in the grouping.
    pub folds: Vec<(usize, Vec<usize>)>,
}

pub struct Reducer {
    intake: Arc<Intake>,
    tables: Vec<Tables>,
}

/// One worker's tables for one grouping.
struct Tables {
    /// Hashed, until enough rows have come to repay a direct-indexed one.
    main: Option<Groups>,
    /// For batches in key order, and for all while hashing gains nothing.
    runs: Option<Groups>,
    partials: Partials,
    /// What the tables may take when the budget has nothing to spare.
    room_bytes: u64,
    /// The rows that were not in key order.
    scattered_rows: usize,
    hashed_rows: usize,
    max_hashed_groups: usize,
    /// How many more rows go to `runs` before hashing is tried again.
    unhashed_rows: usize,
}

/// A hash table of this many groups stays in cache.
const CACHED_GROUPS: usize = 16 << 10;
const MAX_HASHED_GROUPS: usize = 1 << 30;
/// Runs become a partial at this many groups.
const RUN_GROUPS: usize = 60 << 10;
/// Up to this many keys, a direct-indexed table is best whatever the rows.
const SMALL_SPAN: u128 = 4 << 10;
/// Up to this many, rows that follow each other often share a key.
const TINY_SPAN: u128 = 128;
const MAX_DIRECT_BYTES: u128 = 32 << 20;
/// Clearing and scanning this many slots costs less than hashing a row.
const SLOTS_PER_ROW: u128 = 16;

impl Intake {
    fn wants_selection(&self, kept: usize, rows: usize) -> bool {
        const FOLD_COST: usize = 4;
        let is_direct = |feed: &Feed| {
            let (grouping, codec) = (&feed.grouping, &feed.grouping.codec);
            !codec.is_empty()
                && codec.range().is_some_and(|range| suits_direct(grouping, range, 0, 0))
        };
        let folds: usize = self.feeds.iter().map(|feed| feed.folds.len() + 1).sum();
        !self.feeds.iter().all(is_direct)
            || Effort::of(&self.values, FOLD_COST * folds).wants_selection(kept, rows)
    }
}

/// Whether a direct-indexed table is best for keys in `range`, after this many rows.
fn suits_direct(grouping: &Grouping, range: Range, rows: usize, room_bytes: u64) -> bool {
    let is_repaid = range.span() <= SLOTS_PER_ROW * rows as u128;
    let max_bytes = MAX_DIRECT_BYTES.min((room_bytes / 2).into());
    grouping.slot_bytes().is_some_and(|bytes| {
        range.span() <= SMALL_SPAN || is_repaid && range.span() * bytes as u128 <= max_bytes
    })
}

impl Reducer {
    pub fn new(
        intake: &Arc<Intake>,
        statement: &Arc<Statement>,
        counters: &Arc<Counters>,
    ) -> Reducer {
        let tables = |_| Tables {
            main: None,
            runs: None,
            partials: Partials {
                held: Vec::new(),
                held_bytes: 0,
                reservation: statement.memory.reservation(counters),
                partitioner: None,
                statement: statement.clone(),
                counters: counters.clone(),
            },
            room_bytes: statement.memory.room_bytes()
                / (statement.threads * intake.feeds.len()) as u64,
            scattered_rows: 0,
            hashed_rows: 0,
            max_hashed_groups: CACHED_GROUPS,
            unhashed_rows: 0,
        };
        Reducer { intake: intake.clone(), tables: intake.feeds.iter().map(tables).collect() }
    }

    /// For each feed.
    pub fn into_partials(self) -> impl Iterator<Item = Partials> {
        self.tables.into_iter().map(|tables| tables.partials)
    }
}

impl Sink for Reducer {
    fn push(&mut self, marked: Marked) -> Result<()> {
        let (mut batch, kept) =
            marked.select_if(|kept, rows| self.intake.wants_selection(kept, rows));
        let values = Program::run_all(&self.intake.values, &mut batch)?;
        for (feed, tables) in self.intake.feeds.iter().zip(&mut self.tables) {
            let columns: Vec<_> = feed.keys.iter().map(|&place| values[place].clone()).collect();
            let keys = feed.grouping.codec.encode(&columns, batch.rows())?;
            tables.choose(&feed.grouping, &keys)?.update(
                &keys,
                kept.as_ref(),
                &feed.folds,
                &values,
            )?;
            tables.keep_to_budget()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        for Tables { main, runs, partials, .. } in &mut self.tables {
            retire(main, partials)?;
            retire(runs, partials)?;
            if !partials.reserve(0)? && !partials.held.is_empty() {
                partials.spool()?;
                partials.reservation.resize(0)?;
            }
        }
        Ok(())
    }
}

impl Partials {
    /// Tries to reserve for those held and for tables of that size, which are copied when they grow.
    fn reserve(&mut self, table_bytes: u64) -> Result<bool> {
        self.reservation.try_resize(self.held_bytes + table_bytes + table_bytes / 2)
    }

    fn add(&mut self, partial: Partial) -> Result<()> {
        if let Some(partitioner) = &mut self.partitioner {
            return spooled::partition(partial, partitioner);
        }
        self.held_bytes += partial.iter().map(|vector| vector.size_bytes()).sum::<u64>();
        self.held.push(partial);
        Ok(())
    }

    pub fn spool(&mut self) -> Result<()> {
        if self.partitioner.is_none() {
            self.partitioner = Some(Partitioner::new(0, &self.statement, &self.counters)?);
        }
        for partial in std::mem::take(&mut self.held) {
            let size_bytes: u64 = partial.iter().map(|vector| vector.size_bytes()).sum();
            self.held_bytes -= size_bytes;
            self.reservation.resize(self.reservation.size_bytes().saturating_sub(size_bytes))?;
            self.add(partial)?;
        }
        Ok(())
    }
}

impl Tables {
    fn keep_to_budget(&mut self) -> Result<()> {
        let open = [&mut self.main, &mut self.runs].into_iter().flatten();
        let mut table_bytes = open.map(Groups::size_bytes).sum();
        if self.partials.reserve(table_bytes)? {
            return Ok(());
        }
        if self.partials.held_bytes + table_bytes > self.room_bytes {
            self.partials.spool()?;
        }
        if table_bytes > self.room_bytes {
            self.start_over()?;
            retire(&mut self.runs, &mut self.partials)?;
            table_bytes = 0;
        }
        self.partials.reservation.resize(self.partials.held_bytes + table_bytes)
    }

    /// The table for a batch with these keys.
    fn choose(&mut self, grouping: &Arc<Grouping>, keys: &Vector) -> Result<&mut Groups> {
        if grouping.codec.is_empty() {
            return open(&mut self.main, grouping, || Numbering::Single);
        }
        let range = grouping.codec.range();
        let is_wide = range.is_some_and(|range| range.span() > SMALL_SPAN);
        if is_wide && with_keys!(keys, keys => keys.is_sorted()) {
            return self.runs(grouping);
        }
        self.scattered_rows += keys.len();
        if let Some(range) = range
            .filter(|&range| suits_direct(grouping, range, self.scattered_rows, self.room_bytes))
        {
            if self.main.as_ref().is_some_and(Groups::is_hashed) {
                retire(&mut self.main, &mut self.partials)?;
            }
            let copy_bits = if range.span() <= TINY_SPAN { 2 } else { 0 };
            let direct = || Numbering::direct(range.min as i64, range.span() as usize, copy_bits);
            return open(&mut self.main, grouping, direct);
        }
        self.retire_if_full()?;
        if self.unhashed_rows > 0 {
            self.unhashed_rows = self.unhashed_rows.saturating_sub(keys.len());
            return self.runs(grouping);
        }
        self.hashed_rows += keys.len();
        open(&mut self.main, grouping, || {
            Numbering::Hashed(KeyTable::new(range.is_some(), keys.len()))
        })
    }

    /// A full table that hardly reduced its rows was wasted work, so for a while rows go to the
    /// merge as they are. The next try gets a larger table: once one holds all the keys, the
    /// partials stop growing with the input.
    fn retire_if_full(&mut self) -> Result<()> {
        if self.main.as_ref().map_or(0, Groups::len) < self.max_hashed_groups {
            return Ok(());
        }
        self.max_hashed_groups = MAX_HASHED_GROUPS.min(4 * self.max_hashed_groups);
        self.start_over()
    }

    fn start_over(&mut self) -> Result<()> {
        let groups = self.main.as_ref().map_or(0, Groups::len);
        if self.hashed_rows < 2 * groups {
            self.unhashed_rows = 16 * groups;
        }
        self.hashed_rows = 0;
        retire(&mut self.main, &mut self.partials)
    }

    fn runs(&mut self, grouping: &Arc<Grouping>) -> Result<&mut Groups> {
        if self.runs.as_ref().is_some_and(|runs| runs.len() >= RUN_GROUPS) {
            retire(&mut self.runs, &mut self.partials)?;
        }
        open(&mut self.runs, grouping, || {
            Numbering::Runs(KeyList::new(grouping.codec.range().is_some()))
        })
    }
}

fn open<'a>(
    table: &'a mut Option<Groups>,
    grouping: &Arc<Grouping>,
    numbering: impl FnOnce() -> Numbering,
) -> Result<&'a mut Groups> {
    match table {
        Some(groups) => Ok(groups),
        None => Ok(table.insert(Groups::new(grouping, numbering())?)),
    }
}

fn retire(table: &mut Option<Groups>, partials: &mut Partials) -> Result<()> {
    table.take().map_or(Ok(()), |groups| partials.add(groups.into_partial()?))
}
