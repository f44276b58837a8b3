//! `penstock demo`: generated data, a join, its answer and its nodes.

use std::io::{self, Write};
use std::time::Instant;

use penstock::{Database, Settings};
use penstock_cli::tpch;

use crate::error::Result;
use crate::output::{self, Format};
use crate::settings;

const QUERY: &str = "\
SELECT n_name AS nation, count(*) AS items, sum(l_extendedprice * (1 - l_discount)) AS revenue
FROM lineitem
JOIN supplier ON l_suppkey = s_suppkey
JOIN nation ON s_nationkey = n_nationkey
WHERE l_shipdate >= DATE '1997-01-01' AND l_shipmode = 'AIR'
GROUP BY n_name
ORDER BY revenue DESC
LIMIT 5";

#[derive(clap::Args)]
pub struct Arguments {
    /// The TPC-H scale; 1 is about 8.7 million rows
    #[arg(long, default_value_t = 0.1, value_parser = tpch::parse_scale)]
    scale: f64,
    #[command(flatten)]
    settings: settings::Arguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    // Any adapter will do for a show, even one that `auto` would pass over.
    let mut settings = Settings::default();
    let adapter = arguments.settings.apply(settings.clone())?.adapter();
    settings.set("device", if adapter.is_ok() { "gpu" } else { "cpu" })?;
    let mut connection = Database::temporary(arguments.settings.apply(settings)?)?.connect();
    let mut out = io::stdout();

    let started = Instant::now();
    let rows = tpch::load(&mut connection, arguments.scale)?;
    let (scale, seconds) = (arguments.scale, started.elapsed().as_secs_f64());
    writeln!(
        out,
        "Generated TPC-H at scale {scale} into a temporary database: {rows} rows in {seconds:.1} s.\n"
    )?;

    writeln!(out, "{QUERY};\n")?;
    output::print(connection.query(QUERY)?, Format::Table)?;
    match (connection.gpu(), adapter) {
        (Some((adapter, _)), _) if adapter.software => {
            writeln!(
                out,
                "It ran on the GPU path, on the software adapter {} (lavapipe or its like).",
                adapter.name
            )?;
        }
        (Some((adapter, _)), _) => writeln!(out, "It ran on the GPU {}.", adapter.name)?,
        (None, Ok(_)) => writeln!(out, "It ran on the CPU, as the device setting chose.")?,
        (None, Err(error)) => writeln!(out, "It ran on the CPU: {error}")?,
    }

    let nodes =
        format!("SELECT SHOW_NODE_INFO({})", connection.last_statement_id().unwrap_or_default());
    writeln!(out, "\n{nodes};\n")?;
    output::print(connection.query(&nodes)?, Format::Table)
}
