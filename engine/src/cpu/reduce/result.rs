//! Which folds each aggregate function needs, and how its result follows from theirs.

use std::sync::Arc;

use datafusion::arrow::datatypes::i256;

use super::fold::Fold;
use crate::borrowed::aggregate::Hosted;
use crate::cpu::data::{Buffer, Mask, Vector, loops};
use crate::cpu::expr::{check_range, rounded_quotient};
use crate::plan::{Aggregate, AggregateFunction, Class, Expr, Field, Var, types};
use crate::{Error, Result};

/// One aggregate's result. The numbers are places among a grouping's folds.
pub struct Outcome {
    field: Field,
    formula: Formula,
    /// The result is NULL where this count is zero.
    count: Option<usize>,
    checked: bool,
}

enum Formula {
    Fold(usize),
    /// The total of two sums of halves, which for a mean is then multiplied by `mean_factor` and
    /// divided by the count.
    Halves {
        high: usize,
        low: usize,
        mean_factor: Option<i128>,
    },
}

impl Outcome {
    /// `add` adds a fold over some arguments to the grouping, and returns its place.
    pub fn new(
        aggregate: &Aggregate,
        args: &[Expr],
        may_be_empty: bool,
        add: &mut dyn FnMut(Fold, &[Expr]) -> usize,
    ) -> Result<Outcome> {
        let Aggregate { function, result, checked, .. } = aggregate;
        let class = args.first().map_or(Class::I64, Expr::class);
        let is_nullable = args.iter().any(|arg| arg.facts.nullable);
        let mut halves = |mean_factor| {
            let [high, low] = [true, false].map(|high| add(Fold::SumOfHalf { high }, args));
            Formula::Halves { high, low, mean_factor }
        };
        let formula = match function {
            AggregateFunction::Sum if class == Class::I128 && *checked => halves(None),
            AggregateFunction::WideAverage { shift } => halves(Some(types::power_of_ten(*shift))),
            AggregateFunction::Sum => {
                let total = if *checked { Class::I128 } else { result.class().max(Class::I64) };
                Formula::Fold(add(Fold::Sum(total), args))
            }
            AggregateFunction::CountRows | AggregateFunction::Count => {
                Formula::Fold(add(Fold::Count, args))
            }
            AggregateFunction::Min | AggregateFunction::Max => {
                let is_min = *function == AggregateFunction::Min;
                Formula::Fold(add(Fold::Extreme { class, is_min }, args))
            }
            AggregateFunction::Borrowed { .. } => {
                Formula::Fold(add(Fold::Hosted(Arc::new(Hosted::new(aggregate)?)), args))
            }
        };
        let needs_count = match function {
            AggregateFunction::WideAverage { .. } => true,
            AggregateFunction::Sum | AggregateFunction::Min | AggregateFunction::Max => {
                class != Class::Text && (may_be_empty || is_nullable)
            }
            _ => false,
        };
        let count = needs_count.then(|| add(Fold::Count, if is_nullable { args } else { &[] }));
        Ok(Outcome { field: result.clone(), formula, count, checked: *checked })
    }

    pub fn var(&self) -> Var {
        self.field.var
    }

    pub fn compute(&self, folded: &[Arc<Vector>]) -> Result<Arc<Vector>> {
        let counts = self.count.map(|count| folded[count].lanes::<i64>());
        let valid =
            counts.and_then(|counts| Mask::unless_full(loops::test(counts, |count| count > 0)));
        let result = match self.formula {
            Formula::Fold(fold) if valid.is_none() => folded[fold].clone(),
            Formula::Fold(fold) => Arc::new(Vector { values: folded[fold].values.clone(), valid }),
            Formula::Halves { high, low, mean_factor } => {
                let (highs, lows) = (folded[high].lanes::<i128>(), folded[low].lanes::<i128>());
                let mut results = Buffer::<i128>::stale(highs.len());
                for (group, result) in results.iter_mut().enumerate() {
                    let total =
                        (i256::from_i128(highs[group]) << 64_u8) + i256::from_i128(lows[group]);
                    let exact = match mean_factor.zip(counts) {
                        Some((factor, counts)) => {
                            total.checked_mul(i256::from_i128(factor)).and_then(|scaled| {
                                rounded_quotient(scaled, counts[group].max(1).into())
                            })
                        }
                        None => total.to_i128(),
                    };
                    *result = exact.ok_or_else(|| Error::overflow(&self.field.data_type))?;
                }
                Arc::new(Vector::of(results, valid))
            }
        };
        if let Some(limit) = types::limit(&self.field.data_type).filter(|_| self.checked) {
            check_range(&result, limit, &self.field.data_type)?;
        }
        Ok(result.into_class(self.field.class()))
    }
}
