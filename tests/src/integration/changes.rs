//! Several connections that change one database: what each sees, who wins, and what upkeep does.

use std::time::{Duration, Instant};

use penstock::{Connection, Database, Error};
use penstock_tests::{Assignments, CPU, GPU, query, settings};

fn database(assignments: Assignments, setup: &[&str]) -> Database {
    let database = Database::temporary(settings(assignments)).unwrap();
    run(&mut database.connect(), setup);
    database
}

fn run(connection: &mut Connection, statements: &[&str]) {
    statements.iter().for_each(|sql| drop(query(connection, sql)));
}

fn value(connection: &mut Connection, sql: &str) -> String {
    query(connection, sql).concat().join(" ")
}

fn failure(connection: &mut Connection, sql: &str) -> String {
    connection.execute(sql).unwrap_err().to_string()
}

const ACCOUNTS: &[&str] = &[
    "CREATE TABLE a (id INT PRIMARY KEY, held INT)",
    "INSERT INTO a SELECT i, 100 FROM generate_series(1, 10) AS g(i)",
];
const TOTAL: &str = "SELECT count(*), sum(held) FROM a";
const CHUNKS: &str = "SELECT count(*) FROM sqream_catalog.chunks";

#[test]
fn a_transaction_reads_its_snapshot_and_shows_its_changes_all_at_once() {
    for device in [CPU, GPU] {
        let database = database(device, ACCOUNTS);
        let [mut reader, mut writer, mut other] = [(); 3].map(|()| database.connect());
        run(&mut reader, &["BEGIN"]);
        run(
            &mut writer,
            &["BEGIN", "DELETE FROM a WHERE id < 4", "UPDATE a SET held = 1 WHERE id = 9"],
        );
        assert_eq!([&mut writer, &mut other].map(|it| value(it, TOTAL)), ["7 601", "10 1000"]);
        run(&mut writer, &["COMMIT"]);
        assert_eq!([&mut other, &mut reader].map(|it| value(it, TOTAL)), ["7 601", "10 1000"]);
        run(&mut writer, &["DROP TABLE a"]);
        assert_eq!(value(&mut reader, TOTAL), "10 1000");
    }
}

#[test]
fn the_later_of_two_to_change_one_thing_fails() {
    let conflicts = [
        (
            "UPDATE a SET held = 1 WHERE id = 2",
            "DELETE FROM a WHERE id IN (2, 3)",
            "another transaction",
        ),
        ("TRUNCATE a", "UPDATE a SET held = 2 WHERE id = 2", "another transaction"),
        ("DELETE FROM a WHERE id = 2", "TRUNCATE a", "another transaction"),
        ("ALTER TABLE a ADD x INT", "ALTER TABLE a ADD y INT", "another transaction"),
        ("INSERT INTO a VALUES (11, 0)", "INSERT INTO a VALUES (11, 1)", "duplicate key"),
        ("INSERT INTO a VALUES (11, 0)", "UPDATE a SET id = 11 WHERE id = 1", "duplicate key"),
        ("ALTER TABLE a ALTER held SET NOT NULL", "INSERT INTO a VALUES (11, NULL)", "do not fit"),
        ("INSERT INTO a VALUES (11, NULL)", "ALTER TABLE a ALTER held SET NOT NULL", "do not fit"),
        ("ALTER TABLE b ADD UNIQUE (x)", "INSERT INTO b VALUES (1)", "duplicate key"),
        ("INSERT INTO b VALUES (1)", "ALTER TABLE b ADD UNIQUE (x)", "duplicate key"),
        ("DROP SCHEMA s", "CREATE TABLE s.t (x INT)", "does not exist"),
        ("CREATE TABLE s.t (x INT)", "DROP SCHEMA s", "is not empty"),
        ("DROP TABLE a", "INSERT INTO a VALUES (11, 0)", "dropped"),
    ];
    for (first, later, cause) in conflicts {
        let database = database(
            CPU,
            &[ACCOUNTS, &["CREATE SCHEMA s", "CREATE TABLE b AS SELECT 1 AS x"]].concat(),
        );
        let mut connection = database.connect();
        run(&mut connection, &["BEGIN", "CREATE TABLE witness (x INT)", later]);
        run(&mut database.connect(), &[first]);
        let message = failure(&mut connection, "COMMIT");
        assert!(message.contains(cause), "{later} after {first}: {message}");
        assert!(matches!(
            connection.execute("SELECT * FROM witness"),
            Err(Error::UnknownTable { .. })
        ));
    }
}

#[test]
fn changes_to_other_rows_and_appends_do_not_conflict() {
    let database = database(CPU, ACCOUNTS);
    let mut connection = database.connect();
    run(
        &mut connection,
        &["BEGIN", "UPDATE a SET held = 0 WHERE id = 1", "INSERT INTO a VALUES (11, 5)"],
    );
    run(
        &mut database.connect(),
        &[
            "DELETE FROM a WHERE id = 2",
            "INSERT INTO a VALUES (12, 7)",
            "ALTER TABLE a ADD x INT DEFAULT 1",
        ],
    );
    run(&mut connection, &["COMMIT"]);
    assert_eq!(value(&mut connection, "SELECT count(*), sum(held), sum(x) FROM a"), "11 812 11");
}

#[test]
fn transfers_keep_their_total_beside_appends_and_upkeep() {
    let database =
        database(CPU, &[ACCOUNTS, &["CREATE TABLE log (id BIGINT IDENTITY, who INT)"]].concat());
    let transfer = |connection: &mut Connection, from: usize, to: usize| {
        run(connection, &["BEGIN", &format!("UPDATE a SET held = held - 1 WHERE id = {from}")]);
        run(connection, &[&format!("UPDATE a SET held = held + 1 WHERE id = {to}")]);
        connection.execute("COMMIT").is_ok()
    };
    std::thread::scope(|scope| {
        for who in 0..4 {
            let mut connection = database.connect();
            scope.spawn(move || {
                for turn in 0..25 {
                    while !transfer(&mut connection, 1 + (who + turn) % 10, 1 + turn * 3 % 10) {}
                    run(&mut connection, &[&format!("INSERT INTO log (who) VALUES ({who})")]);
                    assert_eq!(value(&mut connection, TOTAL), "10 1000");
                    if turn % 10 == who {
                        run(&mut connection, &["SELECT RECHUNK('public', 'log')"]);
                    }
                }
            });
        }
    });
    assert_eq!(
        value(&mut database.connect(), "SELECT count(DISTINCT id), max(id), sum(who) FROM log"),
        "100 100 150"
    );
}

#[test]
fn only_a_transaction_that_commits_keeps_its_settings() {
    let database = database(CPU, ACCOUNTS);
    let mut connection = database.connect();
    let sets = ["SET chunkRows = 5", "BEGIN", "SET chunkRows = 6", "SET chunkRows = 7"];
    let (fault, clash) = ("SELECT absent", "DELETE FROM a WHERE id = 1");
    for (work, end, kept) in [
        ("SELECT 1", "COMMIT", "7"),
        ("SELECT 1", "ROLLBACK", "5"),
        (fault, "ROLLBACK", "5"),
        (fault, "COMMIT", "5"),
        (clash, "COMMIT", "5"),
    ] {
        run(&mut connection, &sets);
        assert_eq!(connection.execute(work).is_err(), work == fault);
        if work == clash {
            run(&mut database.connect(), &[clash]);
        }
        connection.execute(end).ok();
        assert_eq!(value(&mut connection, "SHOW chunkRows"), kept, "{work}, then {end}");
    }
}

#[test]
fn temporary_tables_belong_to_their_connection() {
    let database = database(CPU, &[]);
    let [mut first, mut second] = [(); 2].map(|()| database.connect());
    run(&mut first, &["CREATE TEMP TABLE t AS SELECT 1 AS x"]);
    assert!(matches!(second.execute("SELECT * FROM t"), Err(Error::UnknownTable { .. })));
    run(&mut second, &["CREATE TEMP TABLE t AS SELECT 2 AS x"]);
    assert_eq!([&mut first, &mut second].map(|it| value(it, "SELECT x FROM t")), ["1", "2"]);
}

#[test]
fn upkeep_merges_and_purges_by_itself_and_keeps_the_order() {
    let mut connection = database(CPU, &["CREATE TABLE t (x INT)"]).connect();
    let settle = |connection: &mut Connection, sql: &str| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while value(connection, sql) != "true" {
            assert!(Instant::now() < deadline, "upkeep never made this true: {sql}");
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    (0..200).for_each(|x| run(&mut connection, &[&format!("INSERT INTO t VALUES ({x})")]));
    settle(&mut connection, &format!("SELECT ({CHUNKS}) < 8"));
    run(&mut connection, &["DELETE FROM t WHERE x % 2 = 1"]);
    settle(&mut connection, "SELECT sum(rows_num) = 100 FROM sqream_catalog.chunks");
    let expected: Vec<String> = (0..200).step_by(2).map(|x| x.to_string()).collect();
    assert_eq!(query(&mut connection, "SELECT x FROM t").concat(), expected);
}

#[test]
fn upkeep_waits_for_a_transaction_that_has_changed_rows() {
    let database = database(CPU, &[ACCOUNTS, &["INSERT INTO a VALUES (11, 0)"]].concat());
    let mut connection = database.connect();
    run(&mut connection, &["BEGIN", "DELETE FROM a WHERE id = 3"]);
    std::thread::scope(|scope| {
        scope.spawn(|| run(&mut database.connect(), &["SELECT RECHUNK('public', 'a')"]));
        std::thread::sleep(Duration::from_millis(100));
        run(&mut connection, &["COMMIT"]);
    });
    assert_eq!([TOTAL, CHUNKS].map(|sql| value(&mut connection, sql)), ["10 900", "1"]);
}

#[test]
fn clustering_and_indexes_spare_most_chunks() {
    let shuffled = |rows: &str| {
        format!(
            "INSERT INTO t SELECT i * 7919 % 100003, i * 104729 % 100003, 'k' || i * 31 % 100003 FROM generate_series({rows}) AS g(i)"
        )
    };
    let mut connection =
        database(&[("device", "cpu"), ("chunkRows", "1000"), ("upkeep", "off")], &[]).connect();
    run(
        &mut connection,
        &[
            "CREATE TABLE t (day INT, id INT UNIQUE, code TEXT) CLUSTER BY day",
            &shuffled("1, 60000"),
            &shuffled("60001, 100000"),
        ],
    );
    run(&mut connection, &["SELECT RECHUNK('public', 't')", "CREATE INDEX ON t (code)"]);
    assert_eq!(value(&mut connection, CHUNKS), "100");
    for (test, rows) in
        [("day BETWEEN 50000 AND 50999", "1000"), ("id = 4726", "1"), ("code = 'k62'", "1")]
    {
        assert_eq!(value(&mut connection, &format!("SELECT count(*) FROM t WHERE {test}")), rows);
        let read = "SELECT chunks < 5 FROM SHOW_NODE_INFO(LAST_STATEMENT_ID()) WHERE node_type = 'ReadTable'";
        assert_eq!(value(&mut connection, read), "true", "{test}");
    }
}

#[test]
fn the_gpu_uploads_only_what_a_change_brings() {
    let table =
        "CREATE TABLE t AS SELECT i * 7919 % 100003 AS x FROM generate_series(1, 100000) AS g(i)";
    let mut connection = database(&[("device", "gpu"), ("upkeep", "off")], &[table]).connect();
    let mut uploaded_after = |change: &str, total: &str| {
        run(&mut connection, &[change]);
        let bytes = |it: &Connection| it.gpu().unwrap().1.column_bytes_uploaded;
        let before = bytes(&connection);
        assert_eq!(value(&mut connection, "SELECT sum(x) FROM t"), total);
        bytes(&connection) - before
    };
    let whole = uploaded_after("SELECT 1", "5000073754");
    assert!(uploaded_after("INSERT INTO t VALUES (6)", "5000073760") < whole / 10);
    assert!(uploaded_after("DELETE FROM t WHERE x = 7919", "5000065841") < whole / 10);
    assert!(uploaded_after("DELETE FROM t WHERE x = 15838", "5000050003") < whole / 10);
}

#[test]
fn no_change_leaves_a_stale_column_or_dictionary() {
    const WORDS: &str = "SELECT word, sum(x) FROM t WHERE word < 'y' GROUP BY word ORDER BY word";
    let create = "CREATE TABLE t AS SELECT * FROM (VALUES ('m', 1), ('x', 2)) AS v (word, x)";
    let changes: [(&[&str], &str); 13] = [
        (&[create], "m 1 x 2"),
        (&["INSERT INTO t VALUES ('a', 3)"], "a 3 m 1 x 2"),
        (&["UPDATE t SET word = 'b', x = 4 WHERE x = 1"], "a 3 b 4 x 2"),
        (&["BEGIN", "UPDATE t SET word = 'c' WHERE x = 2"], "a 3 b 4 c 2"),
        (&["ROLLBACK"], "a 3 b 4 x 2"),
        (&["UPDATE t SET word = 'd' WHERE x = 4"], "a 3 d 4 x 2"),
        (&["DELETE FROM t WHERE word = 'a'"], "d 4 x 2"),
        (&["SELECT RECHUNK('public', 't')"], "d 4 x 2"),
        (&["ALTER TABLE t DROP word", "ALTER TABLE t ADD word TEXT DEFAULT 'e'"], "e 6"),
        (&["TRUNCATE t", "INSERT INTO t VALUES (5, 'f'), (6, 'z')"], "f 5"),
        (&["ALTER TABLE t RENAME TO old", create], "m 1 x 2"),
        (&["SELECT SWAP_TABLE_NAMES('public', 't', 'old')"], "f 5"),
        (&["DROP TABLE t", create], "m 1 x 2"),
    ];
    for device in [CPU, GPU] {
        let mut connection = database(device, &[]).connect();
        for (change, expected) in changes {
            run(&mut connection, change);
            assert_eq!(
                [(); 2].map(|()| value(&mut connection, WORDS)),
                [expected; 2],
                "{change:?}"
            );
        }
    }
}

#[test]
fn a_backup_and_the_dumped_definitions_equal_their_source() {
    let source = database(
        CPU,
        &[
            "CREATE SCHEMA \"odd \"\"name\"",
            "CREATE TABLE \"odd \"\"name\".t (id INT IDENTITY(5, -2) PRIMARY KEY, \"a b\" TEXT(9) DEFAULT 'x''''y', n NUMERIC(7,2) CHECK('CS \"dict\"'), KEY (n)) CLUSTER BY n",
            "INSERT INTO \"odd \"\"name\".t (n) SELECT i % 977 FROM generate_series(1, 20000) AS g(i)",
            "DELETE FROM \"odd \"\"name\".t WHERE n < 5",
            "ALTER TABLE \"odd \"\"name\".t ADD late DATE DEFAULT '2024-02-29'",
            "CREATE TABLE u (id INT UNSIGNED GENERATED ALWAYS AS IDENTITY (START 3 INCREMENT 2))",
            "CREATE VIEW z AS SELECT * FROM \"odd \"\"name\".t",
            "CREATE VIEW v AS SELECT count(*) AS rows, sum(id * n), max(\"a b\"), min(late) FROM z -- the end",
        ],
    );
    let (folder, dump) = (tempfile::tempdir().unwrap(), "SELECT DUMP_DATABASE_DDL()");
    source.back_up(folder.path()).unwrap();
    assert!(source.back_up(folder.path()).unwrap_err().to_string().contains("is not empty"));
    let copy = Database::open(folder.path(), settings(CPU)).unwrap();
    let next = "INSERT INTO \"odd \"\"name\".t (n) VALUES (1)";
    let contents = |database: &Database| {
        [dump, next, "SELECT * FROM v"].map(|sql| value(&mut database.connect(), sql))
    };
    let [ddl, _, rows] = contents(&source);
    assert_eq!(contents(&copy), [ddl.clone(), String::new(), rows.clone()]);
    assert!(ddl.contains("int unsigned generated always as identity"), "{ddl}");
    assert!(rows.starts_with("19897 ") && rows.ends_with(" x''y 2024-02-29"), "{rows}");

    let (mut empty, mut script) = (database(CPU, &[]).connect(), penstock::Script::default());
    script.push(&format!("{ddl}\n")).iter().for_each(|sql| run(&mut empty, &[sql]));
    assert_eq!(value(&mut empty, dump).replace("\n\n", "\n"), ddl);
}
