//! Kernel reuse, counters, errors, cancellation, and statements side by side.

use penstock::{Error, GpuError};

use super::{Pair, SMALL_DEVICE, UNFUSED, rows};

fn shop(settings: &[(&str, &str)]) -> Pair {
    let mut pair = Pair::open(settings);
    pair.run("CREATE TABLE sales AS SELECT i % 1000 AS item, i % 97 AS amount FROM generate_series(0, 199999) AS g(i)");
    pair.run("CREATE TABLE items AS SELECT i AS item, i % 20 AS shelf FROM generate_series(0, 999) AS g(i)");
    pair
}

fn report(amount: u32, shelves: &str) -> String {
    format!(
        "SELECT shelf, sum(amount * 3) FROM sales JOIN items USING (item)
         WHERE amount < {amount} AND shelf IN ({shelves}) GROUP BY shelf"
    )
}

#[test]
fn other_literals_compile_nothing() {
    let mut pair = shop(&[]);
    pair.agree(&report(50, "1, 3, 5, 7, 9"));
    let before = pair.statistics();
    pair.agree(&report(3, "0, 2, 4, 6, 8, 11, 19"));
    pair.agree(&report(96, "2, 6, 9, 13, 17, 18"));
    let after = pair.statistics();
    assert_eq!(after.kernels_compiled, before.kernels_compiled);
    assert_eq!(after.column_bytes_uploaded, before.column_bytes_uploaded);
}

#[test]
fn every_node_counts_its_rows_and_names_its_kernel() {
    let kept = (0..200_000).filter(|i| i % 97 < 50);
    let joined = kept.clone().filter(|i| [1, 3, 5, 7, 9].contains(&(i % 20))).count();
    for (settings, fused) in [(&[][..], true), (SMALL_DEVICE, true), (UNFUSED, false)] {
        let mut pair = shop(settings);
        pair.agree(&report(50, "1, 3, 5, 7, 9"));
        let nodes = pair.nodes();
        let rows_of = |node_type: &str| -> Vec<usize> {
            nodes
                .iter()
                .filter(|node| node[0] == node_type)
                .map(|node| node[1].parse().unwrap())
                .collect()
        };
        for node_type in ["ReadTable", "CpuDecompress", "CpuToGpu", "GpuDecompress"] {
            assert_eq!(rows_of(node_type), [1000, 200_000], "{node_type}");
        }
        assert_eq!(rows_of("Filter"), [250, kept.clone().count()]);
        assert_eq!([rows_of("Join"), rows_of("Reduce"), rows_of("GpuToCpu")], [[joined], [5], [5]]);

        let scan = nodes.iter().rfind(|node| node[0] == "GpuDecompress").unwrap();
        assert!(scan[2].starts_with("kernel "), "{scan:?}");
        assert_eq!(pair.node("Reduce")[2].contains(&scan[2]), fused, "{nodes:?}");
    }
}

#[test]
fn only_rows_that_reach_an_operation_fail() {
    let mut pair = shop(&[]);
    pair.agree("SELECT sum(item / amount) FROM sales WHERE amount <> 0");
    pair.agree("SELECT count(*) FROM sales WHERE amount = 0 OR item / amount > 9");
    pair.agree("SELECT sum(CASE WHEN amount > 0 THEN item % amount END) FROM sales");
    pair.agree("SELECT sum(item / nullif(amount, 0)) FROM sales");
    pair.agree("SELECT max(amount * 1000000000000000000) FROM sales WHERE amount < 10");
    let failed = rows(&mut pair.gpu, "SELECT sum(item / amount) FROM sales");
    assert!(matches!(failed, Err(Error::DivisionByZero)), "{failed:?}");
    let failed = rows(
        &mut pair.gpu,
        "SELECT max(amount * 1000000000000000000) FROM sales WHERE amount < 11",
    );
    assert!(matches!(failed, Err(Error::Overflow { .. })), "{failed:?}");
}

#[test]
fn a_statement_stops_when_cancelled_or_dropped() {
    let mut pair = shop(&[]);
    let endless = "SELECT a.amount + b.amount FROM sales a, sales b";
    let mut batches = pair.gpu.query(endless).unwrap();
    batches.next().unwrap().unwrap();
    drop(batches);

    let canceller = pair.gpu.canceller();
    let mut batches = pair
        .gpu
        .query("SELECT sum(a.amount * b.amount) FROM sales a, sales b WHERE a.item <> b.item")
        .unwrap();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| batches.next());
        let dispatched = pair.statistics().dispatches;
        while pair.statistics().dispatches < dispatched + 20 && !reader.is_finished() {
            std::thread::yield_now();
        }
        canceller.cancel();
        assert!(matches!(reader.join().unwrap(), Some(Err(Error::Cancelled))));
    });
    drop(batches);
    pair.agree(&report(50, "1, 2"));
}

#[test]
fn statements_share_the_device() {
    let mut pair = shop(&[]);
    let sorted = |connection: &mut _, amount| {
        let mut found = rows(connection, &report(amount, "1, 3, 5, 7, 9")).unwrap();
        found.sort_unstable();
        found
    };
    let expected: Vec<_> = (10..16).map(|amount| (amount, sorted(&mut pair.cpu, amount))).collect();
    std::thread::scope(|scope| {
        for (amount, expected) in &expected {
            let mut connection = pair.database.connect();
            scope.spawn(move || {
                (0..10).for_each(|_| assert_eq!(&sorted(&mut connection, *amount), expected))
            });
        }
    });
}

#[test]
fn many_conditions_all_apply() {
    let mut pair = shop(&[]);
    let conditions: Vec<_> = (0..110).map(|n| format!("(item + {n}) % 997 <> amount")).collect();
    pair.agree(&format!(
        "SELECT count(*), sum(item) FROM sales WHERE {}",
        conditions.join(" AND ")
    ));
}

/// Lavapipe 22 gives the error, and other drivers the answer.
#[test]
fn a_loop_that_was_cut_short_is_never_believed() {
    let mut pair = Pair::open(&[]);
    pair.run(&format!(
        "CREATE TABLE t AS SELECT i, CAST(i AS NUMERIC(38,0)) * 1{} AS wide
         FROM generate_series(1, 2000) AS g(i)",
        "0".repeat(34)
    ));
    let remainders: Vec<_> = (0..24).map(|n| format!("wide % (i + {n})")).collect();
    let sql = format!("SELECT sum({}) FROM t", remainders.join(" + "));
    match rows(&mut pair.gpu, &sql) {
        Err(Error::Gpu(GpuError::CutShort { .. })) => {}
        other => assert_eq!(other.unwrap(), rows(&mut pair.cpu, &sql).unwrap()),
    }
}
