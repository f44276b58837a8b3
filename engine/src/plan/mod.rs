//! The plan: the one description of a query that the optimiser, both executors and the
//! monitor share.
//!
//! Invariant: a plan is plain data. It names tables, chunks and functions and holds none of
//! them, so it can be serialised and run wherever the same snapshot is open.
//!
//! By the time an executor sees a plan, SQL's types have been lowered to integer arithmetic:
//! NUMERIC is scaled, dates are days, dictionary text is codes, and floats compare by key.

mod build;
mod dictionary;
mod expr;
mod facts;
mod node;
pub mod types;
mod value;
mod window;

use serde::{Deserialize, Serialize};

pub use dictionary::Dictionary;
pub use expr::{Arithmetic, Callee, Comparison, DatePart, Expr, ExprOp, Var};
pub use facts::{Class, Facts, Range};
pub use node::{
    Aggregate, AggregateFunction, Device, Field, FileColumn, Files, Gather, Join, JoinKey,
    JoinKind, Node, NodeId, Op, Reduce, Scan, ScanSource, SortKey, TableRef,
};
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
        Plan { root, columns, sparse: Vec::new(), vars }
    }

    pub fn into_parts(self) -> (Node, Vec<ResultColumn>, Vars) {
        (self.root, self.columns, self.vars)
    }
}

#[cfg(test)]
mod tests {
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
        let (snapshot, history) = (&store.snapshot(), &Default::default());
        let binder = Binder {
            snapshot,
            history,
            last_statement_id: None,
            started_at: Default::default(),
            rewrites: true,
            depth: 0,
            defining: None,
        };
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
