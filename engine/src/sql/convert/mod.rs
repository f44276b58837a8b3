//! From DataFusion's logical plan to ours, typing every expression on the way.
//!
//! The result is correct but naive: joins stand as they were written, with their conditions
//! still residuals, and every node passes on every column. `optimize` does the rest.

mod assign;
mod expr;
mod frame;
mod join;
mod leaf;
mod postgres;
mod recursive;
mod reduce;
mod subquery;
mod union;
mod window;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self as logical, LogicalPlan, MaterializedCtePlan};
use hashbrown::HashMap;

pub(super) use assign::{argument_value, default_value, inserted_values};
pub use expr::literal;
pub use reduce::MAX_GROUPING_SETS;

use super::semantics::cast::{canonical, cast, condition};
use super::semantics::compare::{by_length, normalized};
use super::semantics::{constant, lists};
use super::{Binder, Target, hints};
use crate::plan::{
    Expr, Facts, Field, Join, Node, Op, Plan, ResultColumn, SortKey, Value, Var, Vars, types,
};
use crate::{Error, Result};

/// No relation has more rows than COUNT can count.
const MAX_ROWS: i128 = i64::MAX as i128;

/// A converted plan node.
struct Relation {
    node: Node,
    /// What stands for each column of DataFusion's schema.
    columns: Vec<Field>,
    /// In a correlated subquery, the outer values that each row belongs to. Empty if the rows
    /// are the same for all.
    domain: Vec<Field>,
    /// A proof, from which sums and counts get their ranges.
    max_rows: i128,
}

/// The columns that an expression can mention.
#[derive(Clone, Copy)]
struct Scope<'a> {
    schema: &'a DFSchema,
    columns: &'a [Field],
    domain: &'a [Field],
    /// The plan of the rows, where they come from one.
    rows: Option<&'a LogicalPlan>,
}

struct Converter<'a> {
    binder: Binder<'a>,
    vars: Vars,
    /// The subqueries that expressions converted since the last [`Converter::attach`] read, each
    /// with the join that adds its columns.
    subqueries: Vec<(Node, Join)>,
    /// Likewise the volatile calls that they read, as columns.
    draws: Vec<(Field, Expr)>,
    ctes: HashMap<u64, LogicalPlan>,
    /// See [`Plan::sparse`].
    sparse: Vec<Var>,
    /// The innermost last.
    correlations: Vec<subquery::Correlation>,
    recursions: Vec<recursive::Recursion>,
    /// The rows that a LATERAL subquery without a FROM extends.
    lateral_rows: Option<Relation>,
    /// The subqueries of a join's ON, whose columns one of its sides already has.
    settled: Vec<(logical::Expr, Expr)>,
    ties: Ties,
    /// What `pg_catalog` lists, once the query has read it.
    objects: Option<super::postgres::Objects<'a>>,
}

/// Which of several equal rows a LIMIT takes. It matters if the rows are computed twice.
#[derive(Clone, Copy, PartialEq)]
enum Ties {
    Free,
    MustBeBroken,
    /// By sorting on every column.
    Broken,
}

pub(super) fn plan(
    binder: Binder,
    logical: &LogicalPlan,
    names: Vec<String>,
    target: Option<&Target>,
) -> Result<Plan> {
    let mut converter = Converter::new(binder);
    let mut relation = converter.relation(logical)?;
    if converter.ties == Ties::MustBeBroken {
        converter.ties = Ties::Broken;
        relation = converter.relation(logical)?;
    }
    let values = relation.columns.iter().map(Field::expr);
    let named: Vec<(String, Expr)> = match target {
        Some(target) => {
            assign::imply_parameters(logical, target);
            let row = converter.assigned(values.collect(), target, Converter::row_expr)?;
            target.columns.iter().map(|column| column.name.clone()).zip(row).collect()
        }
        None => {
            let shown = |value: Expr| match value.data_type {
                DataType::Null => Ok(Expr::null(types::TEXT)),
                _ => canonical(lists::printed_vector(value)?),
            };
            names.into_iter().zip(values.map(shown).collect::<Result<Vec<_>>>()?).collect()
        }
    };
    let names = named.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    let relation = converter.project(relation, named);
    Ok(converter.finish(relation, names))
}

/// The value of an argument that must be known while planning.
pub(super) fn constant_of(binder: Binder, expr: &logical::Expr, to: &DataType) -> Result<Value> {
    let value = cast(Converter::new(binder).closed_expr(expr)?, to)?;
    let known = if value.mentions_columns() { None } else { constant(&value)? };
    known.ok_or_else(|| Error::unsupported("a subquery in a place that needs a constant"))
}

impl Relation {
    fn new(node: Node, columns: Vec<Field>, max_rows: i128) -> Relation {
        Relation { node, columns, domain: Vec::new(), max_rows }
    }

    /// Makes the last `count` columns the domain.
    fn ending_in_domain(mut self, count: usize) -> Relation {
        self.domain = self.columns.split_off(self.columns.len() - count);
        self
    }

    fn scope<'a>(&'a self, plan: &'a LogicalPlan) -> Scope<'a> {
        Scope {
            schema: plan.schema(),
            columns: &self.columns,
            domain: &self.domain,
            rows: Some(plan),
        }
    }

    fn map_node(self, change: impl FnOnce(Node) -> Node) -> Relation {
        Relation { node: change(self.node), ..self }
    }
}

impl<'a> Converter<'a> {
    fn new(binder: Binder<'a>) -> Converter<'a> {
        Converter {
            binder,
            vars: Vars::default(),
            subqueries: Vec::new(),
            draws: Vec::new(),
            ctes: HashMap::new(),
            sparse: Vec::new(),
            correlations: Vec::new(),
            recursions: Vec::new(),
            lateral_rows: None,
            settled: Vec::new(),
            ties: Ties::Free,
            objects: None,
        }
    }

    fn finish(self, relation: Relation, names: Vec<String>) -> Plan {
        let column = |(name, field): (String, Field)| ResultColumn {
            name,
            var: field.var,
            data_type: field.data_type,
        };
        let columns = names.into_iter().zip(relation.columns).map(column).collect();
        let mut plan = Plan::new(relation.node, columns, self.vars);
        plan.sparse = self.sparse;
        plan
    }

    fn relation(&mut self, plan: &LogicalPlan) -> Result<Relation> {
        // Subqueries that an enclosing expression has met are not this relation's to attach.
        let enclosing = (std::mem::take(&mut self.subqueries), std::mem::take(&mut self.draws));
        let relation = self.operator(plan)?;
        (self.subqueries, self.draws) = enclosing;
        if relation.columns.len() != plan.schema().fields().len() {
            return Err(Error::internal(format!(
                "the columns of {} are miscounted",
                plan.display()
            )));
        }
        Ok(relation)
    }

    fn operator(&mut self, plan: &LogicalPlan) -> Result<Relation> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Values(values) => self.values(values),
            LogicalPlan::EmptyRelation(empty) => {
                Ok(self.lateral_rows.take().unwrap_or_else(|| self.empty(empty)))
            }
            LogicalPlan::SubqueryAlias(alias) => self.relation(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = self.input_of(plan, &projection.input)?;
                let values = self.exprs(&projection.expr, input.scope(&projection.input))?;
                let names =
                    plan.schema().fields().iter().map(|field| super::names::shown(field.name()));
                Ok(self.project(input, names.zip(values).collect()))
            }
            LogicalPlan::Filter(filter) => {
                self.focus_on(filter)?;
                let mut input = self.input_of(plan, &filter.input)?;
                hints::apply(self.binder, &filter.predicate, &mut input.node);
                let predicate =
                    condition(self.expr(&filter.predicate, input.scope(&filter.input))?)?;
                Ok(input.map_node(|node| self.attach(node).filter(predicate.into_conjuncts())))
            }
            LogicalPlan::Join(join) => self.join(plan, join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(plan, aggregate),
            LogicalPlan::Window(window) => self.window(plan, window),
            LogicalPlan::Sort(sort) => {
                let input = self.input_of(plan, &sort.input)?;
                self.sorted(input, &sort.input, &sort.expr)
            }
            LogicalPlan::Limit(limit) => {
                let skip = self.row_count(limit.skip.as_deref())?.unwrap_or(0);
                let fetch = self.row_count(limit.fetch.as_deref())?;
                let mut top = self.relation(&limit.input)?;
                if self.ties == Ties::Broken && !is_sorted(&limit.input) {
                    top = self.sorted(top, &limit.input, &[])?;
                }
                if !top.domain.is_empty() {
                    return Ok(self.top_of_each(top, skip, fetch));
                }
                top.max_rows = fetch.map_or(top.max_rows, |fetch| top.max_rows.min(fetch.into()));
                Ok(top.map_node(|node| node.under(Op::Top { skip, fetch })))
            }
            LogicalPlan::Union(union) => self.union(union.inputs.iter().map(AsRef::as_ref)),
            LogicalPlan::RecursiveQuery(query) => self.recursive(query),
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(cte)) => {
                self.ctes.insert(cte.id.as_u64(), cte.cte.as_ref().clone());
                self.relation(&cte.continuation)
            }
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan))
                if let Some(cte) = self.ctes.get(&scan.id.as_u64()).cloned() =>
            {
                self.relation(&cte)
            }
            // LATERAL, first in its FROM, where it can read only an enclosing query.
            LogicalPlan::Subquery(lateral) => self.relation(&lateral.subquery),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::AsOfJoin(_) => Err(Error::unsupported("ASOF JOIN")),
            other => Err(Error::unsupported(format!("the query step {}", other.display()))),
        }
    }

    /// Makes `values` the relation's columns, computing those that are not columns already.
    fn project(&mut self, input: Relation, values: Vec<(String, Expr)>) -> Relation {
        let attached = input.map_node(|node| self.attach(node));
        self.compute(attached, values)
    }

    /// The same for values that read no subquery, while an enclosing expression's still wait.
    fn compute(&mut self, input: Relation, values: Vec<(String, Expr)>) -> Relation {
        let mut computed = Vec::new();
        let column = |(name, value)| self.column_of(name, value, &mut computed);
        let columns = values.into_iter().map(column).collect();
        Relation { columns, ..input.map_node(|node| node.transform(computed)) }
    }

    /// A column that holds `value`, added to `computed` unless it is one already.
    fn column_of(&mut self, name: String, value: Expr, computed: &mut Vec<(Field, Expr)>) -> Field {
        if let Some(var) = value.as_var() {
            return Field::of(var, name, &value);
        }
        let field = Field::of(self.vars.fresh(), name, &value);
        computed.push((field.clone(), value));
        field
    }

    /// Gives `node` the columns of the scalar subqueries and volatile calls met since the last call.
    fn attach(&mut self, node: Node) -> Node {
        let node = node.transform(std::mem::take(&mut self.draws));
        self.subqueries.drain(..).fold(node, |rows, (subquery, join)| rows.join(subquery, join))
    }

    fn sorted(
        &mut self,
        input: Relation,
        plan: &LogicalPlan,
        order: &[logical::SortExpr],
    ) -> Result<Relation> {
        let mut order = order.to_vec();
        if self.ties == Ties::Broken {
            let key = |column| logical::Expr::Column(column).sort(true, false);
            order.extend(plan.schema().columns().into_iter().map(key));
        }
        let mut computed = Vec::new();
        let keys = self.sort_keys(&order, input.scope(plan), &mut computed)?;
        let sorted = Op::Sort { keys: keys.into_iter().map(|(key, _)| key).collect(), limit: None };
        Ok(input.map_node(|node| self.attach(node).transform(computed).under(sorted)))
    }

    fn unnest(&mut self, unnest: &logical::Unnest) -> Result<Relation> {
        if !unnest.struct_type_columns.is_empty()
            || unnest.list_type_columns.iter().any(|(_, list)| list.depth != 1)
        {
            return Err(Error::unsupported("UNNEST of a struct, or within another UNNEST,"));
        }
        let mut input = self.relation(&unnest.input)?;
        let (mut lists, mut items) = (Vec::new(), Vec::new());
        for (position, _) in &unnest.list_type_columns {
            let (list, data_type) = lists::list(&input.columns[*position].expr())?;
            let list = self.column_of("list".to_owned(), list, &mut lists);
            let facts = Facts::of_type(&data_type, true);
            let item = Field { var: self.vars.fresh(), name: "item".to_owned(), data_type, facts };
            input.columns[*position] = item.clone();
            items.push((item, list.var));
        }
        let op = Op::Unnest(items.iter().map(|(item, list)| (item.var, *list)).collect());
        let mut node = input.node.transform(lists).under(op);
        node.output.extend(items.into_iter().map(|(item, _)| item));
        Ok(Relation { node, max_rows: MAX_ROWS, ..input })
    }

    fn sort_keys(
        &mut self,
        order: &[logical::SortExpr],
        scope: Scope,
        computed: &mut Vec<(Field, Expr)>,
    ) -> Result<Vec<(SortKey, Field)>> {
        let key = |sort: &logical::SortExpr| {
            let value = by_length(normalized(self.expr(&sort.expr, scope)?));
            let field = self.column_of("order".to_owned(), value, computed);
            Ok((
                SortKey { var: field.var, descending: !sort.asc, nulls_first: sort.nulls_first },
                field,
            ))
        };
        order.iter().map(key).collect()
    }

    fn row_count(&self, count: Option<&logical::Expr>) -> Result<Option<u64>> {
        match count.map(|count| constant_of(self.binder, count, &DataType::Int64)).transpose()? {
            Some(Value::Int(rows)) => u64::try_from(rows)
                .map(Some)
                .map_err(|_| Error::invalid("LIMIT and OFFSET must not be negative")),
            _ => Ok(None),
        }
    }
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_sorted(&projection.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}
