//! Aggregates that read a group's values by their place in order. Those that interpolate are computed by
//! [`Percentile`].

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use datafusion::arrow::compute::{SortOptions, concat, filter, is_not_null, partition, sort};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;

use super::percentile::Percentile;
use crate::Error;

/// What an array takes besides its values.
const PART_BYTES: usize = 192;

pub fn all() -> [Arc<AggregateUDF>; 4] {
    let signature = Signature::user_defined(Volatility::Immutable);
    ["mode", "percentile_disc", "percentile_cont", "median"]
        .map(|name| Arc::new(OrderedSet { name, signature: signature.clone() }.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OrderedSet {
    name: &'static str,
    signature: Signature,
}

impl AggregateUDFImpl for OrderedSet {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn supports_within_group_clause(&self) -> bool {
        self.name != "median"
    }

    /// The first argument is what WITHIN GROUP orders by.
    fn coerce_types(&self, arg_types: &[DataType]) -> Result<Vec<DataType>> {
        match (self.name, arg_types) {
            ("mode", [value]) => Ok(vec![value.clone()]),
            ("percentile_disc", [value, _]) => Ok(vec![value.clone(), DataType::Float64]),
            ("percentile_cont", [value, _]) if value.is_numeric() => Ok(vec![DataType::Float64; 2]),
            ("median", [value]) if value.is_numeric() => Ok(vec![DataType::Float64]),
            _ => Err(Error::invalid(format!("{} does not take these arguments", self.name)).into()),
        }
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = Field::new_list_field(args.return_type().clone(), true);
        Ok(vec![Arc::new(Field::new_list("values", values, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let (fraction, descending) = place(&args)?;
        Ok(Box::new(Values {
            parts: vec![new_empty_array(args.return_type())],
            descending,
            fraction,
        }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        matches!(self.name, "percentile_cont" | "median")
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let (fraction, descending) = place(&args)?;
        Ok(Box::new(Percentile::new(fraction.unwrap_or(0.5), descending)))
    }
}

/// The fraction, if the call has one, and whether the order descends.
fn place(args: &AccumulatorArgs) -> Result<(Option<f64>, bool)> {
    let fraction =
        |arg: &Arc<dyn PhysicalExpr>| match arg.downcast_ref::<Literal>().map(Literal::value) {
            Some(&ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => Ok(fraction),
            _ => Err(Error::invalid("a percentile is a constant from 0 to 1")),
        };
    let descending = args.order_bys.first().is_some_and(|order| order.options.descending);
    Ok((args.exprs.get(1).map(fraction).transpose()?, descending))
}

#[derive(Debug)]
struct Values {
    parts: Vec<ArrayRef>,
    descending: bool,
    /// `None` asks for the mode.
    fraction: Option<f64>,
}

impl Values {
    fn all(&self) -> Result<ArrayRef> {
        Ok(concat(&self.parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

impl Accumulator for Values {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        // A slice would keep its whole batch, for every group that has a row in it.
        let own = filter(&values[0], &is_not_null(&values[0])?)?;
        self.parts.push(concat(&[&self.parts[0].slice(0, 0), &own])?);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.parts.extend(states[0].as_list::<i32>().iter().flatten());
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.all()?).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let sorted = sort(
            &self.all()?,
            Some(SortOptions { descending: self.descending, nulls_first: false }),
        )?;
        let sorted = sorted.slice(0, sorted.len() - sorted.null_count());
        let place = match self.fraction {
            _ if sorted.is_empty() => return ScalarValue::try_new_null(sorted.data_type()),
            Some(fraction) => ((fraction * sorted.len() as f64).ceil() as usize).max(1) - 1,
            // Of runs that tie, the first.
            None => {
                let runs = partition(std::slice::from_ref(&sorted))?.ranges();
                runs.into_iter().rev().max_by_key(ExactSizeIterator::len).map_or(0, |run| run.start)
            }
        };
        ScalarValue::try_from_array(&sorted, place)
    }

    fn size(&self) -> usize {
        self.parts.iter().map(|part| crate::memory::size_bytes(part) as usize + PART_BYTES).sum()
    }
}
