//! Sort: rows are written out behind their key, and read back in the order of their numbers.
//!
//! A top-k holds only the best rows so far and one batch. A full sort holds a *run*, which is as
//! many rows as one sort can reach; the host merges runs. So either takes input of any size.

use std::cell::RefCell;
use std::sync::Arc;

use penstock_shaders::layout::{Argument, RowLayout, SortKey, sort_columns};
use penstock_shaders::{
    Arithmetic, Class, Comparison, Expr, Field, Op, Order, PrefixSum, RadixMemory, Sort, Step,
};

use super::collect::{Collect, Rows};
use super::feed::{Booking, Stage};
use super::part::{self, Part};
use super::{Pipeline, Run, Source, translate};
use crate::gpu::device::Command;
use crate::monitor::{self, Counters};
use crate::plan::{self, Node};
use crate::{Error, Result};

/// Twice the rows of a top-k fit the smallest batch.
const MAX_TOP_WORDS: u64 = 1 << 17;
/// Up to this many rows, launching the passes of a radix sort takes longer than merging.
const MAX_MERGED_ROWS: u32 = 1 << 12;
/// A top-k of this many rows first takes the best of a sample, and then drops all that are no better.
const MIN_SIEVED_ROWS: f64 = 1e6;
const SAMPLE_ROWS: u64 = 1 << 16;
const MAX_SIEVED_WORDS: u32 = 64;

/// Sorts rows of one layout.
pub struct Sorter {
    fields: Vec<Field>,
    key_words: u32,
    counters: Arc<Counters>,
}

/// Rows, and their order.
pub struct Sorted {
    pub rows: Rows,
    order: Order,
}

impl Sorted {
    /// Has `step` find the row that comes at `place`, and returns its columns. NULL gives NULLs.
    pub fn at(&self, step: &mut Step, place: Expr) -> Vec<(Field, Expr)> {
        let row = step.define("row", self.order.row(place));
        self.rows.layout.load(&self.rows.memory, &row.expr())
    }

    /// The step that gives each position the row that comes there.
    pub fn step(&self) -> Step {
        let mut step = Step::new("The rows in order");
        let columns = self.at(&mut step, Expr::position(Class::I32));
        step.defines.extend(columns);
        step
    }
}

impl Run<'_> {
    /// Hands each sorted run of `node` to `emit`, as a part with these `columns` of its input, and
    /// says whether it is the only one.
    pub(super) fn sort(
        &self,
        node: &Node,
        (keys, limit): (&[plan::SortKey], Option<u64>),
        columns: &[Field],
        emit: &mut dyn FnMut(Part, bool) -> Result<()>,
    ) -> Result<()> {
        let mut pipeline = self.pipeline(&node.inputs[0])?;
        let mut step = Step::new("The keys of a sort");
        let key = self.sort_key(&mut step, &node.inputs[0], keys)?;
        let sorter = Sorter::new(self, node, &mut pipeline, step, key, columns);
        let mut emit = |sorted: Sorted, is_only| {
            let stage = Stage { output: columns.to_vec(), ..self.main_stage(node, sorted.step()) };
            let rows = limit.unwrap_or(u64::MAX).min(sorted.rows.count.into());
            emit(Part::ready(stage, rows, 1.0), is_only)
        };
        match limit.filter(|limit| limit.saturating_mul(sorter.stride()) <= MAX_TOP_WORDS) {
            Some(limit) => sorter
                .top(self, &pipeline, limit.max(1) as u32)?
                .map_or(Ok(()), |top| emit(top, true)),
            None => sorter.runs(self, &pipeline, &mut emit),
        }
    }

    /// Has `step` define the columns that order the rows of `input` by `keys`.
    pub(super) fn sort_key(
        &self,
        step: &mut Step,
        input: &Node,
        keys: &[plan::SortKey],
    ) -> Result<Vec<Field>> {
        let key = |&plan::SortKey { var, descending, nulls_first }| {
            let column = input.field(var).ok_or_else(|| Error::internal("a sort lacks its key"))?;
            let (mut field, range) =
                (self.translator.field(column), translate::range_of(&column.expr()));
            if column.class().is_float() {
                field = step.define("key", Expr::new(Op::FloatKey, [field.expr()], field.class));
            }
            Ok(SortKey { value: Argument { field, range }, descending, nulls_first })
        };
        let keys = keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        Ok(sort_columns(step, &keys))
    }
}

impl Sorter {
    /// Ends `pipeline` in `step`, which defines `key`. The rows also carry `columns`.
    pub(super) fn new(
        run: &Run,
        node: &Node,
        pipeline: &mut Pipeline,
        mut step: Step,
        mut key: Vec<Field>,
        columns: &[Field],
    ) -> Sorter {
        if key.is_empty() {
            key.push(step.define("key", Expr::literal(0, Class::I32)));
        }
        let sorter = Sorter {
            key_words: key.iter().map(|field| field.class.words()).sum(),
            fields: [&key, columns].concat(),
            counters: run.counters(node, monitor::Stage::Main),
        };
        pipeline.stages.push(sorter.stage(step, node.inputs[0].estimated_rows));
        sorter
    }

    fn stride(&self) -> u64 {
        RowLayout::new(&self.fields).stride.into()
    }

    fn stage(&self, step: Step, estimated_rows: f64) -> Stage {
        let booking = Booking::within(&self.counters);
        Stage { booking, ..Stage::new(step, self.fields.clone(), estimated_rows) }
    }

    /// Hands each run to `emit`, and says whether it is the only one.
    pub(super) fn runs(
        &self,
        run: &Run,
        pipeline: &Pipeline,
        emit: &mut dyn FnMut(Sorted, bool) -> Result<()>,
    ) -> Result<()> {
        let max_rows = run.limits().max_sorted_rows(self.stride(), run.gpu.room_bytes());
        let (mut held, mut held_rows, mut is_only) = (Vec::new(), 0, true);
        let mut take = |batch: Rows| {
            held_rows += u64::from(batch.count);
            if held_rows > max_rows && !held.is_empty() {
                (held_rows, is_only) = (batch.count.into(), false);
                emit(self.all(run, std::mem::take(&mut held))?, false)?;
            }
            held.push(batch);
            Ok(())
        };
        run.drive(pipeline, None, &mut Collect::new(&self.fields, &mut take))?;
        if held.is_empty() { Ok(()) } else { emit(self.all(run, held)?, is_only) }
    }

    fn top(&self, run: &Run, pipeline: &Pipeline, keep: u32) -> Result<Option<Sorted>> {
        let held = RefCell::new(None);
        let mut take = |batch: Rows| {
            let both = match held.take() {
                Some(earlier) => vec![self.cut(run, earlier, keep)?, self.cut(run, batch, keep)?],
                None => vec![batch],
            };
            self.together(run, both).map(|rows| drop(held.replace(Some(rows))))
        };
        let mut sink = Collect::new(&self.fields, &mut take);
        let mut stages: Vec<&Stage> = pipeline.stages.iter().collect();
        let estimated_rows = stages.last().map_or(0.0, |stage| stage.estimated_rows);
        match &pipeline.source {
            Source::Device(parts)
                if estimated_rows >= MIN_SIEVED_ROWS && self.key_words <= MAX_SIEVED_WORDS =>
            {
                // Where the rows are in order already, the best lie at one end.
                let (ends, middle) = part::ends(parts, SAMPLE_ROWS / 2);
                run.feed(&ends, &stages, &mut sink)?;
                let (mut sample, mut sieve) = (held.take(), None);
                if let Some(rows) = sample.take_if(|rows| rows.count > keep) {
                    let expected = estimated_rows * f64::from(keep) / f64::from(rows.count);
                    let best = sample.insert(self.cut(run, rows, keep)?);
                    sieve = Some(self.stage(self.before_last_of(best), expected));
                }
                held.replace(sample);
                stages.extend(&sieve);
                run.feed(&middle, &stages, &mut sink)?;
                run.feed_tails(pipeline, &stages, &mut sink)?;
            }
            _ => run.drive(pipeline, None, &mut sink)?,
        }
        held.take().map(|rows| self.first(run, rows, keep)).transpose()
    }

    /// The step that keeps the rows whose key is less than the last of `best`, which are in order.
    fn before_last_of(&self, best: &Rows) -> Step {
        let mut step = Step::new("Only rows that beat those so far");
        let last = step.define("last", Expr::literal(best.count - 1, Class::I32)).expr();
        let words = |value: Expr| {
            let word = move |index| {
                if value.class == Class::I32 { value.clone() } else { value.clone().word(index) }
            };
            (0..).map(word).map(|word| Expr::new(Op::Unsigned, [word], Class::I64))
        };
        let columns = self.fields.iter().zip(best.layout.load(&best.memory, &last));
        let pairs = columns.flat_map(|(own, (_, bound))| {
            words(own.expr()).zip(words(bound)).take(own.class.words() as usize)
        });
        // A subtraction from the lowest word up, of which only the borrow matters.
        let mut is_less = Expr::literal(false, Class::Bool);
        for (own, bound) in pairs.take(self.key_words as usize) {
            let own = own.apply(Arithmetic::Subtract, is_less.convert(Class::I64), Class::I64);
            is_less = step.define("is_less", own.compare(Comparison::Less, bound)).expr();
        }
        step.conditions.push(is_less);
        step
    }

    fn sort_of(&self, rows: &Rows) -> Sort {
        let (stride, key_words) = (rows.layout.stride, self.key_words);
        Sort { rows: rows.memory.clone(), count: rows.count, stride, key_words }
    }

    /// Orders the first `keep` of `rows`.
    fn first(&self, run: &Run, rows: Rows, keep: u32) -> Result<Sorted> {
        let sort = self.sort_of(&rows);
        let (dispatches, order) = sort.merge(keep, &run.allocate("order", sort.order_words())?);
        run.defer(run.launch_kernels(dispatches, None, &self.counters)?);
        Ok(Sorted { rows, order })
    }

    fn all(&self, run: &Run, batches: Vec<Rows>) -> Result<Sorted> {
        let rows = self.together(run, batches)?;
        if rows.count <= MAX_MERGED_ROWS {
            return self.first(run, rows, MAX_MERGED_ROWS);
        }
        let (sort, words) = (self.sort_of(&rows), self.key_words.into());
        let uneven = run.zeroed("uneven", words, &self.counters)?;
        let read = Command::Read { from: uneven.clone(), word: 0, words };
        let survey = run.launch_kernels(vec![sort.survey(&uneven)], Some(read), &self.counters)?;
        let entries = || run.allocate("order", sort.order_words());
        let memory = RadixMemory {
            entries: [entries()?, entries()?],
            counts: run.allocate("counts", sort.digit_counts().into())?,
            totals: run.allocate("totals", PrefixSum::totals_words(sort.digit_counts()).into())?,
        };
        let survey = run.finish(survey)?;
        survey.check()?;
        let (words, order) = sort.radix(&survey.completion.data, &memory);
        // A word to a submission, with one ahead, so that a long sort can be cancelled.
        let mut running = None;
        for dispatches in words {
            if let Some(before) =
                running.replace(run.launch_kernels(dispatches, None, &self.counters)?)
            {
                run.finish(before)?.check()?;
            }
        }
        running.into_iter().for_each(|launch| run.defer(launch));
        Ok(Sorted { rows, order })
    }

    /// Those of `rows` that may be among the first `keep`.
    fn cut(&self, run: &Run, rows: Rows, keep: u32) -> Result<Rows> {
        if rows.count <= keep {
            return Ok(rows);
        }
        let stage = self.stage(self.first(run, rows, keep)?.step(), keep.into());
        let best = Pipeline::new(Source::Device(vec![Part::ready(stage, keep.into(), 1.0)]));
        self.together(run, run.collect_all(&best, &self.fields)?.0)
    }

    /// One or more batches, end to end. The memory may have several pieces.
    fn together(&self, run: &Run, mut batches: Vec<Rows>) -> Result<Rows> {
        if batches.len() == 1 {
            return Ok(batches.remove(0));
        }
        let (count, stride) = (batches.iter().map(|rows| rows.count).sum(), self.stride());
        let memory = run.table("rows", u64::from(count) * stride, &self.counters)?;
        let mut end = 0;
        let copy = |rows: &Rows| {
            let (from, words) = (rows.memory.clone(), u64::from(rows.count) * stride);
            end += words;
            Command::Copy { from, from_word: 0, to: memory.clone(), to_word: end - words, words }
        };
        run.start(batches.iter().map(copy).collect(), &self.counters);
        Ok(Rows { memory, count, ..batches.remove(0) })
    }
}
