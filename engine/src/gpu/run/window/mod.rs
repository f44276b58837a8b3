//! Window: sorts the rows, then answers each call from tables over their *places* in that order.
//!
//! No row walks its frame. A frame is up to three spans of places, and a table answers for a span
//! with two reads, or a few for each doubling of its length. So any frame costs about the same.

mod calls;
mod frames;
mod tables;

use std::sync::Arc;

use penstock_shaders::{Arithmetic, Class, Comparison, Expr, Field, Step};

use super::feed::{Booking, Stage};
use super::part::Part;
use super::sort::{Sorted, Sorter};
use super::{Pipeline, Run, Source, translate};
use crate::monitor::{self, Counters};
use crate::plan::{self, Frame, Node, SortKey, Var, Window};
use crate::{Error, Result};
use frames::{Peers, Span};
use tables::Places;

/// Makes the stages that add a window's columns to its sorted rows.
struct Builder<'a> {
    run: &'a Run<'a>,
    window: &'a Window,
    input: &'a Node,
    sorted: &'a Sorted,
    /// The columns that are equal within a partition, and those that peers share too.
    keys: [&'a [Field]; 2],
    counters: Arc<Counters>,
    /// Each reads one table, so that any of them fits a kernel.
    stages: Vec<Stage>,
    /// All that the stages so far have defined.
    carried: Vec<Field>,
    place: Expr,
    partition: Option<Span>,
    peers: Option<Peers>,
    frames: Vec<(Frame, Vec<Span>)>,
    /// Where each of these columns is not NULL.
    present: Vec<(Var, Places)>,
}

impl Run<'_> {
    pub(super) fn window<'n>(&self, node: &'n Node, window: &Window) -> Result<Pipeline<'n>> {
        let input = &node.inputs[0];
        let mut pipeline = self.pipeline(input)?;
        let mut step = Step::new("The keys of a window");
        let ascending = |&var| SortKey { var, descending: false, nulls_first: false };
        let partition: Vec<SortKey> = window.partition.iter().map(ascending).collect();
        let partition = self.sort_key(&mut step, input, &partition)?;
        let key = [self.sort_key(&mut step, input, &window.order)?, partition.clone()].concat();
        let columns = self.translator.fields(&input.output);
        let (sorter, mut only) =
            (Sorter::new(self, node, &mut pipeline, step, key.clone(), &columns), None);
        sorter.runs(self, &pipeline, &mut |sorted, is_only| {
            only = Some(sorted);
            if is_only {
                Ok(())
            } else {
                Err(self.limits().too_large("the input of a window").into())
            }
        })?;
        let Some(sorted) = only else { return Ok(Pipeline::new(Source::Device(Vec::new()))) };

        let mut step = sorted.step();
        let place = step.define("place", Expr::position(Class::I32));
        let carried = [columns, vec![place.clone()]].concat();
        let rows = sorted.rows.part_under(Stage::new(step, carried.clone(), node.estimated_rows));
        let mut builder = Builder {
            run: self,
            window,
            input,
            sorted: &sorted,
            keys: [&partition, &key],
            counters: self.counters(node, monitor::Stage::Main),
            stages: Vec::new(),
            carried,
            place: place.expr(),
            partition: None,
            peers: None,
            frames: Vec::new(),
            present: Vec::new(),
        };
        let mut results = Step::new("Window");
        for call in &window.calls {
            let (field, value) = (self.translator.field(&call.result), builder.call(call)?);
            let value = if field.nullable { value } else { value.never_null() };
            let is_text = matches!(field.class, Class::Text(_));
            results
                .defines
                .push((field.clone(), if is_text { value } else { value.convert(field.class) }));
        }
        builder.stages.push(self.main_stage(node, results));
        let source = Source::Device(vec![Part { share: 1.0, ..rows }]);
        Ok(Pipeline { stages: builder.stages, is_sorted: true, ..Pipeline::new(source) })
    }
}

impl Builder<'_> {
    fn rows(&self) -> u32 {
        self.sorted.rows.count
    }

    fn column(&self, var: Var) -> Result<&plan::Field> {
        self.input.field(var).ok_or_else(|| Error::internal("a window lacks a column"))
    }

    /// Adds the stage that `write` makes, and returns a column for each value that it gives.
    fn stage<const N: usize>(
        &mut self,
        title: &str,
        write: impl FnOnce(&mut Step) -> [Expr; N],
    ) -> [Expr; N] {
        let mut step = Step::new(title);
        let fields = write(&mut step).map(|value| step.define("value", value));
        self.carried.extend(fields.clone());
        self.stages.push(Stage::new(step, self.carried.clone(), self.rows().into()));
        fields.map(|field| field.expr())
    }

    /// The value of `column` in the row at `place`. NULL gives NULL.
    fn value_at(&self, step: &mut Step, column: Var, place: Expr) -> Result<Expr> {
        let wanted = |(field, _): &(Field, Expr)| field.var == translate::var(column);
        let found = self.sorted.at(step, place).into_iter().find(wanted);
        let (_, value) = found.ok_or_else(|| Error::internal("a window lacks a column"))?;
        Ok(step.define("value", value).expr())
    }

    /// Takes the positions below `count` through `step` and into `sink`.
    fn pass(&self, step: Step, count: u32, sink: &penstock_shaders::Sink) -> Result<()> {
        let stage = Stage {
            booking: Booking::time_only(&self.counters),
            ..Stage::new(step, Vec::new(), 0.0)
        };
        self.run.launch_all(&[Part::ready(stage, count.into(), 1.0)], &[], sink)
    }
}

fn number(value: impl Into<i128>) -> Expr {
    Expr::literal(value, Class::I32)
}

/// In the wider of their classes.
fn plus(left: &Expr, right: Expr) -> Expr {
    let class = left.class.max(right.class);
    left.clone().apply(Arithmetic::Add, right, class)
}

fn minus(left: &Expr, right: Expr) -> Expr {
    let class = left.class.max(right.class);
    left.clone().apply(Arithmetic::Subtract, right, class)
}

fn is_less(left: &Expr, right: &Expr) -> Expr {
    left.clone().compare(Comparison::Less, right.clone())
}

/// `value`, or the nearer of the I32s `low` and `high` if it is not between them.
fn clamp(step: &mut Step, value: Expr, low: &Expr, high: &Expr) -> Expr {
    let value = step.define("value", value).expr();
    let not_above = is_less(high, &value).choose(high.clone(), value.clone().convert(Class::I32));
    step.define("clamped", is_less(&value, low).choose(low.clone(), not_above)).expr()
}
