//! Each window function, as reads of tables.

use penstock_shaders::layout::Total;
use penstock_shaders::{Arithmetic, Class, Expr, Op, RangeFold, Step};

use super::frames::{FAR, Span};
use super::tables::item;
use super::{Builder, is_less, minus, number, plus};
use crate::Result;
use crate::gpu::run::translate;
use crate::plan::{Aggregate, AggregateFunction, Var, WindowCall, WindowFunction, types};

/// Makes a signed word unsigned, and keeps its order.
const SIGN_BIAS: u32 = 1 << 31;

impl Builder<'_> {
    /// The call's value, over columns that the stages define.
    pub(super) fn call(&mut self, call: &WindowCall) -> Result<Expr> {
        let partition = self.partition()?;
        let rank = |place: &Expr, first: &Expr| plus(&minus(place, first.clone()), number(1));
        Ok(match call.function {
            WindowFunction::RowNumber => rank(&self.place, &partition.first),
            WindowFunction::Rank => rank(&self.peers()?.span.first, &partition.first),
            WindowFunction::DenseRank => {
                self.peers().map(|peers| rank(&peers.run, &peers.runs.first))?
            }
            WindowFunction::LastRank => minus(&self.peers()?.span.end, partition.first),
            WindowFunction::PartitionRows => partition.length(),
            WindowFunction::Pick { nth, from_end, skip_nulls } => {
                self.pick(call, nth, from_end, skip_nulls)?
            }
            WindowFunction::Aggregate { .. } => {
                let spans = self.frame(call.frame)?;
                self.aggregate(&call.aggregate().ok_or_else(translate::misplaced)?, &spans)?
            }
        })
    }

    fn pick(
        &mut self,
        call: &WindowCall,
        nth: u64,
        from_end: bool,
        skip_nulls: bool,
    ) -> Result<Expr> {
        let column = call.args[0].as_var().ok_or_else(translate::misplaced)?;
        let mut spans = self.frame(call.frame)?;
        let present = if skip_nulls { self.present(column)? } else { None };
        if let Some(present) = &present {
            spans = spans.iter().map(|span| self.ranks(present, span)).collect();
        }
        if from_end {
            spans.reverse();
        }
        let [place] = self.stage("The row to pick", |step| {
            let (mut left, mut choices) = (number(nth.min(FAR as u64)), Vec::new());
            for span in &spans {
                let index = match from_end {
                    true => minus(&minus(&span.end, number(1)), left.clone()),
                    false => plus(&span.first, left.clone()),
                };
                choices.extend([is_less(&left, &span.length()), index]);
                left = step.define("left", minus(&left, span.length())).expr();
            }
            choices.push(Expr::new(Op::Null, [], Class::I32));
            let index = Expr::new(Op::Case, choices, Class::I32);
            [present.map_or(index.clone(), |present| present.nth(index))]
        });
        let mut lookup = Step::new("The picked row");
        let value = self.value_at(&mut lookup, column, place)?;
        let [value] = self.stage("The picked row", |step| {
            *step = lookup;
            [value]
        });
        Ok(value)
    }

    fn aggregate(&mut self, aggregate: &Aggregate, spans: &[Span]) -> Result<Expr> {
        let Some(argument) = aggregate.args.first() else { return Ok(total_length(spans)) };
        let column = argument.as_var().ok_or_else(translate::misplaced)?;
        let count = match self.present(column)? {
            Some(present) => total_length(
                &spans.iter().map(|span| self.ranks(&present, span)).collect::<Vec<_>>(),
            ),
            None => total_length(spans),
        };
        let translator = &self.run.translator;
        let (class, check) =
            (translator.field(&aggregate.result).class, translator.result_check(aggregate));
        let range = translate::range(argument.range());
        let value = match aggregate.function {
            AggregateFunction::Count | AggregateFunction::CountRows => return Ok(count),
            AggregateFunction::Sum if argument.class().is_float() => self.fold(
                column,
                spans,
                RangeFold::FloatSum,
                Expr::literal(0, Class::I64),
                |value| value,
            )?,
            AggregateFunction::Sum => self.total(column, spans, &count)?.sum(check, class),
            AggregateFunction::WideAverage { shift } => {
                let rows = count.clone().convert(Class::I64);
                self.total(column, spans, &count)?.mean(
                    rows,
                    types::power_of_ten(shift),
                    check,
                    class,
                )
            }
            AggregateFunction::Max => self.fold(
                column,
                spans,
                RangeFold::Greatest,
                Expr::literal(range.min, range.class()),
                |value| value,
            )?,
            // Flipping every bit turns the order round.
            AggregateFunction::Min => {
                let least = Expr::literal(!range.max, range.class());
                self.fold(column, spans, RangeFold::Greatest, least, Expr::complement)?.complement()
            }
            AggregateFunction::Borrowed { .. } => return Err(translate::misplaced()),
        };
        Ok(value.only_if(count.is_nonzero()))
    }

    /// Folds the `leaf` of each value in `spans`. `neutral` changes no result, and stands for NULL.
    fn fold(
        &mut self,
        column: Var,
        spans: &[Span],
        fold: RangeFold,
        neutral: Expr,
        leaf: fn(Expr) -> Expr,
    ) -> Result<Expr> {
        let (class, leaves) = (neutral.class, self.rows());
        let leaf = |value: Expr| {
            value.clone().is_null().choose(neutral.clone(), leaf(value).convert(class))
        };
        let memory = self.tree(column, fold, class, leaf)?;
        let folded = spans.iter().fold(neutral, |so_far, span| {
            let args = [so_far, span.first.clone(), span.end.clone()];
            Expr::new(Op::FoldRange { memory: memory.clone(), leaves, fold }, args, class)
        });
        let [value] = self.stage("Fold the frame", |_| [folded]);
        Ok(value)
    }

    /// The exact sum of `count` integers in `spans`, from prefix sums of each of their words.
    fn total(&mut self, column: Var, spans: &[Span], count: &Expr) -> Result<Total> {
        let words = self.run.translator.field(self.column(column)?).class.words();
        let mut halves = [(); 2].map(|()| Expr::literal(0, Class::I128));
        for index in 0..words {
            let bias = if index + 1 == words { SIGN_BIAS } else { 0 };
            let word = |value: Expr| plus(&value.word(index), number(bias)).or_else(0);
            let sums = self.prefix_sums(column, word)?;
            let before = |place: &Expr| item(&sums, place.clone(), Class::I64);
            let excess = count.clone().apply(
                Arithmetic::Multiply,
                Expr::literal(-i64::from(bias), Class::I64),
                Class::I64,
            );
            let sum = spans.iter().fold(excess, |sum, span| {
                plus(&sum, minus(&before(&span.end), before(&span.first)))
            });
            let weight = Expr::literal(1_i128 << (index % 2 * 32), Class::I128);
            let half = &mut halves[index as usize / 2];
            let sum = plus(half, sum.apply(Arithmetic::Multiply, weight, Class::I128));
            [*half] = self.stage("Sum the frame", |_| [sum]);
        }
        let [low, high] = halves;
        Ok(Total::of_halves(low, high))
    }
}

fn total_length(spans: &[Span]) -> Expr {
    spans[1..].iter().fold(spans[0].length(), |total, span| plus(&total, span.length()))
}
