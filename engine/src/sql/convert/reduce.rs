//! GROUP BY, with or without grouping sets.

use datafusion::logical_expr as logical;
use datafusion::logical_expr::expr::{GroupingSet, NullTreatment};
use datafusion::logical_expr::utils::{enumerate_grouping_sets, grouping_set_to_exprlist};

use super::subquery::{join_on, padded, same_domain};
use super::{Converter, MAX_ROWS, Relation, Scope};
use crate::borrowed::library;
use crate::plan::{Aggregate, Expr, Field, JoinKind, Node, Op, Reduce, types};
use crate::sql::semantics::aggregate::{Aggregates, Written};
use crate::sql::semantics::cast::condition;
use crate::sql::semantics::compare::{by_length, from_key, key};
use crate::sql::semantics::fold;
use crate::{Error, Result};

/// Each grouping set reads the input once more.
pub const MAX_GROUPING_SETS: usize = 256;

pub(super) fn reduce(input: Node, keys: Vec<(Field, Expr)>, aggregates: Vec<Aggregate>) -> Node {
    if keys.is_empty() && aggregates.is_empty() {
        return Node::new(Op::Values(vec![Vec::new()]), Vec::new(), Vec::new());
    }
    let results = aggregates.iter().map(|aggregate| aggregate.result.clone());
    let output = keys.iter().map(|(field, _)| field.clone()).chain(results).collect();
    let keys = keys.into_iter().map(|(field, key)| (field.var, key)).collect();
    Node::new(Op::Reduce(Reduce { keys, aggregates }), vec![input], output)
}

impl Converter<'_> {
    pub(super) fn aggregate(
        &mut self,
        step: &logical::LogicalPlan,
        aggregate: &logical::Aggregate,
    ) -> Result<Relation> {
        // DataFusion spells out ROLLUP and CUBE only where it has to multiply them by something.
        let mut factors = aggregate.group_expr.clone();
        if let [logical::Expr::GroupingSet(_)] = factors[..] {
            factors.push(logical::Expr::GroupingSet(GroupingSet::GroupingSets(vec![Vec::new()])));
        }
        let expanded = enumerate_grouping_sets(factors)?;
        let [logical::Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] =
            expanded.as_slice()
        else {
            // A key that is written twice has one column.
            let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
            let keys: Vec<_> = keys.into_iter().map(|key| (key, true)).collect();
            return self.one_grouping(step, aggregate, &keys, None);
        };
        if sets.len() > MAX_GROUPING_SETS {
            return Err(Error::PastLimit {
                what: "the number of grouping sets",
                limit: MAX_GROUPING_SETS,
            });
        }
        // The columns stand in the order of the sets as they were written.
        let every_key = match aggregate.group_expr.as_slice() {
            [logical::Expr::GroupingSet(written)] => written.distinct_expr(),
            _ => all.distinct_expr(),
        };
        let mut groupings = Vec::new();
        for set in sets {
            let keys: Vec<_> = every_key.iter().map(|key| (*key, set.contains(key))).collect();
            // A bit for each key that the set leaves out, the first key's highest.
            let id = keys.iter().fold(0, |id, (_, is_kept)| id << 1 | i128::from(!is_kept));
            groupings.push(self.one_grouping(step, aggregate, &keys, Some(id))?);
        }
        self.union_all(groupings)
    }

    /// Groups by the `keys` that are marked as kept, and yields NULL for the others.
    fn one_grouping(
        &mut self,
        step: &logical::LogicalPlan,
        aggregate: &logical::Aggregate,
        keys: &[(&logical::Expr, bool)],
        grouping_id: Option<i128>,
    ) -> Result<Relation> {
        let mut input = self.input_of(step, &aggregate.input)?;
        let is_one_group = keys.iter().all(|(_, is_kept)| !is_kept);
        let mut is_real = Expr::boolean(true);
        if is_one_group && !input.domain.is_empty() {
            (input, is_real) = self.with_a_row_for_each(input)?;
        }
        let scope = input.scope(&aggregate.input);
        let (mut grouped, domain) = self.group_keys(&input.domain);
        let (mut values, mut intervals) = (Vec::new(), Vec::new());
        for (written, is_kept) in keys {
            let value = self.expr(written, scope)?;
            let data_type = value.data_type.clone();
            values.push(if *is_kept {
                if data_type == types::INTERVAL {
                    intervals.push((values.len(), value.clone()));
                }
                let key = fold(key(by_length(value)));
                let field = Field::of(self.vars.fresh(), written.schema_name().to_string(), &key);
                let value = from_key(field.expr(), &data_type);
                grouped.push((field, key));
                value
            } else {
                Expr::null(data_type)
            });
        }
        values.extend(grouping_id.map(Expr::integer));
        let calls = aggregate.aggr_expr.iter().map(|call| self.written(call, scope));
        let calls: Vec<_> = calls.collect::<Result<_>>()?;
        let mut aggregates = Aggregates::new(&mut self.vars, input.max_rows, is_one_group);
        // Intervals of one length form a group, which shows one of them as it was written.
        for (position, interval) in intervals {
            let any = Written { args: vec![interval], ..Written::default() };
            values[position] = aggregates.call(library::aggregate("min")?, any)?;
        }
        for (function, mut written) in calls {
            let kept = Expr::all_of([is_real.clone()].into_iter().chain(written.filter));
            written.filter = (kept.as_bool() != Some(true)).then_some(kept);
            values.push(aggregates.call(function, written)?);
        }
        let (max_rows, list) =
            (if grouped.is_empty() { 1 } else { input.max_rows }, aggregates.list);
        let node = reduce(self.attach(input.node), grouped, list);
        let names = aggregate.schema.fields().iter().map(|field| field.name().clone());
        let values = names.zip(values).chain(domain).collect();
        Ok(self
            .project(Relation::new(node, Vec::new(), max_rows), values)
            .ending_in_domain(input.domain.len()))
    }

    /// Pads the input so that every value of its domain has a row, and so a group. Also returns
    /// the test that a row is not padding.
    fn with_a_row_for_each(&mut self, input: Relation) -> Result<(Relation, Expr)> {
        let values = self.domain()?;
        let marker = Field::of(self.vars.fresh(), "is_real", &Expr::boolean(true));
        let is_real = padded(marker.expr()).is_null().negate();
        let join =
            join_on(JoinKind::Left, Vec::new(), same_domain(&values.columns, &input.domain)?);
        let node =
            values.node.join(input.node.transform(vec![(marker, Expr::boolean(true))]), join);
        let columns = input
            .columns
            .iter()
            .map(|column| Field::of(column.var, &column.name, &padded(column.expr())));
        let max_rows = (input.max_rows + values.max_rows).min(MAX_ROWS);
        Ok((
            Relation { node, columns: columns.collect(), domain: values.columns, max_rows },
            is_real,
        ))
    }

    fn written(
        &mut self,
        call: &logical::Expr,
        scope: Scope,
    ) -> Result<(&'static logical::AggregateUDF, Written)> {
        let call = match call {
            logical::Expr::Alias(alias) => return self.written(&alias.expr, scope),
            logical::Expr::AggregateFunction(call) => call,
            other => return Err(Error::unsupported(format!("{other} as an aggregate"))),
        };
        let params = &call.params;
        let read = || params.args.iter().chain(params.filter.as_deref());
        if read().any(logical::Expr::contains_outer) && !read().any(logical::Expr::any_column_refs)
        {
            return Err(Error::unsupported("an aggregate of only outer columns in this place"));
        }
        let mut order = Vec::new();
        for sort in &params.order_by {
            order.push((self.expr(&sort.expr, scope)?, (!sort.asc, sort.nulls_first)));
        }
        let written = Written {
            args: self.exprs(&params.args, scope)?,
            distinct: params.distinct,
            filter: self.aggregate_filter(params.filter.as_deref(), scope)?,
            order,
            ignore_nulls: params.null_treatment == Some(NullTreatment::IgnoreNulls),
        };
        Ok((library::aggregate(call.func.name())?, written))
    }

    pub(super) fn aggregate_filter(
        &mut self,
        filter: Option<&logical::Expr>,
        scope: Scope,
    ) -> Result<Option<Expr>> {
        filter.map(|filter| condition(self.expr(filter, scope)?)).transpose()
    }
}
