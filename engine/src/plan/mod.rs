//! The plan: the one description of a query that the optimiser, both executors and the
//! monitor share.
//!
//! Invariant: a plan is plain data. It names tables, chunks and functions and holds none of
//! them, so it can be serialised and run wherever the same snapshot is open.
//!
//! By the time an executor sees a plan, SQL's types have been lowered to integer arithmetic:
//! NUMERIC is scaled, dates are days, dictionary text is codes, and floats compare by key.

mod about;
mod build;
mod dictionary;
mod expr;
mod facts;
pub mod files;
mod node;
mod print;
mod stretches;
pub mod types;
mod value;
mod window;

use serde::{Deserialize, Serialize};

pub use about::{About, ScanAbout};
pub use dictionary::Dictionary;
pub use expr::{Arithmetic, Callee, Comparison, DatePart, Expr, ExprOp, Var};
pub use facts::{Class, Facts, Range};
pub use node::{
    Aggregate, AggregateFunction, Device, Field, Gather, Hint, Join, JoinKey, JoinKind, Node,
    NodeId, Op, Reduce, Scan, ScanSource, SortKey, TableRef,
};
pub use stretches::{OrderKey, Sorting, Stretches};
pub use value::Value;
pub use window::{Exclusion, Frame, FrameBound, Window, WindowCall, WindowFunction};

use datafusion::arrow::datatypes::DataType;

/// A whole query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub root: Node,
    pub columns: Vec<ResultColumn>,
    /// The columns of the conditions that were marked with HIGH_SELECTIVITY.
    pub sparse: Vec<Var>,
    pub is_optimized: bool,
    vars: Vars,
}

/// One column of a query's result, as the user sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultColumn {
    pub name: String,
    pub var: Var,
    #[serde(with = "types::as_text")]
    pub data_type: DataType,
}

/// Hands out the column names of one plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vars(u32);

impl Vars {
    pub fn fresh(&mut self) -> Var {
        self.0 += 1;
        Var(self.0)
    }
}

impl Plan {
    pub fn new(root: Node, columns: Vec<ResultColumn>, vars: Vars) -> Plan {
        Plan { root, columns, sparse: Vec::new(), is_optimized: false, vars }
    }

    /// Constant rows.
    pub fn of_rows<'a>(
        columns: impl IntoIterator<Item = (&'a str, &'a DataType)>,
        rows: Vec<Vec<Value>>,
    ) -> Plan {
        let mut vars = Vars::default();
        let field = |(name, data_type): (&str, &DataType)| Field {
            var: vars.fresh(),
            name: name.to_owned(),
            data_type: data_type.clone(),
            facts: Facts::of_type(data_type, true),
        };
        let output: Vec<Field> = columns.into_iter().map(field).collect();
        let column = |field: &Field| ResultColumn {
            name: field.name.clone(),
            var: field.var,
            data_type: field.data_type.clone(),
        };
        let columns = output.iter().map(column).collect();
        Plan::new(Node::new(Op::Values(rows), Vec::new(), output), columns, vars)
    }

    /// With its rows in the order of the result columns at these positions, if there are any.
    pub fn sorted_by(mut self, positions: Vec<usize>) -> Plan {
        if !positions.is_empty() {
            let key = |position: usize| SortKey {
                var: self.columns[position].var,
                descending: false,
                nulls_first: false,
            };
            self.root = self
                .root
                .under(Op::Sort { keys: positions.into_iter().map(key).collect(), limit: None });
        }
        self
    }

    /// Where each result column is in the root's batches, and what is known of it.
    pub fn sources(&self) -> crate::Result<Vec<(usize, Field)>> {
        let positions = self.root.positions(self.columns.iter().map(|column| column.var))?;
        Ok(positions
            .into_iter()
            .map(|position| (position, self.root.output[position].clone()))
            .collect())
    }

    pub fn root_and_vars(&mut self) -> (&mut Node, &mut Vars) {
        (&mut self.root, &mut self.vars)
    }

    pub fn into_parts(self) -> (Node, Vec<ResultColumn>, Vars) {
        (self.root, self.columns, self.vars)
    }
}

#[cfg(test)]
mod tests {
    use crate::monitor::Monitor;
    use crate::monitor::log::Log;
    use crate::sql::{Binder, Command};
    use crate::table::TableCache;
    use crate::{Database, Settings};

    #[test]
    fn an_optimised_plan_survives_serialisation() {
        let folder = tempfile::tempdir().unwrap();
        let table = "CREATE TABLE t AS SELECT 1 AS n, 2.5 AS price, 'x' AS name, now() AS at";
        let database = Database::open(folder.path(), Settings::default());
        database.unwrap().connect().execute(table).unwrap();

        let store = std::sync::Arc::new(penstock_storage::Store::open(folder.path()).unwrap());
        let (snapshot, settings) = (&store.snapshot(), Settings::default());
        let monitor = Monitor::new(Log::new(store.logs_folder(), settings.log.clone()).into());
        let activity = Default::default();
        let binder = Binder::new(snapshot, &settings, &monitor, &activity).unchecked();
        let query = "SELECT upper(a.name), avg(b.price), rank() OVER (ORDER BY max(b.at)), sqrt(sum(a.n))
                     FROM t a JOIN t b USING (n) WHERE a.name LIKE 'x%' GROUP BY 1 ORDER BY 2 LIMIT 1";
        let Ok(Command::Query(plan)) = binder.bind(query) else {
            panic!("the query does not bind")
        };
        let plan =
            crate::optimize::optimize(plan, snapshot, &TableCache::new(store, 1 << 20), 0).unwrap();

        let text = serde_json::to_string(&plan).unwrap();
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<super::Plan>(&text).unwrap()).unwrap(),
            text
        );
    }
}
