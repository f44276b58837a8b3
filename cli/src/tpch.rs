//! Generated TPC-H tables, as sources of Arrow batches.

use penstock::{BatchSource, Connection};
use tpchgen::generators as rows;
use tpchgen_arrow as batches;

pub const TABLES: [&str; 8] =
    ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"];

/// One of [`TABLES`] at `scale`, cut into consecutive parts that can be generated at once.
///
/// # Panics
/// If there is no such table.
pub fn generate(table: &str, scale: f64) -> Vec<BatchSource> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as i32;
    macro_rules! parts {
        ($batches:ident, $rows:ident, $rows_at_scale_1:expr) => {{
            // A part ends with a short chunk, so it is not worth one for few rows.
            let parts = ((scale * $rows_at_scale_1 / 300_000.0) as i32).clamp(1, cores);
            let part = |part| batches::$batches::new(rows::$rows::new(scale, part, parts));
            (1..=parts).map(|index| Box::new(part(index)) as BatchSource).collect()
        }};
    }
    match table {
        "region" => parts!(RegionArrow, RegionGenerator, 0.0),
        "nation" => parts!(NationArrow, NationGenerator, 0.0),
        "supplier" => parts!(SupplierArrow, SupplierGenerator, 1e4),
        "customer" => parts!(CustomerArrow, CustomerGenerator, 1.5e5),
        "part" => parts!(PartArrow, PartGenerator, 2e5),
        "partsupp" => parts!(PartSuppArrow, PartSuppGenerator, 8e5),
        "orders" => parts!(OrderArrow, OrderGenerator, 1.5e6),
        "lineitem" => parts!(LineItemArrow, LineItemGenerator, 6e6),
        other => panic!("TPC-H has no table {other}"),
    }
}

/// Creates and fills all the tables, and returns the number of rows.
pub fn load(connection: &mut Connection, scale: f64) -> penstock::Result<u64> {
    TABLES.iter().map(|table| connection.create_table_from(table, generate(table, scale))).sum()
}

/// Reads a scale factor, for a command line.
pub fn parse_scale(text: &str) -> Result<f64, String> {
    let scale = text.parse().ok().filter(|scale| (0.001..=100_000.0).contains(scale));
    scale.ok_or_else(|| "a scale is a number from 0.001 to 100000".to_owned())
}
