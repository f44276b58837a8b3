//! A failed allocation and a lost device, at each step of a statement.

use penstock::{Error, GpuError, GpuFault};

use super::{Pair, rows};

/// A table is built, groups are sorted, and the host works on what the device sends.
const REPORT: &str = "SELECT shelf, string_agg(total::TEXT, '' ORDER BY total) FROM (
    SELECT shelf, amount, sum(item) AS total FROM sales JOIN items USING (item) GROUP BY 1, 2)
    GROUP BY 1 ORDER BY 1";
/// Its rows leave the device in several batches.
const STREAM: &str = "SELECT item + amount AS total FROM sales WHERE amount > 3";

fn shop() -> Pair {
    let mut pair = Pair::open(&[("limitQueryMemoryGB", "1e-9")]);
    pair.run("CREATE TABLE sales AS SELECT i % 100 AS item, i % 7 AS amount FROM generate_series(0, 11999) AS g(i)");
    pair.run("CREATE TABLE items AS SELECT i AS item, i % 20 AS shelf FROM generate_series(0, 99) AS g(i)");
    pair
}

/// Calls `check` with a fault at each step, until one comes too late to strike. Returns how many
/// struck.
fn at_each_step(
    pair: &mut Pair,
    fault: fn(u32) -> GpuFault,
    mut check: impl FnMut(&mut Pair),
) -> u32 {
    for step in 0.. {
        // The statement after a fault works, and on the GPU.
        pair.agree("SELECT sum(shelf * item) FROM items");
        pair.gpu.inject_gpu_fault(Some(fault(step)));
        check(pair);
        let left = pair.gpu.inject_gpu_fault(None);
        if (0..=step).any(|after| left == Some(fault(after))) {
            return step;
        }
    }
    unreachable!("a statement has an end")
}

const FAULTS: [fn(u32) -> GpuFault; 2] =
    [|after| GpuFault::Allocation { after, times: 40 }, |after| GpuFault::Loss { after }];

#[test]
fn a_refused_allocation_is_tried_again() {
    let mut pair = shop();
    let expected = rows(&mut pair.gpu, REPORT).unwrap();
    let (counts, mut went_in_parts) = (pair.counts(), false);
    for fault in [
        |after| GpuFault::Allocation { after, times: 1 },
        |after| GpuFault::Allocation { after, times: 9 },
    ] {
        let steps = at_each_step(&mut pair, fault, |pair| {
            assert_eq!(rows(&mut pair.gpu, REPORT).unwrap(), expected);
            let is_join = |node: &&[String; 2]| node[0] == "Join";
            assert_eq!(pair.counts().iter().find(is_join), counts.iter().find(is_join));
            went_in_parts |= pair.says("in parts");
        });
        assert!(steps > 3, "{steps}");
    }
    assert!(went_in_parts);
}

#[test]
fn a_query_that_has_sent_no_row_goes_on_on_the_cpu() {
    let mut pair = shop();
    let expected = rows(&mut pair.cpu, REPORT).unwrap();
    for (fault, comment) in FAULTS.into_iter().zip(["memory was short", "the GPU was lost"]) {
        let mut said = 0;
        at_each_step(&mut pair, fault, |pair| {
            assert_eq!(rows(&mut pair.gpu, REPORT).unwrap(), expected);
            assert_eq!([&pair.node("Join")[1], &pair.counts()[0][1]], ["12000", "20"]);
            said += u32::from(pair.says(comment));
        });
        assert!(said > 3, "{comment}: {said}");
    }
}

#[test]
fn rows_that_stay_on_the_device_survive_a_fault() {
    let mut pair = Pair::open(&[]);
    pair.run("CREATE TABLE sales AS SELECT i % 900 AS item, i % 7 AS amount FROM generate_series(0, 199999) AS g(i)");
    pair.run("CREATE TABLE items AS SELECT i AS item, i % 20 AS shelf, md5(i::TEXT) AS name FROM generate_series(0, 899) AS g(i)");
    let best = "WITH totals AS (SELECT item, sum(amount) AS total FROM sales GROUP BY item)
        SELECT name, total FROM totals JOIN items USING (item) WHERE total = (SELECT max(total) FROM totals) ORDER BY name";
    let expected = rows(&mut pair.cpu, best).unwrap();
    assert_eq!(rows(&mut pair.gpu, best).unwrap(), expected);
    assert_eq!(pair.node("SharedResult")[1], "900");
    assert_eq!(pair.gpu.gpu().unwrap().1.other_bytes_uploaded, 0);
    for fault in
        FAULTS.into_iter().chain([(|after| GpuFault::Allocation { after, times: 9 }) as fn(_) -> _])
    {
        at_each_step(&mut pair, fault, |pair| {
            assert_eq!(rows(&mut pair.gpu, best).unwrap(), expected);
            assert_eq!(pair.node("SharedResult")[1], "900");
        });
    }
}

#[test]
fn a_write_is_done_once() {
    let mut pair = shop();
    let (write, check) =
        (format!("CREATE OR REPLACE TABLE t AS {STREAM}"), "SELECT count(*), sum(total) FROM t");
    pair.run(&write);
    let expected = rows(&mut pair.cpu, check).unwrap();
    for fault in FAULTS {
        let steps = at_each_step(&mut pair, fault, |pair| {
            pair.gpu.execute(&write).unwrap();
            assert_eq!(pair.counts()[0], ["WriteTable", "5142"]);
            assert_eq!(rows(&mut pair.cpu, check).unwrap(), expected);
        });
        assert!(steps > 2, "{steps}");
    }
}

#[test]
fn an_update_changes_each_row_once() {
    let mut pair = shop();
    let mut updates = 0;
    for fault in FAULTS {
        at_each_step(&mut pair, fault, |pair| {
            pair.gpu.execute("UPDATE sales SET item = item + 1 WHERE amount > 3").unwrap();
            updates += 1;
            let totals = rows(&mut pair.cpu, "SELECT count(*), sum(item) FROM sales").unwrap();
            assert_eq!(totals, [format!("12000|{}", 594_000 + 5142 * updates)]);
        });
    }
    assert!(updates > 6, "{updates}");
}

#[test]
fn a_query_that_has_sent_rows_ends_in_a_clear_error() {
    let mut pair = shop();
    let expected = rows(&mut pair.cpu, STREAM).unwrap();
    for fault in FAULTS {
        let mut errors = 0;
        at_each_step(&mut pair, fault, |pair| match rows(&mut pair.gpu, STREAM) {
            Err(Error::Gpu(GpuError::Lost { .. } | GpuError::OutOfMemory { .. })) => errors += 1,
            found => assert_eq!(found.unwrap().len(), expected.len()),
        });
        assert!(errors > 0);
    }
}
