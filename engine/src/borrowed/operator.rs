//! Sort and Window, run by DataFusion's operators over one of our producers.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{self as arrow, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{
    WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::{
    sort::SortExec, sort_preserving_merge::SortPreservingMergeExec,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::windows::{
    BoundedWindowAggExec, WindowAggExec, WindowExpr, create_window_expr,
};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, SendableRecordBatchStream};
use futures::{StreamExt, TryStreamExt, stream};

use super::call::scalar;
use super::exact;
use super::library::{self, LIBRARY};
use super::recomputed::Recomputed;
use crate::exec::{self, BatchStream, Producer, Statement, carrier};
use crate::monitor::{Counters, Stage};
use crate::plan::{Expr, Field, FrameBound, FrameUnits, Node, SortKey, Var, Window, WindowCall};
use crate::{Error, Result};

static CONTEXT: LazyLock<Arc<TaskContext>> = LazyLock::new(Arc::default);

pub fn sort(
    node: &Node,
    keys: &[SortKey],
    limit: Option<u64>,
    statement: &Arc<Statement>,
) -> Result<Arc<dyn Producer>> {
    let input = Input::new(&node.inputs[0], statement)?;
    let plan =
        sorted(input.plan()?, input.order(keys)?, limit.and_then(|rows| rows.try_into().ok()));
    Operator::new(node, plan, &node.inputs[0].output, statement)
}

pub fn window(
    node: &Node,
    window: &Window,
    statement: &Arc<Statement>,
) -> Result<Arc<dyn Producer>> {
    let input = Input::new(&node.inputs[0], statement)?;
    let ascending = |&var| SortKey { var, descending: false, nulls_first: false };
    let keys: Vec<SortKey> =
        window.partition.iter().map(ascending).chain(window.order.iter().copied()).collect();
    let rows = sorted(input.plan()?, input.order(&keys)?, None);
    let calls: Vec<_> =
        window.calls.iter().map(|call| input.window_call(window, call)).collect::<Result<_>>()?;
    let plan: Arc<dyn ExecutionPlan> = if calls.iter().all(|call| call.uses_bounded_memory()) {
        Arc::new(BoundedWindowAggExec::try_new(calls, rows, InputOrderMode::Sorted, false)?)
    } else {
        Arc::new(WindowAggExec::try_new(calls, rows, false)?)
    };
    let results = window.calls.iter().map(|call| call.result.clone());
    let columns: Vec<Field> = node.inputs[0].output.iter().cloned().chain(results).collect();
    Operator::new(node, plan, &columns, statement)
}

/// `input` as one partition, in order if there is one.
fn sorted(
    input: Arc<dyn ExecutionPlan>,
    order: Vec<PhysicalSortExpr>,
    limit: Option<usize>,
) -> Arc<dyn ExecutionPlan> {
    let Some(order) = LexOrdering::new(order) else {
        return Arc::new(CoalescePartitionsExec::new(input));
    };
    // DataFusion's top-k cannot keep no rows. The Top above cuts the extra one.
    let limit = limit.map(|rows| rows.max(1));
    let runs =
        SortExec::new(order.clone(), input).with_preserve_partitioning(true).with_fetch(limit);
    Arc::new(SortPreservingMergeExec::new(order, Arc::new(runs)).with_fetch(limit))
}

/// One of our producers, with its columns in their SQL types.
#[derive(Clone)]
struct Input {
    producer: Arc<dyn Producer>,
    vars: Vec<Var>,
    schema: SchemaRef,
    partition: usize,
}

impl Input {
    fn new(node: &Node, statement: &Arc<Statement>) -> Result<Input> {
        let column = |field: &Field| {
            arrow::Field::new(format!("c{}", field.var.0), field.data_type.clone(), true)
        };
        Ok(Input {
            producer: exec::lower(node, statement)?,
            vars: node.output.iter().map(|field| field.var).collect(),
            schema: Arc::new(Schema::new(node.output.iter().map(column).collect::<Vec<_>>())),
            partition: 0,
        })
    }

    fn plan(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let one =
            |partition| Arc::new(Input { partition, ..self.clone() }) as Arc<dyn PartitionStream>;
        let partitions = (0..self.producer.partitions()).map(one).collect();
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema.clone(),
            partitions,
            None,
            [],
            false,
            None,
        )?))
    }

    fn column(&self, var: Var) -> Result<Arc<dyn PhysicalExpr>> {
        let position = self.vars.iter().position(|known| *known == var);
        let position =
            position.ok_or_else(|| Error::internal("an operator's input lacks a column"))?;
        Ok(Arc::new(Column::new(self.schema.field(position).name(), position)))
    }

    fn order(&self, keys: &[SortKey]) -> Result<Vec<PhysicalSortExpr>> {
        let key = |&SortKey { var, descending, nulls_first }| {
            Ok(PhysicalSortExpr::new(self.column(var)?, SortOptions { descending, nulls_first }))
        };
        keys.iter().map(key).collect()
    }

    fn window_call(&self, window: &Window, call: &WindowCall) -> Result<Arc<dyn WindowExpr>> {
        let function = match (exact::named(&call.function), LIBRARY.windows.get(&call.function)) {
            (Some(exact), _) => WindowFunctionDefinition::AggregateUDF(Arc::new(exact)),
            (_, Some(function)) => WindowFunctionDefinition::WindowUDF(function.clone()),
            _ if ["count", "min", "max"].contains(&call.function.as_str()) => {
                WindowFunctionDefinition::AggregateUDF(library::aggregate(&call.function)?.clone())
            }
            _ => {
                let function = Recomputed(library::aggregate(&call.function)?.clone());
                WindowFunctionDefinition::AggregateUDF(Arc::new(function.into()))
            }
        };
        let argument = |arg: &Expr| match arg.as_var() {
            Some(var) => self.column(var),
            None => Ok(Arc::new(Literal::new(scalar(arg)?)) as Arc<dyn PhysicalExpr>),
        };
        let bound = |bound: &FrameBound| {
            Ok::<_, Error>(match bound {
                FrameBound::Preceding(offset) => WindowFrameBound::Preceding(scalar(offset)?),
                FrameBound::CurrentRow => WindowFrameBound::CurrentRow,
                FrameBound::Following(offset) => WindowFrameBound::Following(scalar(offset)?),
            })
        };
        let units = match call.units {
            FrameUnits::Rows => WindowFrameUnits::Rows,
            FrameUnits::Range => WindowFrameUnits::Range,
            FrameUnits::Groups => WindowFrameUnits::Groups,
        };
        Ok(create_window_expr(
            &function,
            format!("c{}", call.result.var.0),
            &call.args.iter().map(argument).collect::<Result<Vec<_>>>()?,
            &window.partition.iter().map(|var| self.column(*var)).collect::<Result<Vec<_>>>()?,
            &self.order(&window.order)?,
            Arc::new(WindowFrame::new_bounds(
                units,
                bound(&call.bounds[0])?,
                bound(&call.bounds[1])?,
            )),
            self.schema.clone(),
            call.ignore_nulls,
            call.distinct,
            call.filter.map(|var| self.column(var)).transpose()?,
        )?)
    }
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "partition {}", self.partition)
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let typed = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let columns = batch.columns().iter().zip(schema.fields());
            let columns = columns.map(|(column, field)| carrier::to_sql(column, field.data_type()));
            exec::batch(&schema, columns.collect::<Result<_>>()?, batch.num_rows())
        };
        let batches = self.producer.clone().stream(self.partition).map(typed).err_into();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// A plan of DataFusion's with one partition, as a producer.
struct Operator {
    plan: Arc<dyn ExecutionPlan>,
    /// Each output column, and its place among the plan's.
    output: Vec<(Field, usize)>,
    schema: SchemaRef,
    counters: Arc<Counters>,
    statement: Arc<Statement>,
}

impl Operator {
    #[expect(clippy::new_ret_no_self, reason = "it is only ever used as a producer")]
    fn new(
        node: &Node,
        plan: Arc<dyn ExecutionPlan>,
        columns: &[Field],
        statement: &Arc<Statement>,
    ) -> Result<Arc<dyn Producer>> {
        let placed = |field: &Field| {
            Some((field.clone(), columns.iter().position(|known| known.var == field.var)?))
        };
        let output = node.output.iter().map(placed).collect::<Option<_>>();
        Ok(Arc::new(Operator {
            plan,
            output: output.ok_or_else(|| Error::internal("an operator lacks an output column"))?,
            schema: node.schema(),
            counters: statement.nodes.counters(node.id, Stage::Main),
            statement: statement.clone(),
        }))
    }

    fn emit(&self, batch: RecordBatch) -> Result<RecordBatch> {
        self.statement.cancellation.check()?;
        let column =
            |(field, position): &(Field, usize)| carrier::admit(batch.column(*position), field);
        let columns: Vec<ArrayRef> = self.output.iter().map(column).collect::<Result<_>>()?;
        self.counters.emit(batch.num_rows() as u64, 1);
        self.counters
            .add_time(computing_time(self.plan.as_ref()).saturating_sub(self.counters.read().time));
        exec::batch(&self.schema, columns, batch.num_rows())
    }
}

/// What DataFusion has measured so far. Our own producers, at the leaves, report none.
fn computing_time(plan: &dyn ExecutionPlan) -> Duration {
    let own = plan.metrics().and_then(|metrics| metrics.elapsed_compute()).unwrap_or(0);
    let below: Duration =
        plan.children().into_iter().map(|child| computing_time(child.as_ref())).sum();
    Duration::from_nanos(own as u64) + below
}

impl Producer for Operator {
    fn partitions(&self) -> usize {
        1
    }

    fn stream(self: Arc<Self>, _: usize) -> BatchStream {
        let plan = self.plan.clone();
        let batches = stream::once(async move { plan.execute(0, CONTEXT.clone()) }).try_flatten();
        batches.map(move |batch| self.emit(batch?)).boxed()
    }
}
