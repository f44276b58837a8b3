//! A join's build side: its rows, an index of their keys, and the payload behind the index.
//!
//! The kind of index follows from the keys' ranges and the sizes of the tables below, never from
//! how many rows passed a filter, so other literals give the same kernels. Only sizes, and
//! whether any key repeats, come from the rows themselves.

use std::sync::Arc;

use penstock_shaders::layout::{
    Addressing, Argument, JoinIndex, KeyCode, Located, RowLayout, text_keys,
};
use penstock_shaders::{
    self as shaders, Accumulator, Address, Aggregate, Arithmetic, Class, Expr, Field, Fold, Items,
    Memory, PrefixSum, Staging, Step, abi,
};

use super::collect::Rows;
use super::feed::{Booking, Stage};
use super::part::Part;
use super::{Pipeline, Run, translate};
use crate::Result;
use crate::monitor::{self, Counters};
use crate::plan::{self, Join, JoinKey, Node, Op};

/// Keys this close together get a bitmap, and a slot each, however few the rows.
const SMALL_KEY_CODES: u64 = 1 << 16;
/// A bitmap this sparse is still no larger than a hash table of the same keys.
const BITS_PER_ROW: u64 = 64;
/// Up to this sparse, unused slots cost less than looking ranks up.
const DIRECT_SLOTS_PER_ROW: u64 = 2;

/// What a kind of join needs of its table.
pub struct Needs {
    /// The build side's columns that a matching pair carries.
    pub payload: Vec<Field>,
    /// Those that are read from the build rows afterwards.
    pub kept: Vec<Field>,
    /// Each match counts, not just whether there is one.
    pub pairs: bool,
    /// The build rows themselves are emitted, by their marks.
    pub rows: bool,
    /// A column of the payload that numbers the build rows.
    pub number: Option<Field>,
}

pub struct JoinTable {
    pub index: JoinIndex,
    pub slots: u64,
    /// Where keys repeat and that matters: the payload rows of slot `s` run from word `s` of this
    /// to word `s + 1`. Otherwise a slot is itself a row.
    runs: Option<Memory>,
    payload: Option<(Memory, RowLayout)>,
    pub build: BuildRows,
}

pub struct BuildRows {
    batches: Vec<Rows>,
    pub count: u64,
    /// The rows that were dropped for a NULL key.
    pub null_keys: u64,
    pub keys: Vec<Field>,
    number: Option<Field>,
    counters: Arc<Counters>,
}

impl BuildRows {
    /// A part for each batch, under the stage that `finish` makes of the step that reads it.
    pub fn parts(&self, mut finish: impl FnMut(Step) -> Stage) -> Vec<Part> {
        let mut first = 0_u64;
        let part = |rows: &Rows| {
            let mut step = rows.step();
            if let Some(number) = &self.number {
                let position = Expr::position(Class::I32);
                let value =
                    position.apply(Arithmetic::Add, Expr::literal(first, Class::I32), Class::I32);
                step.defines.push((number.clone(), value));
            }
            first += u64::from(rows.count);
            Part {
                share: f64::from(rows.count) / self.count as f64,
                ..rows.part_under(finish(step))
            }
        };
        self.batches.iter().map(part).collect()
    }

    /// Frees the rows, apart from any that parts still read.
    pub fn release(&mut self) {
        self.batches.clear();
    }

    /// The rows that have a key, and the stage for `step` to follow them.
    fn keyed(&self, step: Step) -> (Vec<Part>, Stage) {
        let parts = self.parts(|mut step| {
            step.conditions.extend(not_null(&self.keys));
            Stage::new(step, Vec::new(), 0.0)
        });
        let booking = Booking::time_only(&self.counters);
        (parts, Stage { booking, ..Stage::new(step, Vec::new(), 0.0) })
    }
}

impl Run<'_> {
    pub(super) fn join_table(&self, node: &Node, join: &Join, needs: &Needs) -> Result<JoinTable> {
        let counters = self.counters(node, monitor::Stage::Main);
        let mut step = Step::new("The keys of the build side");
        let arguments = self.join_keys(&mut step, join, |key| &key.build)?;
        let keys: Vec<_> = arguments.iter().map(|key| KeyCode::new(key.range, false)).collect();
        let ending = (step, arguments.into_iter().map(|key| key.field).collect());
        let (codes, most_rows) = (keys[0].count(), self.largest_source(&node.inputs[1])?);
        let within = |per_row: u64| codes <= most_rows.saturating_mul(per_row).max(SMALL_KEY_CODES);
        let bitmap_words = codes.div_ceil(32);
        let is_bitmap = keys.len() == 1
            && within(BITS_PER_ROW)
            && codes < u32::MAX.into()
            && bitmap_words <= self.limits().batch_words();

        let pipeline = self.pipeline(&node.inputs[1])?;
        // A bitmap's size is known, so it fills as the rows arrive. A hash table waits for them.
        let (mut index, mut slots, build, distinct) = if is_bitmap {
            let with_ranks = self.zeroed("index", 2 * bitmap_words, &counters)?;
            let index = JoinIndex { memory: with_ranks, keys, addressing: Addressing::Direct };
            let (build, distinct) = self.build_rows(pipeline, node, ending, needs, Some(&index))?;
            (index, codes, build, distinct)
        } else {
            let (build, _) = self.build_rows(pipeline, node, ending, needs, None)?;
            let slots = 2 * build.count + 1;
            let digits: u64 = keys.iter().map(|key| u64::from(key.digit_count())).sum();
            let memory = self.zeroed("index", slots * digits, &counters)?;
            let index =
                JoinIndex { memory, keys, addressing: Addressing::Hashed { slots: slots as u32 } };
            let distinct = self.insert_keys(&index, &build)?;
            (index, slots, build, distinct)
        };

        // Rows that are kept with a NULL key count as repeats, which costs time and nothing else.
        let has_runs = needs.pairs && distinct < build.count;
        let layout = RowLayout::new(&needs.payload);
        let uses_slots = has_runs || needs.rows || layout.stride > 0;
        let is_dense = within(DIRECT_SLOTS_PER_ROW)
            && codes * u64::from(layout.stride) <= self.limits().batch_words();
        if is_bitmap && uses_slots && (has_runs || !is_dense) {
            let ranks_word = bitmap_words as u32;
            let sum = PrefixSum {
                memory: index.memory.clone(),
                count: ranks_word,
                items: Items::Bitmap { ranks_word },
            };
            self.defer(self.prefix_sum(&sum, &build.counters)?);
            (index.addressing, slots) = (Addressing::Ranked { ranks_word }, distinct);
        }
        build.counters.note(match index.addressing {
            Addressing::Direct => "direct",
            Addressing::Ranked { .. } => "ranked",
            Addressing::Hashed { .. } => "hashed",
        });

        let mut table = JoinTable { index, slots, runs: None, payload: None, build };
        if has_runs {
            table.runs = Some(self.count_runs(&table, layout.stride > 0)?);
        }
        if layout.stride > 0 {
            let rows = if has_runs { table.build.count } else { slots };
            table.payload = Some((self.place(&table, &layout, rows)?, layout));
        }
        Ok(table)
    }

    /// Runs the build side through the step that defines its keys. Also adds them to `bitmap`,
    /// and returns how many that has.
    fn build_rows(
        &self,
        mut pipeline: Pipeline,
        node: &Node,
        (mut step, keys): (Step, Vec<Field>),
        needs: &Needs,
        bitmap: Option<&JoinIndex>,
    ) -> Result<(BuildRows, u64)> {
        if !needs.rows {
            step.conditions.extend(not_null(&keys));
        }
        if let Some(bitmap) = bitmap {
            bitmap.add(&mut step, &keys);
        }
        // Where only the set of keys matters, the bitmap is all that is kept.
        let stored_keys =
            if bitmap.is_none() || needs.pairs || needs.rows { &keys[..] } else { &[] };
        let is_number =
            |field: &Field| needs.number.as_ref().is_some_and(|number| number.var == field.var);
        let stored = needs.payload.iter().chain(&needs.kept).chain(stored_keys);
        let fields = translate::unique(stored.filter(|field| !is_number(field)));
        let counters = self.counters(node, monitor::Stage::Main);
        let stage = Stage::new(step, fields.clone(), node.inputs[1].estimated_rows);
        let arrived = Arc::new(Counters::default());
        let booking = Booking { sees: Some(arrived.clone()), ..Booking::within(&counters) };
        pipeline.stages.push(Stage { booking, ..stage });
        let (batches, distinct) = self.collect_all(&pipeline, &fields)?;
        let count = batches.iter().map(|rows| u64::from(rows.count)).sum();
        if count >= u32::MAX.into() && !fields.is_empty() {
            return Err(self.limits().too_large("the build side of a join").into());
        }
        let null_keys = arrived.read().rows - count;
        Ok((
            BuildRows { batches, count, null_keys, keys, number: needs.number.clone(), counters },
            distinct,
        ))
    }

    /// One side's keys as integers, with the build side's ranges. A join without keys has one
    /// that all rows share.
    pub(super) fn join_keys(
        &self,
        step: &mut Step,
        join: &Join,
        side: fn(&JoinKey) -> &plan::Expr,
    ) -> Result<Vec<Argument>> {
        let mut keys = Vec::new();
        for key in &join.keys {
            let field = self.translator.column(step, "key", side(key))?;
            match self.translator.class(&key.build) {
                Class::Text(words) => keys.extend(text_keys(step, &field, words)),
                _ => keys.push(Argument { field, range: translate::range(key.build.range()) }),
            }
        }
        if keys.is_empty() {
            let field = step.define("key", Expr::literal(0, Class::I32));
            keys.push(Argument { field, range: shaders::Range { min: 0, max: 0 } });
        }
        Ok(keys)
    }

    /// The rows of the largest table or other source at or below `node`, before any skipping.
    fn largest_source(&self, node: &Node) -> Result<u64> {
        match &node.op {
            Op::Scan(scan) => Ok(self.statement.table(&scan.table)?.rows()),
            _ if node.inputs.is_empty() => Ok(node.estimated_rows as u64),
            _ => node
                .inputs
                .iter()
                .try_fold(0, |most, input| Ok(self.largest_source(input)?.max(most))),
        }
    }

    /// Returns how many keys there are.
    fn insert_keys(&self, index: &JoinIndex, build: &BuildRows) -> Result<u64> {
        let mut step = Step::new("Index the keys");
        let sink = index.add(&mut step, &build.keys);
        let (parts, stage) = build.keyed(step);
        let mut distinct = 0;
        self.launch_each(&parts, &[&stage], &sink, &mut |outcome| {
            distinct += u64::from(outcome.status(abi::STATUS_NEW_KEYS));
            outcome.accept().map(|()| true)
        })?;
        Ok(distinct)
    }

    /// Takes each build row to its slot and on into the sink that `sink` makes.
    fn for_each_slot(
        &self,
        table: &JoinTable,
        title: &str,
        sink: impl FnOnce(Expr) -> shaders::Sink,
    ) -> Result<()> {
        let mut step = Step::new(title);
        let sink = sink(table.index.locate(&mut step, &table.build.keys).slot);
        let (parts, stage) = table.build.keyed(step);
        self.launch_all(&parts, &[&stage], &sink)
    }

    /// Where each slot's run starts. Placing a row takes its run's start and moves that on, so
    /// if rows are `to_be_placed` the starts begin one word late, and end up as the next run's.
    fn count_runs(&self, table: &JoinTable, to_be_placed: bool) -> Result<Memory> {
        let memory = self.zeroed("runs", table.slots + 1, &table.build.counters)?;
        let (slots, value) = (table.slots as u32, Expr::literal(1, Class::I32));
        let count = Accumulator {
            fold: Fold::Sum,
            values: vec![value],
            offset: to_be_placed.into(),
            words: 1,
            partial: Class::I32,
        };
        self.for_each_slot(table, "Count the rows of each key", |slot| {
            let (address, staging, accumulators) =
                (Address::Direct(slot), Staging::None, vec![count]);
            shaders::Sink::Aggregate(Aggregate {
                memory: memory.clone(),
                slots,
                stride: 1,
                address,
                staging,
                accumulators,
            })
        })?;
        let sum = PrefixSum { memory: memory.clone(), count: slots + 1, items: Items::Words };
        self.defer(self.prefix_sum(&sum, &table.build.counters)?);
        Ok(memory)
    }

    fn place(&self, table: &JoinTable, layout: &RowLayout, rows: u64) -> Result<Memory> {
        let words = rows * u64::from(layout.stride);
        let has_text =
            layout.columns.iter().any(|column| matches!(column.field.class, Class::Text(_)));
        // Kernels count a text's bytes in 32 bits.
        if has_text && 4 * words > u32::MAX.into() {
            return Err(self.limits().too_large("the text of a join's build side").into());
        }
        let memory = self.table("payload", words, &table.build.counters)?;
        self.for_each_slot(table, "Copy the payload", |slot| {
            let row = match &table.runs {
                Some(runs) => Expr::new(shaders::Op::Take(runs.clone()), [next(slot)], Class::I32),
                None => slot,
            };
            shaders::Sink::Scatter { store: layout.store(&memory), row }
        })?;
        Ok(memory)
    }
}

fn not_null(keys: &[Field]) -> impl Iterator<Item = Expr> {
    keys.iter().filter(|key| key.nullable).map(|key| key.expr().is_not_null())
}

fn next(slot: Expr) -> Expr {
    slot.apply(Arithmetic::Add, Expr::literal(1, Class::I32), Class::I32)
}

impl JoinTable {
    pub fn has_runs(&self) -> bool {
        self.runs.is_some()
    }

    /// Defines the payload's columns as those of `row`, a column. NULL gives NULLs.
    pub fn payload(&self, row: &Expr) -> Vec<(Field, Expr)> {
        self.payload.as_ref().map_or(Vec::new(), |(memory, layout)| layout.load(memory, row))
    }

    /// The first payload row that a located key matches, and how many: none if it was not found.
    pub fn matches(&self, step: &mut Step, located: &Located) -> (Field, Field) {
        let slot = located.slot_or_null.clone();
        let (first, count) = match &self.runs {
            None => (slot.clone(), slot.is_not_null().convert(Class::I32)),
            Some(runs) => {
                let start = |offset| {
                    Expr::new(
                        shaders::Op::Load { memory: runs.clone(), stride: 1, offset },
                        [slot.clone()],
                        Class::I32,
                    )
                };
                (start(0), start(1).apply(Arithmetic::Subtract, start(0), Class::I32))
            }
        };
        let count = step.define("matches", count).expr().or_else(0).convert(Class::I64);
        (step.define("first_match", first.never_null()), step.define("matches", count))
    }
}
