//! The random comparison: seeded tables and queries, run with our rewrites on each device and
//! without them on the CPU, which must all agree.
//!
//! Compiling a kernel takes far longer than running one on small tables. So a seed gives a schema
//! and the shapes of queries, and each round gives those other rows and other literals.

pub(crate) mod dice;
mod expr;
mod query;
mod tables;

use penstock::arrow::datatypes::DataType;
use penstock::{Connection, Database, Error};

use crate::{settings, texts};
pub use dice::Dice;
pub use query::Query;

/// Floats are added in no fixed order.
const FLOAT_TOLERANCE: f64 = 1e-9;

/// The tables and queries of one round, in SQL that PostgreSQL and DuckDB take too.
pub struct Case {
    pub setup: Vec<String>,
    pub queries: Vec<Query>,
}

impl Case {
    pub fn new(seed: u64, round: u64, shapes: usize) -> Case {
        let (dice, values) = (&mut Dice::new(seed), &mut Dice::new(!seed << 32 ^ round));
        let (tables, setup) = tables::generate(dice, values);
        Case {
            setup,
            queries: (0..shapes).map(|_| query::generate(dice, values, &tables)).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub rows: Vec<Vec<String>>,
    float_columns: Vec<bool>,
    is_ordered: bool,
}

#[derive(Default)]
pub struct Tally {
    /// The CPU's answer to each query, unless its arithmetic failed.
    pub answers: Vec<Option<Answer>>,
    pub ran_kernels: usize,
    pub differences: Vec<String>,
}

fn answer(connection: &mut Connection, query: &Query) -> Result<Answer, Error> {
    let rows = connection.query(&query.sql)?;
    let fields = rows.schema().into_iter().flat_map(|schema| schema.fields());
    let float_columns = fields.map(|field| *field.data_type() == DataType::Float64).collect();
    Ok(Answer { rows: texts(rows)?, float_columns, is_ordered: query.is_ordered })
}

impl Answer {
    fn to_text(&self) -> String {
        let mut rows: Vec<String> = self.rows.iter().map(|row| row.join(",")).collect();
        if !self.is_ordered {
            rows.sort();
        }
        format!("{} rows: {}", rows.len(), rows.join("; "))
    }

    fn agrees_with(&self, other: &Answer) -> bool {
        if self.is_ordered {
            return self.rows == other.rows;
        }
        let same_value = |((a, b), is_float): ((&String, &String), &bool)| match (
            a.parse::<f64>(),
            b.parse::<f64>(),
        ) {
            (Ok(a), Ok(b)) if *is_float && a.is_finite() => {
                (a - b).abs() <= FLOAT_TOLERANCE * a.abs().max(1.0)
            }
            _ => a == b,
        };
        let same_row = |a: &Vec<String>, b: &Vec<String>| {
            a.iter().zip(b).zip(&self.float_columns).all(same_value)
        };
        let sorted = |answer: &Answer| {
            let mut rows = answer.rows.clone();
            rows.sort();
            rows
        };
        // Sorting pairs up nearly all rows, and the few that a float's last digit moves are sought.
        let mut unmatched = std::collections::VecDeque::from(sorted(other));
        let mut take = |row: &Vec<String>| {
            unmatched.iter().position(|other| same_row(row, other)).map(|at| unmatched.remove(at))
        };
        self.rows.len() == other.rows.len() && sorted(self).iter().all(|row| take(row).is_some())
    }
}

/// Seeds take turns at ample memory, at none, and at the fewest and smallest bindings.
const ROOMS: [crate::Assignments; 3] = [
    &[],
    &[("gpuMemoryGB", "1e-9"), ("spoolMemoryGB", "1e-9")],
    &[("gpuMaxBindings", "8"), ("gpuMaxBindingMB", "1")],
];

/// One seed's database, which keeps its kernels from round to round.
pub struct Comparison {
    database: Database,
    /// The CPU with no rewrites.
    plain: Connection,
    others: Vec<(String, Connection)>,
}

impl Comparison {
    pub fn new(seed: u64, devices: &[&str]) -> Comparison {
        let chunk_rows = ["7", "1048576", "100", "1048576"][seed as usize % 4];
        let all =
            [&[("device", "cpu"), ("chunkRows", chunk_rows)], ROOMS[seed as usize % ROOMS.len()]];
        let database = Database::temporary(settings(&all.concat()));
        let database = database.expect("a temporary database opens");
        let connect = |setting: &str| {
            let mut connection = database.connect();
            crate::query(&mut connection, &format!("SET {setting}"));
            connection
        };
        let on_device =
            |device: &&str| (device.to_string(), connect(&format!("device = {device}")));
        let (plain, others) = (connect("rewrites = off"), devices.iter().map(on_device).collect());
        Comparison { database, plain, others }
    }

    pub fn kernels_compiled(&self) -> usize {
        self.database.connect().kernel_sources().len()
    }

    pub fn run(&mut self, case: &Case) -> Tally {
        let Comparison { database, plain, others } = self;
        case.setup.iter().for_each(|sql| drop(crate::query(plain, sql)));
        let mut tally = Tally::default();
        for query @ Query { sql, .. } in &case.queries {
            let dispatches = || database.connect().gpu().map_or(0, |(_, done)| done.dispatches);
            let (expected, dispatches_before) = (answer(plain, query), dispatches());
            let mut known = expected.clone().ok();
            for (device, connection) in others.iter_mut() {
                // Which rows reach an expression beside a join or a limit is the plan's to choose.
                let may_differ = expected.is_err()
                    || ["JOIN", "(SELECT", "LIMIT"].iter().any(|word| sql.contains(word));
                let difference = match (answer(connection, query), &known) {
                    (Ok(found), Some(known)) => (!found.agrees_with(known)).then(|| {
                        format!("{:.400} against {:.400}", found.to_text(), known.to_text())
                    }),
                    (Ok(found), None) => known.replace(found).and(None),
                    (Err(Error::Overflow { .. } | Error::DivisionByZero), _) if may_differ => None,
                    (Err(error), _) => Some(error.to_string()),
                };
                tally.differences.extend(
                    difference.map(|difference| format!("{sql}\n  on {device}: {difference}")),
                );
            }
            if let Err(error) = expected
                && !matches!(error, Error::Overflow { .. } | Error::DivisionByZero)
            {
                tally.differences.push(format!("{sql}\n  without rewrites: {error}"));
            }
            tally.ran_kernels += usize::from(dispatches() > dispatches_before);
            tally.answers.push(known);
        }
        tally
    }
}
