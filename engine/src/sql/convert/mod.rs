//! From DataFusion's logical plan to ours, typing every expression on the way.
//!
//! The result is correct but naive: joins stand as they were written, with their conditions
//! still residuals, and every node passes on every column. `optimize` does the rest.

mod expr;
mod frame;
mod join;
mod leaf;
mod reduce;
mod subquery;
mod window;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self as logical, LogicalPlan, MaterializedCtePlan};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast;
use hashbrown::HashMap;
use penstock_storage::{ColumnDef, ColumnType};

pub use expr::literal;

use super::semantics::cast::{canonical, cast, common_type, condition, limit_length};
use super::semantics::compare::{by_length, normalized};
use super::semantics::{constant, fold};
use super::{Binder, Target};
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
}

pub(super) fn plan(
    binder: Binder,
    logical: &LogicalPlan,
    names: Vec<String>,
    target: Option<&Target>,
) -> Result<Plan> {
    let mut converter = Converter::new(binder);
    let relation = converter.relation(logical)?;
    let values = relation.columns.iter().map(Field::expr);
    let named: Vec<(String, Expr)> = match target {
        Some(target) => column_names(target).zip(assign_row(values.collect(), target)?).collect(),
        None => {
            let shown = |value: Expr| match value.data_type {
                DataType::Null => Ok(Expr::null(types::TEXT)),
                _ => canonical(value),
            };
            names.into_iter().zip(values.map(shown).collect::<Result<Vec<_>>>()?).collect()
        }
    };
    let names = named.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    let relation = converter.project(relation, named);
    Ok(converter.finish(relation, names))
}

/// The rows of `INSERT ... VALUES`. Each value is cast to its column on its own, so that one
/// row's types have no bearing on another's.
pub(super) fn inserted_values(
    binder: Binder,
    rows: &[ast::Parens<Vec<ast::Expr>>],
    target: &Target,
) -> Result<Plan> {
    let mut converter = Converter::new(binder);
    let mut assigned = Vec::with_capacity(rows.len());
    for row in rows {
        let bound = binder.with_planner(|planner| {
            let bind = |value: &ast::Expr| match value {
                ast::Expr::Identifier(word) if word.to_string().eq_ignore_ascii_case("default") => {
                    Ok(logical::lit(datafusion::common::ScalarValue::Null))
                }
                _ => planner.sql_to_expr(
                    value.clone(),
                    &DFSchema::empty(),
                    &mut PlannerContext::new(),
                ),
            };
            row.iter().map(bind).collect::<Result<Vec<_>, _>>()
        })?;
        let values =
            bound.iter().map(|value| converter.closed_expr(value)).collect::<Result<_>>()?;
        assigned.push(assign_row(values, target)?);
    }
    let relation = converter.rows(assigned, column_names(target).collect())?;
    Ok(converter.finish(relation, column_names(target).collect()))
}

/// The value of an argument that must be known while planning.
pub(super) fn constant_of(binder: Binder, expr: &logical::Expr, to: &DataType) -> Result<Value> {
    let value = cast(Converter::new(binder).closed_expr(expr)?, to)?;
    let known = if value.mentions_columns() { None } else { constant(&value)? };
    known.ok_or_else(|| Error::unsupported("a subquery in a place that needs a constant"))
}

fn column_names(target: &Target) -> impl Iterator<Item = String> {
    target.columns.iter().map(|column| column.name.clone())
}

fn assign_row(values: Vec<Expr>, target: &Target) -> Result<Vec<Expr>> {
    if values.len() != target.positions.len() {
        let (given, wanted) = (values.len(), target.positions.len());
        return Err(Error::invalid(format!("INSERT has {given} values for {wanted} columns")));
    }
    let mut row = vec![Expr::null(DataType::Null); target.columns.len()];
    for (value, position) in values.into_iter().zip(&target.positions) {
        row[*position] = value;
    }
    let assign = |(value, column): (Expr, &ColumnDef)| {
        let max_chars = match column.column_type {
            ColumnType::Text { max_chars } => max_chars,
            _ => None,
        };
        Ok(fold(limit_length(cast(value, &types::of_column(column.column_type))?, max_chars)))
    };
    row.into_iter().zip(target.columns).map(assign).collect()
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
            LogicalPlan::EmptyRelation(empty) => Ok(self.empty(empty)),
            LogicalPlan::SubqueryAlias(alias) => self.relation(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = self.input_of(plan, &projection.input)?;
                let values = self.exprs(&projection.expr, input.scope(&projection.input))?;
                let names =
                    plan.schema().fields().iter().map(|field| super::names::shown(field.name()));
                Ok(self.project(input, names.zip(values).collect()))
            }
            LogicalPlan::Filter(filter) => {
                let input = self.input_of(plan, &filter.input)?;
                let predicate =
                    condition(self.expr(&filter.predicate, input.scope(&filter.input))?)?;
                Ok(input.map_node(|node| self.attach(node).filter(predicate.into_conjuncts())))
            }
            LogicalPlan::Join(join) => self.join(plan, join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(plan, aggregate),
            LogicalPlan::Window(window) => self.window(plan, window),
            LogicalPlan::Sort(sort) => {
                let input = self.input_of(plan, &sort.input)?;
                let mut computed = Vec::new();
                let keys = self.sort_keys(&sort.expr, input.scope(&sort.input), &mut computed)?;
                let sorted =
                    Op::Sort { keys: keys.into_iter().map(|(key, _)| key).collect(), limit: None };
                Ok(input.map_node(|node| self.attach(node).transform(computed).under(sorted)))
            }
            LogicalPlan::Limit(limit) => {
                let skip = self.row_count(limit.skip.as_deref())?.unwrap_or(0);
                let fetch = self.row_count(limit.fetch.as_deref())?;
                let mut top = self.relation(&limit.input)?;
                if !top.domain.is_empty() {
                    return Ok(self.top_of_each(top, skip, fetch));
                }
                top.max_rows = fetch.map_or(top.max_rows, |fetch| top.max_rows.min(fetch.into()));
                Ok(top.map_node(|node| node.under(Op::Top { skip, fetch })))
            }
            LogicalPlan::Union(union) => {
                let mut inputs = Vec::new();
                self.union_inputs(union, &mut inputs)?;
                self.union_all(inputs)
            }
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(cte)) => {
                self.ctes.insert(cte.id.as_u64(), cte.cte.as_ref().clone());
                self.relation(&cte.continuation)
            }
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan))
                if let Some(cte) = self.ctes.get(&scan.id.as_u64()).cloned() =>
            {
                self.relation(&cte)
            }
            LogicalPlan::Subquery(_) => Err(Error::unsupported("this form of LATERAL subquery")),
            LogicalPlan::Unnest(_) => Err(Error::unsupported("UNNEST")),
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

    fn union_inputs(&mut self, union: &logical::Union, inputs: &mut Vec<Relation>) -> Result<()> {
        for input in &union.inputs {
            match input.as_ref() {
                LogicalPlan::Union(nested) => self.union_inputs(nested, inputs)?,
                other => inputs.push(self.relation(other)?),
            }
        }
        Ok(())
    }

    fn union_all(&mut self, mut inputs: Vec<Relation>) -> Result<Relation> {
        let domain_columns = inputs.iter().map(|input| input.domain.len()).max().unwrap_or(0);
        if domain_columns > 0 {
            inputs =
                inputs.into_iter().map(|input| self.dependent(input)).collect::<Result<_>>()?;
            inputs.iter_mut().for_each(|input| input.columns.append(&mut input.domain));
        }
        let max_rows = inputs.iter().map(|input| input.max_rows).sum::<i128>().min(MAX_ROWS);
        let mut values: Vec<Vec<(String, Expr)>> = vec![Vec::new(); inputs.len()];
        let mut output = Vec::new();
        for (position, first) in inputs[0].columns.iter().enumerate() {
            let mut fields = inputs.iter().map(|input| &input.columns[position]);
            let data_type = fields
                .try_fold(DataType::Null, |all, field| common_type(&all, &field.data_type))?;
            let cast_field = |input: &Relation| cast(input.columns[position].expr(), &data_type);
            let casts: Vec<Expr> = inputs.iter().map(cast_field).collect::<Result<_>>()?;
            let facts = Facts::of_all(&data_type, casts.iter().map(|value| &value.facts));
            for (row, value) in values.iter_mut().zip(casts) {
                row.push((first.name.clone(), value));
            }
            output.push(Field {
                var: self.vars.fresh(),
                name: first.name.clone(),
                data_type,
                facts,
            });
        }
        let (mut nodes, mut sources) = (Vec::new(), Vec::new());
        for (input, values) in inputs.into_iter().zip(values) {
            let projected = self.project(input, values);
            sources.push(projected.columns.iter().map(|field| field.var).collect());
            nodes.push(projected.node);
        }
        let node = Node::new(Op::UnionAll(sources), nodes, output.clone());
        Ok(Relation::new(node, output, max_rows).ending_in_domain(domain_columns))
    }
}
