//! Any aggregate over a sliding frame, computed afresh for each frame. DataFusion's own take rows
//! out again by undoing their arithmetic, which is inexact, or cannot take them out at all.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

use crate::Error;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Recomputed(pub Arc<AggregateUDF>);

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.0.return_type(arg_types)
    }

    fn return_field(&self, arg_fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arg_fields)
    }

    fn coerce_types(&self, arg_types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arg_types)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let builder = AggregateExprBuilder::new(self.0.clone(), args.exprs.to_vec())
            .schema(Arc::new(args.schema.clone()));
        Ok(Box::new(Frame {
            function: builder.alias(args.name).with_distinct(args.is_distinct).build()?,
            rows: Vec::new(),
        }))
    }
}

#[derive(Debug)]
struct Frame {
    function: AggregateFunctionExpr,
    /// An array for each argument.
    rows: Vec<ArrayRef>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let extended = |(position, new): (usize, &ArrayRef)| match self.rows.get(position) {
            Some(held) => concat(&[held.as_ref(), new.as_ref()]),
            None => Ok(new.clone()),
        };
        self.rows = values.iter().enumerate().map(extended).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (held, gone) in self.rows.iter_mut().zip(values) {
            *held = held.slice(gone.len(), held.len() - gone.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut whole = self.function.create_accumulator()?;
        if !self.rows.is_empty() {
            whole.update_batch(&self.rows)?;
        }
        whole.evaluate()
    }

    fn size(&self) -> usize {
        self.rows.iter().map(|column| column.get_array_memory_size()).sum()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Err(Error::internal("a window frame is never split").into())
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        Err(Error::internal("a window frame is never merged").into())
    }
}
