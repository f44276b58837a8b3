//! SUM and AVG over a window frame. DataFusion's own wrap and truncate exact numbers, and take a
//! float out of a frame by subtracting it, which loses what it had swallowed.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, i256};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

use crate::Error;
use crate::plan::types::{self, digits, power_of_ten};
use crate::sql::semantics::aggregate::average_type;

pub const SUM: &str = "exact_sum";
pub const AVERAGE: &str = "exact_average";

/// Both take a NUMERIC(38) or a DOUBLE.
pub fn result_type(function: &str, argument: &DataType) -> DataType {
    average_type(argument).filter(|_| function == AVERAGE).unwrap_or_else(|| argument.clone())
}

pub fn named(function: &str) -> Option<AggregateUDF> {
    let name = [SUM, AVERAGE].into_iter().find(|name| *name == function)?;
    Some(Exact { name, signature: Signature::any(1, Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Exact {
    name: &'static str,
    signature: Signature,
}

impl AggregateUDFImpl for Exact {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(result_type(self.name, &arg_types[0]))
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            return Err(Error::unsupported("DISTINCT in a window's SUM or AVG").into());
        }
        if args.return_type().is_floating() {
            return Ok(Box::new(FloatTotal {
                is_mean: self.name == AVERAGE,
                ..FloatTotal::default()
            }));
        }
        let scale = |data_type| digits(data_type).map_or(0, |(_, scale)| scale);
        let shift = scale(args.return_type()) - scale(args.expr_fields[0].data_type());
        let mean_factor = (self.name == AVERAGE).then(|| power_of_ten(shift as u8));
        Ok(Box::new(Total {
            sum: i256::ZERO,
            count: 0,
            mean_factor,
            result: args.return_type().clone(),
        }))
    }
}

#[derive(Debug)]
struct Total {
    sum: i256,
    count: i64,
    mean_factor: Option<i128>,
    result: DataType,
}

impl Total {
    fn add(&mut self, values: &ArrayRef, sign: i8) {
        for value in values.as_primitive::<Decimal128Type>().iter().flatten() {
            self.sum += i256::from_i128(value * i128::from(sign));
            self.count += i64::from(sign);
        }
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], 1);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], -1);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.count == 0 {
            return ScalarValue::try_new_null(&self.result);
        }
        let exact = match self.mean_factor {
            Some(factor) => {
                crate::cpu::rounded_quotient(self.sum * i256::from_i128(factor), self.count.into())
            }
            None => self.sum.to_i128(),
        };
        let fits =
            |value: &i128| types::limit(&self.result).is_some_and(|limit| limit.contains(*value));
        let value = exact.filter(fits).ok_or_else(|| Error::overflow(&self.result))?;
        ScalarValue::new_primitive::<Decimal128Type>(Some(value), &self.result)
    }

    fn size(&self) -> usize {
        size_of::<Total>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Err(Error::internal("a window frame is never split").into())
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Err(Error::internal("a window frame is never merged").into())
    }
}

/// A queue that knows its sum without ever subtracting.
#[derive(Debug, Default)]
struct FloatTotal {
    /// The values that came last, and their sum.
    newer: Vec<f64>,
    newer_sum: f64,
    /// For each earlier value, the oldest last, the sum of it and the earlier ones after it.
    older_sums: Vec<f64>,
    is_mean: bool,
}

impl Accumulator for FloatTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older_sums.is_empty() {
                let running = |sum: &mut f64, value| {
                    *sum += value;
                    Some(*sum)
                };
                self.older_sums.extend(self.newer.drain(..).rev().scan(0.0, running));
                self.newer_sum = 0.0;
            }
            self.older_sums.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let count = self.newer.len() + self.older_sums.len();
        let sum = self.older_sums.last().unwrap_or(&0.0) + self.newer_sum;
        Ok(ScalarValue::Float64(
            (count > 0).then(|| if self.is_mean { sum / count as f64 } else { sum }),
        ))
    }

    fn size(&self) -> usize {
        (self.newer.capacity() + self.older_sums.capacity()) * size_of::<f64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Err(Error::internal("a window frame is never split").into())
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Err(Error::internal("a window frame is never merged").into())
    }
}
