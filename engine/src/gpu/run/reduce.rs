//! Reduce: folds a pipeline's rows into a [`GroupTable`], whose slots are the next one's source.
//!
//! Each argument of DISTINCT aggregates first goes into a table of its own, as one more key.
//! Those groups are then folded into the main table, in a pass where all other arguments are NULL.

use std::sync::Arc;

use penstock_shaders::layout::{Argument, Call, Function, text_from_keys, text_keys};
use penstock_shaders::{self as shaders, Class, Field, Op, Step};

use super::collect::{Collect, Rows};
use super::feed::{Booking, Stage};
use super::group_table::{Estimate, GroupTable};
use super::part::Part;
use super::{Pipeline, Run, translate};
use crate::Result;
use crate::gpu::calls::{self, Folded};
use crate::monitor::{self, Counters};
use crate::plan::{self, Aggregate, AggregateFunction, Expr, Node, Reduce, types};

/// One argument of some aggregates.
struct Input<'a> {
    /// `None` stands for the row itself.
    expr: Option<&'a Expr>,
    distinct: bool,
    /// It is a text of which only its being there matters.
    counted_text: bool,
    /// As the step computes it.
    value: Argument,
    /// As the main table folds it.
    folded: Argument,
}

fn is_distinct(aggregate: &Aggregate) -> bool {
    let is_extreme = matches!(aggregate.function, AggregateFunction::Min | AggregateFunction::Max);
    aggregate.distinct && !is_extreme
}

/// The integer keys that stand for `key`.
fn integer_keys(step: &mut Step, key: Argument) -> Vec<Argument> {
    match key.field.class {
        Class::Text(words) => text_keys(step, &key.field, words),
        _ => vec![key],
    }
}

/// What a Reduce computes for each row before it folds them.
struct Grouping<'a> {
    step: Step,
    keys: Vec<Argument>,
    inputs: Vec<Input<'a>>,
    estimate: Estimate,
    counters: Arc<Counters>,
}

/// The different values of one input in each group.
struct DistinctSet {
    input: usize,
    value: Vec<Argument>,
    table: GroupTable,
}

impl Run<'_> {
    pub(super) fn reduce(&self, node: &Node, reduce: &Reduce) -> Result<Vec<Part>> {
        let pipeline = self.pipeline(&node.inputs[0])?;
        let mut step = Step::new("Reduce");
        let (mut keys, mut texts) = (Vec::new(), Vec::new());
        for (var, expr) in &reduce.keys {
            // The key may go by the name of its own column, which is already defined.
            let field = match expr.as_var() == Some(*var) {
                true => self.translator.column(&mut step, "key", expr)?,
                false => self.translator.define(&mut step, *var, "key", expr)?,
            };
            let key = Argument { field: field.clone(), range: translate::range(expr.range()) };
            let parts = integer_keys(&mut step, key);
            if matches!(field.class, Class::Text(_)) {
                texts.push((field.clone(), text_from_keys(&parts, field.class)));
            }
            keys.extend(parts);
        }
        let in_passes = reduce.aggregates.iter().any(is_distinct);
        let (mut inputs, mut calls) = (Vec::new(), Vec::new());
        for aggregate in &reduce.aggregates {
            calls.push(self.call(&mut step, &mut inputs, aggregate, in_passes)?);
        }

        let estimate = Estimate {
            rows: node.inputs[0].estimated_rows,
            groups: node.estimated_rows,
            most_rows: pipeline.most_rows(),
        };
        let counters = self.counters(node, monitor::Stage::Main);
        let mut table = GroupTable::new(self, &keys, &calls, estimate, &counters)?;
        if in_passes {
            self.fold_in_passes(
                pipeline,
                Grouping { step, keys, inputs, estimate, counters },
                &mut table,
            )?;
        } else {
            table.step = step;
            self.drive(&pipeline, None, &mut table)?;
        }
        table.finish(self)?;
        let mut groups = table.read();
        groups.defines.extend(texts);
        Ok(vec![table.part(self.main_stage(node, groups))])
    }

    fn fold_in_passes(
        &self,
        mut pipeline: Pipeline,
        grouping: Grouping,
        table: &mut GroupTable,
    ) -> Result<()> {
        let Grouping { mut step, keys, inputs, estimate, counters } = grouping;
        let stage = |step, fields| Stage {
            booking: Booking::within(&counters),
            ..Stage::new(step, fields, estimate.rows)
        };
        let mut sets = Vec::new();
        for (input, _) in inputs.iter().enumerate().filter(|(_, input)| input.distinct) {
            let value = integer_keys(&mut step, inputs[input].value.clone());
            let (keys, estimate) =
                ([&keys[..], &value].concat(), Estimate { groups: estimate.rows, ..estimate });
            let table = GroupTable::new(self, &keys, &[], estimate, &counters)?;
            sets.push(DistinctSet { input, value, table });
        }

        let plain: Vec<_> =
            inputs.iter().filter(|input| !input.distinct).map(|input| &input.value).collect();
        if let ([only], []) = (&mut sets[..], &plain[..]) {
            only.table.step = step;
            self.drive(&pipeline, None, &mut only.table)?;
        } else {
            // Several tables want the rows, so they are written out, a batch at a time.
            let values = plain.iter().copied().chain(sets.iter().flat_map(|set| &set.value));
            let fields = translate::unique(keys.iter().chain(values).map(|value| &value.field));
            pipeline.stages.push(stage(step, fields.clone()));
            table.step =
                pass(&inputs, |_, input| (!input.distinct).then(|| input.value.field.expr()));
            let mut to_each = |rows: Rows| {
                let main = (!plain.is_empty()).then_some(&mut *table);
                let mut tables = sets.iter_mut().map(|set| &mut set.table).chain(main);
                tables.try_for_each(|table| self.feed(&[rows.part()], &[], table))
            };
            self.drive(&pipeline, None, &mut Collect::new(&fields, &mut to_each))?;
        }

        for set in sets {
            // Of a text only its being there is counted, which its length tells.
            let value = &set.value[0].field;
            table.step = pass(&inputs, |index, _| (index == set.input).then(|| value.expr()));
            let fields = translate::unique(keys.iter().map(|key| &key.field).chain([value]));
            self.feed(&[set.table.part(stage(set.table.read(), fields))], &[], table)?;
        }
        Ok(())
    }

    /// `expr`, an argument of `aggregate`, as the main table folds it.
    fn input<'a>(
        &self,
        step: &mut Step,
        inputs: &mut Vec<Input<'a>>,
        (aggregate, expr): (&Aggregate, Option<&'a Expr>),
        in_passes: bool,
    ) -> Result<Argument> {
        let distinct = is_distinct(aggregate);
        let counted_text = aggregate.function == AggregateFunction::Count
            && expr.is_some_and(|expr| expr.class() == plan::Class::Text);
        let is_same = |input: &&Input| {
            (input.expr, input.distinct, input.counted_text) == (expr, distinct, counted_text)
        };
        if let Some(known) = inputs.iter().find(is_same) {
            return Ok(known.folded.clone());
        }
        let mut value = match expr {
            Some(expr) => Argument {
                field: self.translator.column(step, "argument", expr)?,
                range: translate::range_of(expr),
            },
            None => Argument {
                field: step.define("one", shaders::Expr::literal(1, Class::I32)),
                range: shaders::Range { min: 1, max: 1 },
            },
        };
        let mut folded = value.clone();
        if in_passes {
            if counted_text && !distinct {
                value.field = text_keys(step, &value.field, 0).remove(0).field;
            }
            let class = if counted_text { Class::I32 } else { value.field.class };
            folded.field = Field::of("argument", &shaders::Expr::new(Op::Null, [], class));
        }
        inputs.push(Input { expr, distinct, counted_text, value, folded: folded.clone() });
        Ok(folded)
    }

    fn call<'a>(
        &self,
        step: &mut Step,
        inputs: &mut Vec<Input<'a>>,
        aggregate: &'a Aggregate,
        in_passes: bool,
    ) -> Result<Call> {
        let argument = self.input(step, inputs, (aggregate, aggregate.args.first()), in_passes)?;
        let result = &aggregate.result;
        let check = self.translator.result_check(aggregate);
        let function = match aggregate.function {
            AggregateFunction::CountRows | AggregateFunction::Count => {
                Function::Count(argument.field)
            }
            AggregateFunction::Sum if result.class().is_float() => {
                Function::FloatSum(argument.field)
            }
            AggregateFunction::Sum => Function::Sum(argument, check),
            AggregateFunction::WideAverage { shift } => {
                Function::Mean { of: argument, factor: types::power_of_ten(shift), check }
            }
            AggregateFunction::Min => Function::Min(argument),
            AggregateFunction::Max => Function::Max(argument),
            AggregateFunction::Borrowed { .. } => match calls::aggregate(aggregate)
                .ok_or_else(translate::misplaced)?
            {
                Folded::Bits(bits) => Function::Bits(bits, argument.field),
                Folded::Covariance { sample } => {
                    let y =
                        self.input(step, inputs, (aggregate, aggregate.args.last()), in_passes)?;
                    Function::Covariance { x: argument.field, y: y.field, sample }
                }
            },
        };
        Ok(Call { function, result: self.translator.field(result) })
    }
}

/// The step of one pass into the main table: each input is its `value`, or else NULL.
fn pass(inputs: &[Input], value: impl Fn(usize, &Input) -> Option<shaders::Expr>) -> Step {
    let define = |(index, input): (usize, &Input)| {
        let null = || shaders::Expr::new(Op::Null, [], input.folded.field.class);
        (input.folded.field.clone(), value(index, input).unwrap_or_else(null))
    };
    Step { defines: inputs.iter().enumerate().map(define).collect(), ..Step::new("Reduce") }
}
