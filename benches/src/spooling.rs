//! How the time of a join, a grouping, a sort and a window grows as their memory shrinks.

use std::fmt::Write;
use std::time::Instant;

use penstock::Connection;
use penstock_tests::texts;

use crate::chart::COLOURS;
use crate::{Options, Result, ours};

/// Each reads all of `lineitem`, its comments included, and returns few rows.
const QUERIES: [(&str, &str); 4] = [
    (
        "Join",
        "SELECT count(*), sum(b.l_quantity) FROM lineitem a JOIN lineitem b
         ON a.l_comment = b.l_comment AND a.l_partkey = b.l_partkey",
    ),
    (
        "Reduce",
        "SELECT count(*), max(total) FROM (
             SELECT sum(l_quantity) AS total FROM lineitem GROUP BY l_comment, l_suppkey)",
    ),
    (
        "Sort",
        "SELECT * FROM lineitem ORDER BY l_shipdate, l_orderkey, l_linenumber OFFSET 1000000000",
    ),
    (
        "Window",
        "SELECT max(place), max(earlier) FROM (
             SELECT rank() OVER w AS place, lag(l_comment) OVER w AS earlier FROM lineitem
             WINDOW w AS (PARTITION BY l_returnflag ORDER BY l_orderkey, l_linenumber))",
    ),
];

/// At scale 1, from ample memory down. They grow with the scale.
const BUDGETS_MB: [f64; 9] = [4096.0, 2048.0, 1024.0, 512.0, 256.0, 128.0, 64.0, 32.0, 16.0];

struct Timing {
    seconds: f64,
    has_spooled: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let budgets_mb = BUDGETS_MB.map(|megabytes| megabytes * options.scale);
    let whole = &mut load(options, options.scale)?;
    let tenth = &mut load(options, options.scale / 10.0)?;
    println!(
        "Seconds with each budget in MB; * has spooled. Last, the smallest budget on a tenth of the data."
    );
    println!("{:8}{}", "", budgets_mb.map(|megabytes| format!("{megabytes:8} ")).concat());
    let mut curves = Vec::new();
    for (name, sql) in QUERIES {
        // Untimed, so that no timed run is the first to read its columns.
        let (_, expected) = time(whole, sql, budgets_mb[0], 1)?;
        time(tenth, sql, budgets_mb[0], 1)?;
        let mut curve = Vec::new();
        for megabytes in budgets_mb {
            let (timing, rows) = time(whole, sql, megabytes, options.runs)?;
            if rows != expected {
                return Err(format!("the {name} gives another answer in {megabytes} MB").into());
            }
            curve.push(timing);
        }
        let (small, _) = time(tenth, sql, budgets_mb[budgets_mb.len() - 1], options.runs)?;
        let shown =
            |it: &Timing| format!("{:8.2}{}", it.seconds, if it.has_spooled { '*' } else { ' ' });
        let halvings = curve.windows(2).filter(|pair| pair[0].has_spooled);
        let worst = halvings.map(|pair| pair[1].seconds / pair[0].seconds).fold(0.0, f64::max);
        let tenfold = curve[curve.len() - 1].seconds / small.seconds;
        let row: String = curve.iter().chain([&small]).map(shown).collect();
        println!(
            "{name:8}{row}  half the budget: {worst:.2}x at worst; ten times the data: {tenfold:.1}x"
        );
        curves.push((name, curve));
    }
    let picture = options.path("spooling.svg")?;
    std::fs::write(&picture, draw(&budgets_mb, &curves)?)?;
    println!("The curves are in {}", picture.display());
    Ok(())
}

fn load(options: &Options, scale: f64) -> Result<Connection> {
    let options = Options { scale, ..options.clone() };
    let mut connection = ours::connect(&options, &options.devices[0])?;
    if connection.execute("SELECT 1 FROM lineitem LIMIT 1").is_err() {
        connection.create_table_from("lineitem", options.suite.generate("lineitem", scale)?)?;
    }
    Ok(connection)
}

fn time(
    connection: &mut Connection,
    sql: &str,
    megabytes: f64,
    runs: u32,
) -> Result<(Timing, Vec<Vec<String>>)> {
    connection.execute(&format!("SET spoolMemoryGB = {}", megabytes / 1024.0))?;
    let (mut seconds, mut rows) = (f64::MAX, Vec::new());
    for _ in 0..runs {
        let started = Instant::now();
        rows = texts(connection.query(sql)?)?;
        seconds = seconds.min(started.elapsed().as_secs_f64());
    }
    let writers = "SELECT 1 FROM information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID() AND written_bytes > 0";
    let has_spooled = !texts(connection.query(writers)?)?.is_empty();
    Ok((Timing { seconds, has_spooled }, rows))
}

fn draw(budgets_mb: &[f64], curves: &[(&str, Vec<Timing>)]) -> Result<String> {
    let timings = curves.iter().flat_map(|(_, curve)| curve);
    let top_seconds = timings.map(|timing| timing.seconds).fold(0.0, f64::max).ceil();
    let x = |budget: usize| 60 + 70 * budget;
    let y = |seconds: f64| (280.0 - 240.0 * seconds / top_seconds).round();
    let mut svg = String::from(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 330" "#);
    writeln!(svg, r#"font-family="sans-serif" font-size="13" text-anchor="middle">"#)?;
    writeln!(svg, r#"<rect width="660" height="330" fill="white"/>"#)?;
    for seconds in (0..=4).map(|line| top_seconds * f64::from(line) / 4.0) {
        writeln!(svg, r##"<path d="M60 {}H620" stroke="#ddd"/>"##, y(seconds))?;
        writeln!(svg, r#"<text x="28" y="{}">{seconds} s</text>"#, y(seconds) + 4.0)?;
    }
    for (budget, megabytes) in budgets_mb.iter().enumerate() {
        writeln!(svg, r#"<text x="{}" y="300">{megabytes}</text>"#, x(budget))?;
    }
    writeln!(svg, r#"<text x="340" y="322">Budget in MB. A filled point has spooled.</text>"#)?;
    for (index, ((name, curve), colour)) in curves.iter().zip(COLOURS).enumerate() {
        let points = || curve.iter().enumerate().map(|(budget, it)| (x(budget), y(it.seconds), it));
        let line: String = points().map(|(x, y, _)| format!("{x},{y} ")).collect();
        writeln!(
            svg,
            r#"<g stroke="{colour}" stroke-width="2"><polyline points="{line}" fill="none"/>"#
        )?;
        for (x, y, timing) in points() {
            let fill = if timing.has_spooled { colour } else { "white" };
            writeln!(svg, r#"<circle cx="{x}" cy="{y}" r="4" fill="{fill}"/>"#)?;
        }
        writeln!(
            svg,
            r#"</g><text x="{}" y="22" fill="{colour}">{name}</text>"#,
            205 + 90 * index
        )?;
    }
    Ok(svg + "</svg>\n")
}
