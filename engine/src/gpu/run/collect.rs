//! The sink that writes rows out, in batches that each fit one binding.

use std::sync::Arc;

use penstock_shaders::layout::RowLayout;
use penstock_shaders::{self as shaders, Class, Expr, Field, Memory, Op, Step, abi};

use super::feed::{Sink, Stage};
use super::part::{self, Part};
use super::{Pipeline, Run};
use crate::Result;
use crate::gpu::device::Command;

/// An output gets this much room however few rows are expected, since a second try costs more.
const MIN_GUESS_WORDS: u64 = 4 << 20;
const GUESS_MARGIN: f64 = 4.0;

/// A batch of plain rows on the device.
pub struct Rows {
    pub memory: Memory,
    pub layout: Arc<RowLayout>,
    pub count: u32,
    /// See [`Part::share`].
    pub share: f64,
    /// A copy of its first words, which may run past the rows.
    pub head: Vec<u32>,
}

pub struct Collect<'a> {
    layout: Arc<RowLayout>,
    /// Each of the layout's groups takes a kernel of its own.
    in_groups: bool,
    /// How much of each batch comes back with its count, to spare small results a second wait.
    pub head_words: u64,
    /// What the stages' counted marks have added. Marks outlive a try that is done again.
    new_keys: u64,
    consume: &'a mut dyn FnMut(Rows) -> Result<()>,
}

impl Rows {
    /// The step that gives each position its row's columns.
    pub fn step(&self) -> Step {
        let defines = self.layout.load(&self.memory, &Expr::position(Class::I32));
        Step { defines, ..Step::new("Rows") }
    }

    pub fn part(&self) -> Part {
        self.part_under(Stage::new(self.step(), self.layout.fields(), self.count.into()))
    }

    pub fn part_under(&self, stage: Stage) -> Part {
        Part::ready(stage, self.count.into(), self.share)
    }
}

impl<'a> Collect<'a> {
    /// `consume` gets each batch that is not empty.
    pub fn new(fields: &[Field], consume: &'a mut dyn FnMut(Rows) -> Result<()>) -> Collect<'a> {
        Collect {
            layout: Arc::new(RowLayout::new(fields)),
            in_groups: false,
            head_words: 0,
            new_keys: 0,
            consume,
        }
    }

    /// For a scan alone that has more columns than a kernel has bindings.
    pub fn in_groups(&mut self, columns: usize) {
        self.layout = Arc::new(RowLayout::in_groups(&self.layout.fields(), columns));
        self.in_groups = true;
    }

    fn collect(&mut self, run: &Run, part: &Part, stages: &[&Stage]) -> Result<Rows> {
        let stride = u64::from(self.layout.stride);
        let filter = stages
            .iter()
            .copied()
            .rev()
            .chain(part.origin.stage())
            .find(|stage| stage.drops_rows());
        let mut capacity = filter.map_or(part.rows(), |filter| {
            let min_words = MIN_GUESS_WORDS.min(run.limits().batch_words() / 4);
            let expected = (filter.estimated_rows * part.share * GUESS_MARGIN) as u64;
            part.rows().min(expected.max(min_words.checked_div(stride).unwrap_or(u64::MAX)))
        });
        loop {
            let memory = run.allocate("rows", capacity * stride)?;
            if memory.pieces() > 1 {
                return Err(run.limits().too_large("a block of these rows").into());
            }
            let sink = |store| match filter {
                _ if stride == 0 => shaders::Sink::Discard,
                Some(_) => shaders::Sink::Append { store, capacity: capacity as u32 },
                None => {
                    shaders::Sink::Scatter { store, row: Expr::new(Op::Ordinal, [], Class::I32) }
                }
            };
            let mut stores = match self.in_groups {
                true => self.layout.store_groups(&memory).collect(),
                false => vec![self.layout.store(&memory)],
            };
            let last = stores.remove(0);
            for store in stores {
                run.defer(run.launch(part, stages, &sink(store), Vec::new())?.uncounted());
            }
            let words = self.head_words.min(capacity * stride);
            let head = (words > 0).then(|| Command::Read { from: memory.clone(), word: 0, words });
            let outcome =
                run.finish(run.launch(part, stages, &sink(last), head.into_iter().collect())?)?;
            outcome.check()?;
            self.new_keys += u64::from(outcome.status(abi::STATUS_NEW_KEYS));
            let count = outcome.rows_out();
            if count <= capacity {
                outcome.accept()?;
                let (layout, head) = (self.layout.clone(), outcome.completion.data);
                return Ok(Rows { memory, layout, count: count as u32, share: part.share, head });
            }
            capacity = count;
        }
    }
}

impl Sink for Collect<'_> {
    fn bindings(&self) -> usize {
        1
    }

    fn absorb(&mut self, run: &Run, parts: &[Part], stages: &[&Stage]) -> Result<()> {
        // A kernel yields at most a row for each that it reads, so its output always fits.
        for part in part::split(parts, run.batch_rows(self.layout.stride)) {
            let rows = self.collect(run, &part, stages)?;
            if rows.count > 0 {
                (self.consume)(rows)?;
            }
        }
        Ok(())
    }
}

impl Run<'_> {
    /// All the rows of `pipeline`, and what its counted marks have added.
    pub(super) fn collect_all(
        &self,
        pipeline: &Pipeline,
        fields: &[Field],
    ) -> Result<(Vec<Rows>, u64)> {
        let mut batches = Vec::new();
        let mut keep = |rows| {
            batches.push(rows);
            Ok(())
        };
        let mut collect = Collect::new(fields, &mut keep);
        self.drive(pipeline, None, &mut collect)?;
        let new_keys = collect.new_keys;
        Ok((batches, new_keys))
    }

    /// The most rows of `stride` words in one batch.
    pub(super) fn batch_rows(&self, stride: u32) -> u64 {
        (self.limits().batch_words() / u64::from(stride.max(1))).min(self.limits().submission_rows)
    }
}
