//! Statements that do not fit in memory: their answers, their files, and what a bad disk does.

use std::fs::{self, OpenOptions};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use penstock::{Connection, Database, Error, Rows};
use penstock_tests::{query, settings};
use tempfile::TempDir;

/// Nothing can be reserved, so every node that can spool does.
pub const NO_MEMORY: &str = "SET limitQueryMemoryGB = '1e-9'";
const SORT: &str = "SELECT * FROM big ORDER BY note, id";

/// A third of `big` has one key, which is too much for a partition.
pub const TABLES: [&str; 2] = [
    "CREATE TABLE big AS SELECT i AS id,
        CASE WHEN i % 3 = 0 THEN 7 WHEN i % 101 <> 0 THEN i * 7919 % 50021 END AS k,
        'a note that is long enough: ' || i * 31 % 45007 AS note, i % 1000 * 0.25 AS price
     FROM generate_series(1, 60000) AS g(i)",
    "CREATE TABLE few AS SELECT i AS id, CASE WHEN i % 9 <> 0 THEN i % 10 * 7 END AS k
     FROM generate_series(1, 40) AS g(i)",
];

struct Fixture {
    database: Database,
    folder: TempDir,
}

impl Fixture {
    fn new(assignments: &[(&str, &str)]) -> Fixture {
        let folder = TempDir::new().unwrap();
        let all = [&[("device", "cpu"), ("chunkRows", "20000")], assignments].concat();
        let database = Database::open(folder.path(), settings(&all)).unwrap();
        for sql in TABLES {
            database.connect().execute(sql).unwrap();
        }
        Fixture { database, folder }
    }

    fn connect(&self, statements: &[&str]) -> Connection {
        let mut connection = self.database.connect();
        statements.iter().for_each(|sql| drop(query(&mut connection, sql)));
        connection
    }

    fn spool_files(&self) -> Vec<PathBuf> {
        files_in(&self.folder.path().join("temp"))
    }

    /// Each query gives the answer that it gives with ample memory, and `node` spools.
    fn check(&self, setup: &[&str], node: &str, queries: &[impl AsRef<str>]) {
        let mut ample = self.connect(setup);
        let mut short = self.connect(&[setup, &[NO_MEMORY]].concat());
        for sql in queries.iter().map(AsRef::as_ref) {
            assert!(query(&mut short, sql) == query(&mut ample, sql), "{sql}");
            assert_eq!(spooling_nodes(&mut ample), [""; 0], "{sql}");
            let nodes = spooling_nodes(&mut short);
            assert!(nodes.iter().any(|spooled| spooled.ends_with(node)), "{nodes:?} in {sql}");
            assert_eq!(self.spool_files(), [] as [PathBuf; 0], "{sql}");
        }
    }

    /// A sort that has spooled, and sent its first rows.
    fn open_sort(&self) -> Rows {
        let mut rows = self.connect(&[NO_MEMORY]).query(SORT).unwrap();
        rows.next().unwrap().unwrap();
        rows
    }

    fn assert_works(&self, connection: &mut Connection) {
        assert_eq!(self.spool_files(), [] as [PathBuf; 0]);
        assert_eq!(query(connection, "SELECT sum(id) FROM big"), [["1800030000"]]);
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The nodes of the last statement that both wrote and read.
pub fn spooling_nodes(connection: &mut Connection) -> Vec<String> {
    let nodes = query(connection, "SELECT SHOW_NODE_INFO(LAST_STATEMENT_ID())");
    let has_spooled = |node: &Vec<String>| node[8].ends_with("MB") && node[9].ends_with("MB");
    nodes.into_iter().filter(has_spooled).map(|node| node[2].clone()).collect()
}

/// Joins of each kind, with `left` and `right` as the tables `l` and `r`.
pub fn joins(left: &str, right: &str, on: &str) -> Vec<String> {
    let outer = ["INNER", "LEFT", "RIGHT", "FULL"].map(|kind| {
        format!(
            "SELECT count(*), count(l.id), count(r.id), sum(l.id * 3 + r.id), sum(l.id), sum(r.id)
             FROM {left} AS l {kind} JOIN {right} AS r ON {on}"
        )
    });
    let exists = format!("EXISTS (SELECT 1 FROM {right} AS r WHERE {on})");
    let tests = [exists.clone(), format!("NOT {exists}"), format!("l.id = 9 OR {exists}")];
    let tests = tests.map(|test| format!("SELECT count(*), sum(id) FROM {left} AS l WHERE {test}"));
    outer.into_iter().chain(tests).collect()
}

#[test]
fn joins_of_every_kind_are_partitioned() {
    let fixture = Fixture::new(&[]);
    fixture.check(&[], "Join", &joins("big", "big", "l.k = r.id AND l.price < r.price"));
    fixture.check(&[], "Join", &joins("big", "big", "l.note = r.note AND l.id <> r.id"));
}

#[test]
fn one_key_or_a_loop_join_goes_by_slices() {
    let fixture = Fixture::new(&[]);
    for on in ["l.k = r.k AND r.id < l.id * 1500", "r.id / 1500 = l.id OR l.k > r.k + 50"] {
        // As written, so that the large table is built.
        fixture.check(&["SET rewrites = off"], "Join", &joins("few", "big", on));
    }
    let hot = "(SELECT id, k FROM big WHERE k <> 7 OR id < 30)";
    fixture.check(&[], "Join", &joins(hot, "big", "l.k = r.k"));
    fixture.check(&[], "Join", &joins("big", hot, "l.k = r.k"));
}

#[test]
fn in_sees_a_null_in_any_partition() {
    let subqueries = [
        "k IN (SELECT k + 1 FROM big)",
        "k IN (SELECT k + 1 FROM big WHERE k IS NOT NULL)",
        "k IN (SELECT k FROM big WHERE id = 2)",
        "k IN (SELECT k + 1 FROM big AS r WHERE r.id % 5000 = l.id % 7000)",
    ];
    let counted =
        |test| format!("SELECT {test} AS found, count(*) FROM big AS l GROUP BY 1 ORDER BY 1");
    Fixture::new(&[]).check(&[], "Join", &subqueries.map(counted));
}

#[test]
fn groups_are_partitioned() {
    let fixture = Fixture::new(&[]);
    let groupings = [
        "SELECT k, count(*), sum(price), min(note) FROM big GROUP BY k ORDER BY k",
        "SELECT note, k, avg(price), median(id) FROM big GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT id % 500, string_agg(note, '' ORDER BY id) FROM big GROUP BY 1 ORDER BY 1",
        "SELECT id % 3, count(DISTINCT note), sum(DISTINCT k), count(*) FROM big GROUP BY 1 ORDER BY 1",
        "SELECT count(DISTINCT note), max(id) FROM big",
    ];
    fixture.check(&[], "Reduce", &groupings);
    assert_eq!(
        query(
            &mut fixture.connect(&[NO_MEMORY]),
            "SELECT sum(id), min(note) FROM big WHERE k + id = 0"
        ),
        [["NULL", "NULL"]]
    );
    let sets = ["UNION", "EXCEPT", "INTERSECT"].map(|operation| {
        format!("SELECT note FROM big {operation} SELECT note FROM big WHERE k = 7 ORDER BY 1")
    });
    fixture.check(&[], "Distinct", &sets);
}

#[test]
fn one_group_s_percentiles_need_not_fit() {
    let within = |call: &str, order: &str| format!("{call} WITHIN GROUP (ORDER BY {order})");
    let calls = [
        "median(k) FILTER (WHERE k <> 7), median(price)".to_owned(),
        [0.0, 0.37, 1.0].map(|at| within(&format!("percentile_cont({at})"), "k DESC")).join(", "),
        [0.0, 0.37, 1.0].map(|at| within(&format!("percentile_disc({at})"), "note")).join(", "),
        ["price", "price DESC", "nullif(k, 7)"].map(|order| within("mode()", order)).join(", "),
    ];
    let rows = "FROM big WHERE id < 20000 GROUP BY id > 5, id = 101 ORDER BY min(id)";
    let (fixture, queries) =
        (Fixture::new(&[]), calls.map(|calls| format!("SELECT {calls} {rows}")));
    fixture.check(&[], "Window", &queries[..3]);
    fixture.check(&[], "WindowRanking", &queries[3..]);
}

#[test]
fn sorts_merge_their_runs() {
    let sorts = [
        SORT,
        "SELECT k, id FROM big ORDER BY k DESC NULLS LAST, price, id",
        "SELECT note FROM big ORDER BY note DESC LIMIT 30000 OFFSET 5",
    ];
    Fixture::new(&[]).check(&[], "Sort", &sorts);
}

#[test]
fn a_window_partition_may_be_larger_than_memory() {
    let calls = [
        "rank() OVER (PARTITION BY k ORDER BY price), ntile(7) OVER (ORDER BY id)",
        "sum(price) OVER (), lead(note, 20000) OVER (ORDER BY id)",
        "max(note) OVER (PARTITION BY k ORDER BY id ROWS BETWEEN 9000 PRECEDING AND 3 FOLLOWING)",
        "avg(id) OVER (ORDER BY k RANGE BETWEEN 500 PRECEDING AND 7 FOLLOWING)",
    ];
    let queries = calls.map(|calls| format!("SELECT id, {calls} FROM big ORDER BY id"));
    let fixture = Fixture::new(&[]);
    fixture.check(&[], "WindowRanking", &queries[..1]);
    fixture.check(&[], "Window", &queries[1..]);
}

#[test]
fn a_shared_subplan_is_spooled_once() {
    let sql = "WITH totals AS (SELECT note, max(place) AS total FROM (
                   SELECT note, rank() OVER (ORDER BY k) AS place FROM big) GROUP BY note)
               SELECT count(*) FROM totals WHERE total > (SELECT avg(total) FROM totals)";
    Fixture::new(&[]).check(&[], "SharedResult", &[sql]);
}

#[test]
fn eight_statements_that_each_need_the_whole_budget_all_finish() {
    let fixture = Fixture::new(&[]);
    let sql = "SELECT count(*), sum(place) FROM (
                   SELECT rank() OVER (ORDER BY l.note) AS place FROM big AS l JOIN big AS r
                   ON l.note = r.note GROUP BY l.note, r.id)";
    let expected = query(&mut fixture.connect(&[]), sql);
    fixture.connect(&["SET spoolMemoryGB = 0.002"]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut connection = fixture.connect(&[]);
                assert_eq!(query(&mut connection, sql), expected);
                assert!(!spooling_nodes(&mut connection).is_empty());
            });
        }
    });
    fixture.assert_works(&mut fixture.connect(&[]));
}

#[test]
fn a_statement_that_waits_for_its_reader_gives_its_memory_up() {
    let fixture = Fixture::new(&[("spoolMemoryGB", "0.008")]);
    let mut waiting = fixture.connect(&[]).query(SORT).unwrap();
    let first_rows = waiting.next().unwrap().unwrap().num_rows();
    assert_eq!(fixture.spool_files(), [] as [PathBuf; 0]);

    query(
        &mut fixture.connect(&[]),
        "SELECT * FROM big, generate_series(1, 3) ORDER BY note OFFSET 179999",
    );
    assert!(!fixture.spool_files().is_empty());
    assert_eq!(waiting.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 60000 - first_rows);
}

#[test]
fn spool_files_are_private_and_go_when_a_statement_is_dropped_or_fails() {
    let fixture = Fixture::new(&[]);
    let rows = fixture.open_sort();
    assert!(!fixture.spool_files().is_empty());
    #[cfg(unix)]
    for file in fixture.spool_files() {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    drop(rows);

    let mut connection = fixture.connect(&[NO_MEMORY]);
    fixture.assert_works(&mut connection);
    let failing = "SELECT 1 / (50000 - row_number() OVER (ORDER BY note)) FROM big";
    assert!(matches!(connection.execute(failing), Err(Error::DivisionByZero)));
    fixture.assert_works(&mut connection);
}

#[test]
fn opening_removes_abandoned_files_but_not_those_in_use() {
    let shared = TempDir::new().unwrap();
    let temp_path = [("tempPath", shared.path().to_str().unwrap())];
    let running = Fixture::new(&temp_path);
    let rows = running.open_sort();
    let mut kept = files_in(shared.path());
    assert!(!kept.is_empty());
    for name in ["penstock-spool-of-a-crash", "notes.txt"] {
        fs::write(shared.path().join(name), "left").unwrap();
    }

    Database::temporary(settings(&temp_path)).unwrap();
    kept.push(shared.path().join("notes.txt"));
    let mut found = files_in(shared.path());
    found.sort();
    kept.sort();
    assert_eq!(found, kept);
    assert!(rows.collect::<Result<Vec<_>, _>>().is_ok());
}

#[test]
fn the_cap_and_an_unusable_folder_are_named() {
    let fixture = Fixture::new(&[]);
    let mut capped = fixture.connect(&[NO_MEMORY, "SET maxSpoolGB = 0.0001"]);
    assert!(capped.execute(SORT).unwrap_err().to_string().contains("would pass maxSpoolGB"));
    fixture.assert_works(&mut capped);

    let file = fixture.folder.path().join("a file");
    fs::write(&file, "").unwrap();
    let mut misled = fixture.connect(&[NO_MEMORY, &format!("SET tempPath = '{}'", file.display())]);
    let message = misled.execute(SORT).unwrap_err().to_string();
    assert!(message.contains("a file") && message.contains("tempPath"), "{message}");
    query(&mut misled, "SET tempPath = auto");
    fixture.assert_works(&mut misled);
}

#[test]
fn a_damaged_spool_file_is_an_error() {
    let fixture = Fixture::new(&[]);
    let cut = |file: &mut fs::File, size: u64| file.set_len(size - 100).unwrap();
    let overwrite = |file: &mut fs::File, size: u64| {
        file.seek(SeekFrom::Start(size - 100)).unwrap();
        file.write_all(b"\xff\x00\xff").unwrap();
    };
    for damage in [cut, overwrite] {
        let rows = fixture.open_sort();
        for path in fixture.spool_files() {
            let mut file = OpenOptions::new().write(true).open(&path).unwrap();
            damage(&mut file, path.metadata().unwrap().len());
        }
        let message = rows.collect::<Result<Vec<_>, _>>().unwrap_err().to_string();
        assert!(message.contains("spool file") && message.contains("damaged"), "{message}");
        fixture.assert_works(&mut fixture.connect(&[NO_MEMORY]));
    }
}

#[test]
fn a_column_too_large_to_hold_is_gathered_in_one_pass() {
    let fixture = Fixture::new(&[]);
    let sql = "SELECT sum(length(r.note)) FROM big AS l JOIN big AS r ON l.k = r.id";
    let expected = query(&mut fixture.connect(&[]), sql);
    let mut connection = fixture.connect(&["SET spoolMemoryGB = 0.001"]);
    assert_eq!(query(&mut connection, sql), expected);
    let nodes = query(&mut connection, "SELECT SHOW_NODE_INFO(LAST_STATEMENT_ID())");
    let gather = nodes.iter().position(|node| node[2] == "DeferredGather").unwrap();
    assert_eq!(nodes[gather + 1][2], "CpuSort");
}
