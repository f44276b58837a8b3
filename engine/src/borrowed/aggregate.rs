//! DataFusion's aggregate functions, hosted in our Reduce.
//!
//! The Reduce groups the rows and removes duplicates for DISTINCT. The function only keeps its
//! state for the groups that it is told of.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, new_empty_array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr, PhysicalSortExpr};

use super::covariance::{self, Covariance};
use super::{call, library};
use crate::exec::carrier;
use crate::plan::{Aggregate, AggregateFunction, Class, Expr};
use crate::{Error, Result};

/// One `AggregateFunction::Borrowed`, ready to run on any thread.
pub struct Hosted {
    function: Arc<AggregateFunctionExpr>,
    /// Of all the aggregate's arguments.
    classes: Vec<Class>,
    /// The SQL types of the first arguments, which the accumulator reads.
    inputs: Vec<DataType>,
    filtered: bool,
    state_columns: usize,
    /// Whether its state grows with its rows.
    pub keeps_rows: bool,
    result: (DataType, Class),
}

/// A Reduce lists each aggregate once, so no two are the same.
impl PartialEq for Hosted {
    fn eq(&self, other: &Hosted) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Hosted {
    pub fn new(aggregate: &Aggregate) -> Result<Hosted> {
        let AggregateFunction::Borrowed { name, order, filtered, ignore_nulls } =
            &aggregate.function
        else {
            return Err(Error::internal("not a borrowed aggregate"));
        };
        if name == "nth_value" && !order.is_empty() {
            // Alone among them, it takes its rows to be sorted already.
            return Err(Error::unsupported("NTH_VALUE with ORDER BY outside a window"));
        }
        let args = &aggregate.args[..aggregate.args.len() - usize::from(*filtered)];
        let own = args.len() - order.len();
        let column = |place: usize| Arc::new(Column::new(&format!("argument{place}"), place));
        // Functions read a delimiter or a percentile from its literal.
        let physical = |(place, arg): (usize, &Expr)| -> Result<Arc<dyn PhysicalExpr>> {
            let is_literal = arg.as_literal().is_some();
            Ok(if is_literal { Arc::new(Literal::new(call::scalar(arg)?)) } else { column(place) })
        };
        let sort = |(&(descending, nulls_first), place)| {
            PhysicalSortExpr::new(column(place), SortOptions { descending, nulls_first })
        };
        let field = |(place, arg): (usize, &Expr)| {
            Field::new(column(place).name(), arg.data_type.clone(), true)
        };
        let exprs = args[..own].iter().enumerate().map(physical).collect::<Result<_>>()?;
        let function = AggregateExprBuilder::new(library::aggregate(name)?.clone(), exprs)
            .schema(Arc::new(Schema::new(args.iter().enumerate().map(field).collect::<Vec<_>>())))
            .order_by(order.iter().zip(own..).map(sort).collect())
            .with_ignore_nulls(*ignore_nulls)
            .alias(name)
            .build()?;
        // A function to which order means nothing has dropped its sort keys.
        let read = own + function.order_bys().len();
        let state = function.state_fields()?;
        Ok(Hosted {
            classes: aggregate.args.iter().map(Expr::class).collect(),
            inputs: args[..read].iter().map(|arg| arg.data_type.clone()).collect(),
            filtered: *filtered,
            state_columns: Covariance::named(name)
                .map_or(state.len(), |_| covariance::STATE_COLUMNS),
            keeps_rows: name == "string_agg"
                || state.iter().any(|field| field.data_type().is_nested()),
            result: (aggregate.result.data_type.clone(), aggregate.result.class()),
            function: Arc::new(function),
        })
    }

    pub fn classes(&self) -> &[Class] {
        &self.classes
    }

    pub fn state_columns(&self) -> usize {
        self.state_columns
    }

    pub fn start(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if let Some(ours) = Covariance::named(self.function.name()) {
            return Ok(Box::new(ours));
        }
        if self.function.groups_accumulator_supported() {
            return Ok(self.function.create_groups_accumulator()?);
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }

    /// `args` are all the aggregate's arguments, in their carrier types.
    pub fn update(
        &self,
        state: &mut dyn GroupsAccumulator,
        args: Vec<ArrayRef>,
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        let inputs =
            args.iter().zip(&self.inputs).map(|(arg, data_type)| carrier::to_sql(arg, data_type));
        let filter = args.last().filter(|_| self.filtered).map(AsArray::as_boolean);
        Ok(state.update_batch(
            &inputs.collect::<Result<Vec<_>>>()?,
            groups,
            filter,
            total_groups,
        )?)
    }

    /// The columns that `merge_batch` takes.
    pub fn save(&self, state: &mut dyn GroupsAccumulator, groups: usize) -> Result<Vec<ArrayRef>> {
        self.announce(state, groups)?;
        Ok(state.state(EmitTo::All)?)
    }

    /// Each group's result, in its carrier type.
    pub fn finish(&self, state: &mut dyn GroupsAccumulator, groups: usize) -> Result<ArrayRef> {
        self.announce(state, groups)?;
        let (data_type, class) = &self.result;
        carrier::from_sql(&carrier::strict_cast(&state.evaluate(EmitTo::All)?, data_type)?, *class)
    }

    /// Tells the accumulator of groups that have had no rows for it.
    fn announce(&self, state: &mut dyn GroupsAccumulator, groups: usize) -> Result<()> {
        let nothing: Vec<_> = self.inputs.iter().map(new_empty_array).collect();
        // An empty filter, because without one some take every group to have had a row.
        let filter = new_empty_array(&DataType::Boolean);
        Ok(state.update_batch(&nothing, &[], Some(filter.as_boolean()), groups)?)
    }
}
