//! SUM and AVG of exact numbers over a window frame. DataFusion's own wrap and truncate.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, i256};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use crate::Error;
use crate::plan::types::{self, digits, power_of_ten};
use crate::sql::semantics::aggregate::average_type;

pub const SUM: &str = "exact_sum";
pub const AVERAGE: &str = "exact_average";

/// Both take a NUMERIC(38).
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
        let scale = |data_type| digits(data_type).map_or(0, |(_, scale)| scale);
        let shift = scale(args.return_type()) - scale(args.expr_fields[0].data_type());
        let mean_factor = (self.name == AVERAGE).then(|| power_of_ten(shift as u8));
        Ok(Box::new(Total { sum: i256::ZERO, count: 0, mean_factor, result: args.return_type().clone() }))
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
            Some(factor) => crate::cpu::rounded_quotient(self.sum * i256::from_i128(factor), self.count.into()),
            None => self.sum.to_i128(),
        };
        let fits = |value: &i128| types::limit(&self.result).is_some_and(|limit| limit.contains(*value));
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
