//! The random comparison: seeded tables and queries, run with our rewrites on each device and
//! without them on the CPU, which must all agree.

mod dice;
mod query;
mod tables;

use penstock::arrow::datatypes::DataType;
use penstock::{Connection, Database, Error};

use crate::{settings, texts};
pub use dice::Dice;

/// Floats are added in no fixed order.
const FLOAT_TOLERANCE: f64 = 1e-9;

/// One seed's database and queries, in SQL that PostgreSQL and DuckDB take too.
pub struct Case {
    pub setup: Vec<String>,
    pub queries: Vec<String>,
    chunk_rows: &'static str,
}

impl Case {
    pub fn new(seed: u64, queries: usize) -> Case {
        let dice = &mut Dice::new(seed);
        let (tables, setup) = tables::generate(dice);
        let queries = (0..queries).map(|_| query::generate(dice, &tables)).collect();
        Case { setup, queries, chunk_rows: dice.pick(&["7", "100", "1048576", "1048576"]) }
    }
}

/// A result whose rows are in no order.
#[derive(Clone, Debug)]
pub struct Answer {
    pub rows: Vec<Vec<String>>,
    pub float_columns: Vec<bool>,
}

#[derive(Default)]
pub struct Tally {
    /// The CPU's answer to each query, unless its arithmetic failed.
    pub answers: Vec<Option<Answer>>,
    pub ran_kernels: usize,
    pub differences: Vec<String>,
}

fn answer(connection: &mut Connection, sql: &str) -> Result<Answer, Error> {
    let rows = connection.query(sql)?;
    let fields = rows.schema().into_iter().flat_map(|schema| schema.fields());
    let float_columns = fields.map(|field| *field.data_type() == DataType::Float64).collect();
    Ok(Answer { rows: texts(rows)?, float_columns })
}

impl Answer {
    fn to_text(&self) -> String {
        let mut rows: Vec<String> = self.rows.iter().map(|row| row.join(",")).collect();
        rows.sort();
        format!("{} rows: {}", rows.len(), rows.join("; "))
    }

    fn agrees_with(&self, other: &Answer) -> bool {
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

/// Runs a case with each of `devices`, against the CPU with no rewrites.
pub fn compare(case: &Case, devices: &[&str]) -> Tally {
    let database =
        Database::temporary(settings(&[("device", "cpu"), ("chunkRows", case.chunk_rows)]));
    let database = database.expect("a temporary database opens");
    let connect = |setting: &str| {
        let mut connection = database.connect();
        crate::query(&mut connection, &format!("SET {setting}"));
        connection
    };
    let mut plain = connect("rewrites = off");
    case.setup.iter().for_each(|sql| drop(crate::query(&mut plain, sql)));
    let mut others: Vec<_> =
        devices.iter().map(|device| (device, connect(&format!("device = {device}")))).collect();

    let mut tally = Tally::default();
    for sql in &case.queries {
        let dispatches = || database.connect().gpu().map_or(0, |(_, done)| done.dispatches);
        let (expected, dispatches_before) = (answer(&mut plain, sql), dispatches());
        let mut known = expected.clone().ok();
        for (device, connection) in &mut others {
            // Which rows reach an expression beside a join or a limit is the plan's to choose.
            let may_differ = expected.is_err()
                || ["JOIN", "(SELECT", "LIMIT"].iter().any(|word| sql.contains(word));
            let difference = match (answer(connection, sql), &known) {
                (Ok(found), Some(known)) => (!found.agrees_with(known))
                    .then(|| format!("{:.400} against {:.400}", found.to_text(), known.to_text())),
                (Ok(found), None) => known.replace(found).and(None),
                (Err(Error::Overflow { .. } | Error::DivisionByZero), _) if may_differ => None,
                (Err(error), _) => Some(error.to_string()),
            };
            tally
                .differences
                .extend(difference.map(|difference| format!("{sql}\n  on {device}: {difference}")));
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
