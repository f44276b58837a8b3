//! The optimiser's estimates of joins against the truth, before ANALYZE and after it.

use std::time::Instant;

use penstock::Database;
use penstock_tests::estimates::{Joins, ignores_from_order, quantile};

use crate::{Options, Result, ours};

const FROM_ORDERS: usize = 6;

pub fn run(options: &Options) -> Result<()> {
    // With upkeep, the tables would have been analysed as they were loaded.
    let settings = penstock_tests::settings(&[("device", "cpu"), ("upkeep", "off")]);
    let (mut connection, queries) = (Database::temporary(settings)?.connect(), options.queries()?);
    ours::fill(&mut connection, options)?;
    let mut rows = Vec::new();
    for is_analysed in [false, true] {
        if is_analysed {
            let started = Instant::now();
            connection.execute("ANALYZE")?;
            println!("ANALYZE took {:.2} s", started.elapsed().as_secs_f64());
        }
        let joins: Vec<_> =
            queries.iter().map(|(_, sql)| Joins::of(&mut connection, sql)).collect();
        let errors: Vec<f64> = joins.iter().flat_map(|it| it.errors.clone()).collect();
        let [median, ninth_decile] = [0.5, 0.9].map(|share| quantile(errors.clone(), share));
        let swayed =
            queries.iter().filter(|it| !ignores_from_order(&mut connection, &it.1, FROM_ORDERS));
        println!(
            "{} ANALYZE: {} joins, off by {median:.2} at the median and {ninth_decile:.1} at 90%; \
             {} rows through them; plans that the order of FROM changes: {:?}",
            if is_analysed { "After" } else { "Before" },
            errors.len(),
            joins.iter().map(|it| it.rows).sum::<u64>(),
            swayed.map(|(number, _)| number).collect::<Vec<_>>(),
        );
        rows.push(joins.iter().map(|it| it.rows).collect::<Vec<_>>());
    }
    println!("\n| Query | Rows through joins | After ANALYZE |\n|--:|--:|--:|");
    for (((number, _), before), after) in queries.iter().zip(&rows[0]).zip(&rows[1]) {
        println!("| {number} | {before} | {after} |");
    }
    Ok(())
}
