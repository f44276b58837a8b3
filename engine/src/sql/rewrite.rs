//! The logical rewrites that we take from DataFusion, which mostly turn subqueries into joins.
//!
//! Filters move and columns are pruned later, on our own plan, which knows what can fail.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::registry::{FunctionRegistry, MemoryFunctionRegistry};
use datafusion::logical_expr::{InvariantLevel, LogicalPlan};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::{
    self as rules, AnalyzerRule, Optimizer, OptimizerConfig, OptimizerRule,
};

use crate::Result;
use crate::borrowed::library::LIBRARY;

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
    let comparisons = rules::rewrite_set_comparison::RewriteSetComparison::new();
    logical = comparisons.rewrite(logical, &context)?.data;
    let distinct = rules::replace_distinct_aggregate::ReplaceDistinctWithAggregate::new();
    Ok(logical.transform_up_with_subqueries(|step| distinct.rewrite(step, &context))?.data)
}

/// The plan with its subqueries as joins, if it has any and DataFusion takes their shapes.
pub fn decorrelate(logical: &LogicalPlan) -> Option<LogicalPlan> {
    let is_subquery = |step: &LogicalPlan| {
        Ok(if let LogicalPlan::Subquery(_) = step {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    (logical.apply_with_subqueries(is_subquery).ok()? == TreeNodeRecursion::Stop).then_some(())?;
    logical.check_invariants(InvariantLevel::Executable).ok()?;
    DECORRELATION.optimize(logical.clone(), &Context::new().ok()?, |_, _| {}).ok()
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
