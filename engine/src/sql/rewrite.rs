//! The logical rewrites that we take from DataFusion, which mostly turn subqueries into joins.
//!
//! Filters move and columns are pruned later, on our own plan, which knows what can fail.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::registry::{FunctionRegistry, MemoryFunctionRegistry};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, Filter, InvariantLevel, LogicalPlan, Operator, Subquery, lit,
};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::{
    self as rules, AnalyzerRule, Optimizer, OptimizerConfig, OptimizerRule,
};

use super::intrinsics::arguments_of;
use super::semantics::builtins::{LEND, LENT};
use crate::Result;
use crate::borrowed::library::LIBRARY;

/// The time that DataFusion takes doubles with each level of subqueries.
const MAX_DECORRELATED_DEPTH: usize = 6;

static DECORRELATION: LazyLock<Optimizer> = LazyLock::new(|| {
    Optimizer::with_rules(vec![
        Arc::new(rules::decorrelate_predicate_subquery::DecorrelatePredicateSubquery::new()),
        Arc::new(rules::scalar_subquery_to_join::ScalarSubqueryToJoin::new()),
        Arc::new(rules::decorrelate_lateral_join::DecorrelateLateralJoin::new()),
    ])
});

/// Spells out GROUPING, DISTINCT, ANY and ALL. The rules are applied directly, since DataFusion's
/// drivers refuse the subqueries that it cannot decorrelate.
pub fn normalize(logical: LogicalPlan) -> Result<LogicalPlan> {
    let context = Context::new()?;
    let mut logical = ResolveGroupingFunction::new().analyze(logical, &LIBRARY.options)?;
    logical = logical.transform_up_with_subqueries(lend_aggregates)?.data;
    let comparisons = rules::rewrite_set_comparison::RewriteSetComparison::new();
    logical = comparisons.rewrite(logical, &context)?.data;
    logical = logical.transform_up_with_subqueries(filter_after_join)?.data;
    let distinct = rules::replace_distinct_aggregate::ReplaceDistinctWithAggregate::new();
    Ok(logical.transform_up_with_subqueries(|step| distinct.rewrite(step, &context))?.data)
}

/// The plan with its subqueries as joins, if it has any and DataFusion takes their shapes.
pub fn decorrelate(logical: &LogicalPlan) -> Option<LogicalPlan> {
    let has = |is_wanted: fn(&LogicalPlan) -> bool| {
        let stop_at = |step: &LogicalPlan| {
            Ok(if is_wanted(step) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        logical.apply_with_subqueries(stop_at).is_ok_and(|end| end == TreeNodeRecursion::Stop)
    };
    // DataFusion would pull an outer condition up through these.
    let is_barrier = |step: &LogicalPlan| {
        matches!(step, LogicalPlan::RecursiveQuery(_) | LogicalPlan::Unnest(_))
            && !step.all_out_ref_exprs().is_empty()
    };
    (has(|step| matches!(step, LogicalPlan::Subquery(_))) && !has(is_barrier)).then_some(())?;
    (subquery_depth(logical) <= MAX_DECORRELATED_DEPTH).then_some(())?;
    logical.check_invariants(InvariantLevel::Executable).ok()?;
    DECORRELATION.optimize(logical.clone(), &Context::new().ok()?, |_, _| {}).ok()
}

fn subquery_depth(plan: &LogicalPlan) -> usize {
    let mut depth = plan.inputs().into_iter().map(subquery_depth).max().unwrap_or(0);
    let _ = plan.apply_subqueries(|subquery| {
        depth = depth.max(1 + subquery_depth(subquery));
        Ok(TreeNodeRecursion::Continue)
    });
    depth
}

type Rewritten<T> = datafusion::error::Result<Transformed<T>>;

/// A subquery in an inner join's ON can read both sides once they are joined.
fn filter_after_join(step: LogicalPlan) -> Rewritten<LogicalPlan> {
    let has_subquery =
        |test: &Expr| test.exists(|part| Ok(subquery_of(part).is_some())).is_ok_and(|found| found);
    let mut join = match step {
        LogicalPlan::Join(join)
            if join.join_type == JoinType::Inner
                && join.filter.as_ref().is_some_and(has_subquery) =>
        {
            join
        }
        other => return Ok(Transformed::no(other)),
    };
    // What is written after a subquery follows it, unless it plainly cannot fail.
    let mut is_late = false;
    let tests = join.filter.take().into_iter().flat_map(split_conjunction_owned);
    let (early, late): (Vec<Expr>, Vec<Expr>) = tests.partition(|test| {
        is_late |= has_subquery(test);
        let is_column = |side: &Expr| matches!(side, Expr::Column(_));
        !is_late || matches!(test, Expr::BinaryExpr(own) if own.op == Operator::Eq && is_column(&own.left) && is_column(&own.right))
    });
    join.filter = conjunction(early);
    let late = conjunction(late).unwrap_or(lit(true));
    Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(
        late,
        Arc::new(LogicalPlan::Join(join)),
    )?)))
}

pub fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        _ => None,
    }
}

/// Gives subqueries back the aggregates that `respell::aggregates` took, as outer columns.
fn lend_aggregates(step: LogicalPlan) -> Rewritten<LogicalPlan> {
    let Some(rows) = step.inputs().first().map(|input| input.schema().clone()) else {
        return Ok(Transformed::no(step));
    };
    let as_outer = |part: Expr| match part {
        Expr::Column(column) => {
            let field = rows.field(rows.index_of_column(&column)?).clone();
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
        }
        other => Ok(Transformed::no(other)),
    };
    let lend = |call: Expr| {
        let Some([reader, lent @ ..]) = arguments_of(LEND, &call) else {
            return Ok(Transformed::no(call));
        };
        let read = |part: Expr| match arguments_of(LENT, &part) {
            Some([Expr::Literal(ScalarValue::Int64(Some(at)), _)])
                if let Some(aggregate) = lent.get(*at as usize) =>
            {
                Ok(Transformed::yes(aggregate.clone().transform_up(as_outer)?.data))
            }
            _ => Ok(Transformed::no(part)),
        };
        let mut reader = reader.clone();
        if let Expr::ScalarSubquery(own)
        | Expr::Exists(Exists { subquery: own, .. })
        | Expr::InSubquery(InSubquery { subquery: own, .. }) = &mut reader
        {
            let change = |step: LogicalPlan| step.map_expressions(|expr| expr.transform_up(read));
            let plan = own.subquery.as_ref().clone().transform_up_with_subqueries(change)?.data;
            (own.outer_ref_columns, own.subquery) = (plan.all_out_ref_exprs(), Arc::new(plan));
        }
        Ok(Transformed::yes(reader))
    };
    step.map_expressions(|expr| expr.transform_up(lend))
}

struct Context {
    aliases: Arc<AliasGenerator>,
    functions: MemoryFunctionRegistry,
}

impl Context {
    fn new() -> Result<Context> {
        let mut functions = MemoryFunctionRegistry::new();
        // DISTINCT ON becomes this aggregate.
        functions.register_udaf(first_value_udaf())?;
        Ok(Context { aliases: Arc::default(), functions })
    }
}

impl OptimizerConfig for Context {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        None
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.aliases
    }

    fn options(&self) -> Arc<ConfigOptions> {
        LIBRARY.options.clone()
    }

    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        Some(&self.functions)
    }
}
