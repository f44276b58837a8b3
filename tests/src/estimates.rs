//! How good the optimiser's guesses at joins are, and whether a FROM list's order sways them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Select, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use penstock::Connection;

use crate::query;

const NODES: &str = "information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID()";
const JOINS: &str = "'Join', 'LoopJoin'";

/// What the joins of one run of a query did.
#[derive(Default)]
pub struct Joins {
    /// For each, the factor between its estimate and its rows, whichever is larger.
    pub errors: Vec<f64>,
    /// All that they took in and gave out.
    pub rows: u64,
}

impl Joins {
    pub fn of(connection: &mut Connection, sql: &str) -> Joins {
        query(connection, sql);
        let joins = format!(
            "WITH nodes AS (SELECT * FROM {NODES})
             SELECT j.est_rows, j.rows, j.rows + sum(input.rows) FROM nodes j
             JOIN nodes input ON input.parent_node_id = j.node_id
             WHERE j.operation IN ({JOINS}) GROUP BY j.node_id, j.est_rows, j.rows"
        );
        let mut all = Joins::default();
        for join in query(connection, &joins) {
            let [guess, truth, through] =
                [0, 1, 2].map(|at| join[at].parse::<u64>().expect("a count"));
            all.errors.push(guess.max(truth).max(1) as f64 / guess.min(truth).max(1) as f64);
            all.rows += through;
        }
        all
    }
}

/// The error that this share of `errors` stays within.
pub fn quantile(mut errors: Vec<f64>, share: f64) -> f64 {
    errors.sort_by(f64::total_cmp);
    errors.get((errors.len() as f64 * share) as usize).copied().unwrap_or(1.0)
}

/// The tables and joins of a query's plan, from the top down, with their estimates.
pub fn join_tree(connection: &mut Connection, sql: &str) -> Vec<Vec<String>> {
    query(connection, &format!("EXPLAIN {sql}"));
    let nodes = format!("{NODES} AND operation IN ({JOINS}, 'ReadTable') ORDER BY node_id");
    query(connection, &format!("SELECT operation, comment, est_rows FROM {nodes}"))
}

/// Rotates each FROM list, after reversing it in the even rounds.
struct Shuffle(usize);

impl VisitorMut for Shuffle {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if self.0.is_multiple_of(2) {
            select.from.reverse();
        }
        let steps = self.0 % select.from.len().max(1);
        select.from.rotate_left(steps);
        ControlFlow::Continue(())
    }
}

/// Whether the query gets the same joins with its FROM lists in each of `rounds` other orders.
pub fn ignores_from_order(connection: &mut Connection, sql: &str, rounds: usize) -> bool {
    let written = join_tree(connection, sql);
    let statement =
        Parser::parse_sql(&PostgreSqlDialect {}, sql).expect("it has just been planned");
    (0..rounds).all(|round| {
        let mut shuffled = statement[0].clone();
        _ = shuffled.visit(&mut Shuffle(round));
        join_tree(connection, &shuffled.to_string()) == written
    })
}
