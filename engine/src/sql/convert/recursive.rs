//! WITH RECURSIVE.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{LogicalPlan, RecursiveQuery};

use super::{Converter, MAX_ROWS, Relation};
use crate::plan::types::MAX_PRECISION;
use crate::plan::{Facts, Field, Node, Op, types};
use crate::sql::names::shown;
use crate::sql::semantics::cast::{cast, common_type};
use crate::sql::semantics::compare::normalized;
use crate::{Error, Result};

/// A recursive query whose last term is being converted.
pub(super) struct Recursion {
    name: String,
    id: u32,
    types: Vec<DataType>,
}

impl Converter<'_> {
    pub(super) fn recursive(&mut self, query: &RecursiveQuery) -> Result<Relation> {
        let start = self.relation(&query.static_term)?;
        // Above the term as it was written, DataFusion casts it to its own idea of the types.
        let mut term = query.recursive_term.as_ref();
        while let LogicalPlan::Projection(casts) = term {
            term = &casts.input;
        }
        let id = self.vars.fresh().0;
        let mut types: Vec<_> = start.columns.iter().map(|own| own.data_type.clone()).collect();
        // The columns widen until they hold all that a step makes of them.
        let step = loop {
            self.recursions.push(Recursion { name: query.name.clone(), id, types: types.clone() });
            let step = self.relation(term)?;
            self.recursions.pop();
            let pairs = types.iter().zip(&step.columns);
            let wider = pairs.map(|(known, made)| widened(known, &made.data_type));
            let wider: Vec<_> = wider.collect::<Result<_>>()?;
            if wider == types {
                break step;
            }
            types = wider;
        };
        if !start.domain.is_empty() || !step.domain.is_empty() {
            return Err(Error::unsupported("WITH RECURSIVE that reads an outer query's columns"));
        }
        let columns = self.any_values(&types);
        let inputs = vec![self.as_term(start, &types)?, self.as_term(step, &types)?];
        let vars = columns.iter().map(|column| column.var).collect();
        let op = Op::Recursive { id, distinct: query.is_distinct, columns: vars };
        Ok(Relation::new(Node::new(op, inputs, columns.clone()), columns, MAX_ROWS))
    }

    /// The rows that the last round of the recursive query `name` added.
    pub(super) fn last_round(&mut self, name: &str) -> Result<Relation> {
        let recursion = self.recursions.iter().rfind(|recursion| recursion.name == name);
        let recursion = recursion.ok_or_else(|| {
            Error::internal(format!("\"{}\" is read outside itself", shown(name)))
        })?;
        let (id, types) = (recursion.id, recursion.types.clone());
        let columns = self.any_values(&types);
        let op = Op::LastRound { id, columns: columns.iter().map(|column| column.var).collect() };
        Ok(Relation::new(Node::new(op, Vec::new(), columns.clone()), columns, MAX_ROWS))
    }

    /// Columns of which nothing is known but their types.
    fn any_values(&mut self, types: &[DataType]) -> Vec<Field> {
        let column = |data_type: &DataType| {
            let data_type = types::canonical(data_type);
            let facts = Facts::of_type(&data_type, true);
            Field { var: self.vars.fresh(), name: "recursive".to_owned(), data_type, facts }
        };
        types.iter().map(column).collect()
    }

    /// A union of one input, which keeps its columns' order and classes through every rewrite.
    fn as_term(&mut self, rows: Relation, types: &[DataType]) -> Result<Node> {
        let output = self.any_values(types);
        let values = rows.columns.iter().zip(&output).map(|(column, wanted)| {
            Ok((column.name.clone(), normalized(cast(column.expr(), &wanted.data_type)?)))
        });
        let values = values.collect::<Result<_>>()?;
        let rows = self.project(rows, values);
        let sources = rows.columns.iter().map(|column| column.var).collect();
        Ok(Node::new(Op::UnionAll(vec![sources]), vec![rows.node], output))
    }
}

fn widened(known: &DataType, made: &DataType) -> Result<DataType> {
    Ok(match common_type(known, made)? {
        ref common @ DataType::Decimal128(_, scale) if common != known => {
            DataType::Decimal128(MAX_PRECISION, scale)
        }
        common => common,
    })
}
