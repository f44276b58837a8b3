//! The logical rewrites that we take from DataFusion, which mostly turn subqueries into joins.
//!
//! Filters move and columns are pruned later, on our own plan, which knows what can fail.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use datafusion::common::alias::AliasGenerator;
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::registry::{FunctionRegistry, MemoryFunctionRegistry};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::{self as rules, Analyzer, Optimizer, OptimizerConfig};

use crate::Result;
use crate::borrowed::library::LIBRARY;

static REWRITES: LazyLock<(Analyzer, Optimizer)> = LazyLock::new(|| {
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(rules::rewrite_set_comparison::RewriteSetComparison::new()),
        Arc::new(rules::replace_distinct_aggregate::ReplaceDistinctWithAggregate::new()),
        Arc::new(rules::decorrelate_predicate_subquery::DecorrelatePredicateSubquery::new()),
        Arc::new(rules::scalar_subquery_to_join::ScalarSubqueryToJoin::new()),
        Arc::new(rules::decorrelate_lateral_join::DecorrelateLateralJoin::new()),
    ]);
    (Analyzer::with_rules(vec![Arc::new(ResolveGroupingFunction::new())]), optimizer)
});

pub fn rewrite(logical: LogicalPlan) -> Result<LogicalPlan> {
    let (analyzer, optimizer) = &*REWRITES;
    let analyzed = analyzer.execute_and_check(logical, &LIBRARY.options, |_, _| {})?;
    let mut context = Context { aliases: Arc::default(), functions: MemoryFunctionRegistry::new() };
    // DISTINCT ON becomes this aggregate.
    context.functions.register_udaf(first_value_udaf())?;
    Ok(optimizer.optimize(analyzed, &context, |_, _| {})?)
}

struct Context {
    aliases: Arc<AliasGenerator>,
    functions: MemoryFunctionRegistry,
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
