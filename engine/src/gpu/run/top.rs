//! A Sort that has a limit: a top-k.
//!
//! Only the best rows so far and one batch are held, so the input may be of any size.

use std::sync::Arc;

use penstock_shaders::layout::Argument;
use penstock_shaders::{Class, Expr, Field, Op, Range, Sort, SortKey, Step};

use super::collect::{Collect, Rows};
use super::feed::{Booking, Stage};
use super::part::Part;
use super::{Run, translate};
use crate::gpu::device::Command;
use crate::monitor::{self, Counters};
use crate::plan::{self, Node};
use crate::{Error, Result};

struct Top {
    keep: u32,
    key_words: u32,
    counters: Arc<Counters>,
}

impl Run<'_> {
    pub(super) fn top(&self, node: &Node, keys: &[plan::SortKey], limit: u64) -> Result<Vec<Part>> {
        let input = &node.inputs[0];
        let mut pipeline = self.pipeline(input)?;
        let mut step = Step::new("The keys of a sort");
        let keys = keys.iter().map(|key| self.sort_key(&mut step, input, key));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut fields = Sort::key_columns(&mut step, &keys);
        let top = Top {
            keep: limit.max(1) as u32,
            key_words: fields.iter().map(|field| field.class.words()).sum(),
            counters: self.counters(node, monitor::Stage::Main),
        };
        fields.extend(self.translator.fields(&node.output));
        pipeline.stages.push(top.stage(step, fields.clone(), input.estimated_rows));

        let mut held = None;
        let mut take = |batch: Rows| {
            held = Some(match held.take() {
                Some(earlier) => {
                    top.together(self, top.cut(self, earlier)?, top.cut(self, batch)?)?
                }
                None => batch,
            });
            Ok(())
        };
        self.drive(&pipeline, None, &mut Collect::new(&fields, &mut take))?;
        let Some(rows) = held else { return Ok(Vec::new()) };
        let stage = self.main_stage(node, top.first_rows(self, &rows)?);
        Ok(vec![Part::ready(stage, limit.min(rows.count.into()), 1.0)])
    }

    fn sort_key(&self, step: &mut Step, input: &Node, key: &plan::SortKey) -> Result<SortKey> {
        let column = input.field(key.var).ok_or_else(|| Error::internal("a sort lacks its key"))?;
        let (mut field, mut range) =
            (self.translator.field(column), translate::range(column.expr().range()));
        if column.class().is_float() {
            field = step.define("key", Expr::new(Op::FloatKey, [field.expr()], field.class));
            let max = (1 << (32 * field.class.words() - 1)) - 1;
            range = Range { min: -max - 1, max };
        }
        let plan::SortKey { descending, nulls_first, .. } = *key;
        Ok(SortKey { value: Argument { field, range }, descending, nulls_first })
    }
}

impl Top {
    fn stage(&self, step: Step, output: Vec<Field>, estimated_rows: f64) -> Stage {
        Stage {
            booking: Booking::within(&self.counters),
            ..Stage::new(step, output, estimated_rows)
        }
    }

    /// Sorts `rows`, and returns the step that gives each position the row that comes there.
    fn first_rows(&self, run: &Run, rows: &Rows) -> Result<Step> {
        let Top { keep, key_words, .. } = *self;
        let sort = Sort {
            rows: rows.memory.clone(),
            count: rows.count,
            stride: rows.layout.stride,
            key_words,
            keep,
        };
        let order = run.gpu.allocate("order", sort.order_words())?;
        run.defer(run.launch_kernels(sort.dispatches(&order), None, &self.counters)?);
        let mut step = Step::new("The first rows");
        let load = Op::Load { memory: order, stride: 1, offset: 0 };
        let row = step.define("row", Expr::new(load, [Expr::position(Class::I32)], Class::I32));
        step.defines.extend(rows.layout.load(&rows.memory, &row.expr()));
        Ok(step)
    }

    /// Those of `rows` that may be wanted.
    fn cut(&self, run: &Run, rows: Rows) -> Result<Rows> {
        if rows.count <= self.keep {
            return Ok(rows);
        }
        let (fields, mut kept) = (rows.layout.fields(), None);
        let stage = self.stage(self.first_rows(run, &rows)?, fields.clone(), self.keep.into());
        let mut keep = |rows| {
            kept = Some(rows);
            Ok(())
        };
        // Placement has seen to it that this many rows are one batch.
        run.feed(
            &[Part::ready(stage, self.keep.into(), 1.0)],
            &[],
            &mut Collect::new(&fields, &mut keep),
        )?;
        kept.filter(|kept| kept.count == self.keep)
            .ok_or_else(|| Error::internal("a top-k passes one batch"))
    }

    fn together(&self, run: &Run, first: Rows, second: Rows) -> Result<Rows> {
        let words = |rows: &Rows| u64::from(rows.count) * u64::from(rows.layout.stride);
        let memory = run.gpu.allocate("rows", words(&first) + words(&second))?;
        let copy = |(rows, to_word): (&Rows, u64)| Command::Copy {
            from: rows.memory.clone(),
            from_word: 0,
            to: memory.clone(),
            to_word,
            words: words(rows),
        };
        run.start([(&first, 0), (&second, words(&first))].map(copy).into(), &self.counters);
        Ok(Rows { memory, count: first.count + second.count, ..first })
    }
}
