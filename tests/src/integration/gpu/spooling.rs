//! Statements that do not fit the device's memory or its bindings.

use super::{Pair, SMALL_DEVICE, assert_same, rows};
use crate::spooling::{NO_MEMORY, TABLES, joins, spooling_nodes};

/// No table fits, so every node that can go in parts does.
const NO_GPU_MEMORY: &str = "SET gpuMemoryGB = '1e-9'";

fn open(settings: &[(&str, &str)]) -> Pair {
    let mut pair = Pair::open(&[&[("chunkRows", "20000")], settings].concat());
    TABLES.iter().for_each(|sql| pair.run(sql));
    pair
}

impl Pair {
    /// With no memory, each query runs in parts on the GPU, and gives the CPU's answer and the row
    /// counts that it gives with ample memory.
    fn agree_in_parts(&mut self, queries: &[impl AsRef<str>]) {
        for sql in queries.iter().map(AsRef::as_ref) {
            self.gpu.execute("SET gpuMemoryGB = auto").unwrap();
            self.on_gpu(sql);
            let ample = self.counts();
            self.gpu.execute(NO_GPU_MEMORY).unwrap();
            self.agree(sql);
            assert!(self.says("in parts"), "{sql}");
            assert_eq!(self.counts(), ample, "{sql}");
        }
    }

    /// The same answer, though some `node` has `comment`.
    fn agree_with_comment(&mut self, sql: &str, node: &str, comment: &str) {
        let expected = rows(&mut self.cpu, sql).unwrap();
        assert_same(&rows(&mut self.gpu, sql).unwrap(), &expected, sql);
        let nodes = self.nodes();
        assert!(nodes.iter().any(|own| own[0] == node && own[2].contains(comment)), "{nodes:?}");
    }
}

#[test]
fn joins_of_every_kind_go_in_parts() {
    let mut pair = open(&[]);
    pair.agree_in_parts(&joins("big", "big", "l.k = r.id AND l.price < r.price"));
    pair.agree_in_parts(&joins("big", "big", "l.note = r.note AND l.id <> r.id")[3..5]);
}

#[test]
fn one_key_or_a_loop_join_goes_by_slices() {
    let mut pair = open(SMALL_DEVICE);
    pair.run("CREATE TABLE hot AS SELECT i AS id, 7 AS k FROM generate_series(1, 150000) AS g(i)");
    // As written, so that the large table is built.
    pair.gpu.execute("SET rewrites = off").unwrap();
    pair.gpu.execute(NO_GPU_MEMORY).unwrap();
    for sql in joins("few", "hot", "l.k = r.k AND r.id > l.id * 5000") {
        pair.agree(&sql);
    }
    for sql in &joins("few", "hot", "r.id / 5000 = l.id")[3..5] {
        pair.agree(sql);
        assert!(pair.says("in parts"));
    }
}

#[test]
fn in_sees_a_null_in_any_part() {
    let tests = [
        "k IN (SELECT k + 1 FROM big)",
        "k IN (SELECT k + 1 FROM big WHERE k IS NOT NULL)",
        "k IN (SELECT k + 1 FROM big AS r WHERE r.id % 5000 = l.id % 7000)",
    ];
    let counted = |test| format!("SELECT {test} AS found, count(*) FROM big AS l GROUP BY 1");
    open(SMALL_DEVICE).agree_in_parts(&tests.map(counted));
}

#[test]
fn groups_go_in_parts() {
    open(&[]).agree_in_parts(&[
        "SELECT k, count(*), sum(price), min(note) FROM big GROUP BY k",
        "SELECT nullif(note, 'a note that is long enough: 31'), sum(price::DOUBLE) FROM big GROUP BY 1",
        "SELECT id % 30, count(DISTINCT note), sum(DISTINCT k), count(*) FROM big GROUP BY 1",
        "SELECT note FROM big EXCEPT SELECT note FROM big WHERE k = 7",
        "WITH totals AS (SELECT k, max(id) AS last FROM big GROUP BY k)
         SELECT count(*), sum(a.last) FROM totals AS a JOIN totals AS b ON a.last = b.k",
    ]);
}

#[test]
fn windows_go_in_parts() {
    open(&[]).agree_in_parts(&[
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY price) FROM big",
        "SELECT id, lag(note) OVER w, sum(price) OVER w FROM big
         WINDOW w AS (PARTITION BY id % 700 ORDER BY id)",
    ]);
}

#[test]
fn what_passes_the_bindings_goes_in_parts() {
    let mut pair = Pair::open(SMALL_DEVICE);
    pair.run(
        "CREATE TABLE t AS SELECT i * 1000003 AS a, i AS b FROM generate_series(1, 700000) AS g(i)",
    );
    for sql in [
        "SELECT count(*), sum(total) FROM (SELECT a, sum(b) AS total FROM t GROUP BY a)",
        "SELECT count(*), sum(l.b * r.b) FROM t AS l JOIN t AS r ON l.a = r.a + 1000003",
        "SELECT sum(place) FROM (SELECT rank() OVER (PARTITION BY b % 999 ORDER BY a) AS place FROM t)",
    ] {
        pair.agree(sql);
        assert!(pair.says("in parts"), "{sql}");
    }
}

#[test]
fn what_no_key_can_split_runs_on_the_cpu() {
    let mut pair = open(&[]);
    pair.gpu.execute(NO_GPU_MEMORY).unwrap();
    let lag = |partition| {
        format!(
            "SELECT max(x) FROM (SELECT lag(note) OVER ({partition} ORDER BY note, id) AS x FROM big)"
        )
    };
    pair.agree_with_comment(&lag(""), "Window", "on the CPU: too large");
    let window = "SELECT device, comment LIKE '%in parts%' FROM information_schema.node_info
        WHERE stmt_id = (SELECT max(stmt_id) FROM information_schema.node_info WHERE node_type = 'Window')
        AND node_type = 'Window'";
    assert_eq!(penstock_tests::query(&mut pair.cpu, window), [["cpu", "false"]]);
    pair.agree_with_comment(&lag("PARTITION BY id > 9"), "Window", "a part on the CPU");
    pair.agree_with_comment("SELECT count(DISTINCT note) FROM big", "Reduce", "on the CPU");
}

#[test]
fn parts_and_runs_go_on_to_the_disk() {
    let mut pair = open(&[]);
    for setting in [NO_GPU_MEMORY, NO_MEMORY] {
        pair.gpu.execute(setting).unwrap();
    }
    for (node, sql) in [
        ("Join", "SELECT count(*) FROM big AS l JOIN big AS r ON l.note = r.note"),
        ("Reduce", "SELECT note, sum(id) FROM big GROUP BY note"),
        ("WindowRanking", "SELECT rank() OVER (PARTITION BY k ORDER BY id) FROM big"),
        ("SortMerge", "SELECT * FROM big ORDER BY note, id"),
    ] {
        pair.agree(sql);
        assert!(spooling_nodes(&mut pair.gpu).contains(&node.to_owned()), "{sql}");
    }
}

#[test]
fn eight_statements_that_each_need_the_whole_budget_all_finish() {
    let mut pair = open(&[("gpuMemoryGB", "0.004")]);
    let sql = "SELECT count(*), sum(place) FROM (
                   SELECT rank() OVER (PARTITION BY r.id % 99 ORDER BY l.note) AS place
                   FROM big AS l JOIN big AS r ON l.note = r.note GROUP BY l.note, r.id)";
    pair.agree(sql);
    assert!(pair.says("in parts"));
    let expected = rows(&mut pair.cpu, sql).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(rows(&mut pair.database.connect(), sql).unwrap(), expected));
        }
    });
}

#[test]
fn hot_columns_outlast_a_scan_that_is_larger_than_the_device() {
    let mut pair = open(&[("gpuMemoryGB", "0.012")]);
    pair.run(
        "CREATE TABLE huge AS SELECT i * i * 1000003 AS a FROM generate_series(1, 2500000) AS g(i)",
    );
    let hot = "SELECT sum(k * id) FROM big";
    let mut uploaded_by = |sql| {
        let before = pair.statistics().column_bytes_uploaded;
        pair.agree(sql);
        pair.statistics().column_bytes_uploaded - before
    };
    assert!(uploaded_by(hot) > 0);
    let scan = "SELECT sum(a % 7) FROM huge";
    let [_, cold_bytes, after_scan] = [hot, scan, hot].map(&mut uploaded_by);
    assert!(cold_bytes > 13 << 20, "{cold_bytes}");
    assert_eq!(after_scan, 0);
    // A scan that is repeated keeps what fits.
    assert!(uploaded_by(scan) < cold_bytes / 4 * 3);
}
