//! COPY TO: the bytes that it writes, round trips, and that an export is whole or absent.

use std::io::Read;

use penstock::{Connection, Database};
use penstock_tests::{CPU, GPU, connect, query, settings};

use super::folder::{Folder, comment_of, of_node, refusal};

pub const COLUMNS: &str = "id INT, flag BOOL, tiny TINYINT, small SMALLINT, big BIGINT, price NUMERIC(9,2),
    wide NUMERIC(38,10), single REAL, twice DOUBLE, name TEXT, day DATE, at TIMESTAMP, zoned TIMESTAMPTZ,
    clock TIME, span INTERVAL, bytes BYTEA, token UUID";

/// The table `t`, with every type at its extremes, and texts that a reader could take for others.
pub fn every_type(connection: &mut Connection) {
    connection.execute(&format!("CREATE TABLE t ({COLUMNS})")).unwrap();
    let rows = r"INSERT INTO t VALUES
        (-2147483648, false, 0, -32768, -9223372036854775808, -9999999.99,
         '-9999999999999999999999999999.9999999999', '-3.4028235e38', '-1.7976931348623157e308', '',
         '0001-01-01', '0001-01-01 00:00:00', '0001-01-01 00:00:00+00', '00:00:00',
         '-178000000 years -3 days -00:00:00.000001', '\x', '00000000-0000-0000-0000-000000000000'),
        (2147483647, true, 255, 32767, 9223372036854775807, 9999999.99,
         '9999999999999999999999999999.9999999999', '1e-45', '5e-324', '\N',
         '9999-12-31', '9999-12-31 23:59:59.999999', '9999-12-31 23:59:59.999999+00', '24:00:00',
         '1 mon -2 days 2000000:00:00.5', '\x00ff2c220a', 'ffffffff-ffff-ffff-ffff-ffffffffffff'),
        (0, NULL, 1, 0, 0, -0.05, 0, 'NaN', '-Infinity', ' é,;|''x'' ', '2024-02-29',
         '1969-12-31 23:59:59.5', '2024-02-29 12:00:00+05:30', '12:34:56.789', '0', 'abc', NULL)";
    connection.execute(rows).unwrap();
    let texts = [
        r#"a"b""#,
        "a\nb\r\nc\r",
        "\tx\t",
        r"back\slash\",
        "NULL",
        "a|",
        r"\.",
        "007",
        "\u{feff}x",
    ];
    for (id, text) in (1..).zip(texts) {
        let values = format!("{id}, '{text}', CAST('-0' AS REAL), CAST(0.1 AS DOUBLE) * {id}");
        connection
            .execute(&format!("INSERT INTO t (id, name, single, twice) VALUES ({values})"))
            .unwrap();
    }
    connection.execute("INSERT INTO t (id) VALUES (NULL)").unwrap();
}

/// Tells NULL from the text `NULL`.
pub fn contents(connection: &mut Connection, relation: &str) -> Vec<Vec<String>> {
    query(connection, &format!("SELECT *, name IS NULL FROM {relation} ORDER BY id"))
}

#[test]
fn every_type_survives_a_round_trip() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    every_type(&mut connection);
    let expected = contents(&mut connection, "t");
    for (name, options) in [
        ("plain.csv", ""),
        ("postgres.csv", "(FORMAT csv, HEADER)"),
        ("a.tsv", ""),
        ("a.csv.gz", "(DELIMITER '||', RECORD_DELIMITER '\\r\\n')"),
        ("a.csv.zst", "(DELIMITER ':', QUOTE '~', ESCAPE '\\', NULL '0')"),
        ("space.csv", "(DELIMITER ' ', NULL '')"),
        ("wide.csv", "(ENCODING 'utf-16', HEADER)"),
        ("a.txt", "(FORMAT text)"),
        ("a.json", ""),
        ("a.jsonl.gz", ""),
        ("a.parquet", ""),
        ("gzip.parquet", "(COMPRESSION gzip)"),
        ("zstd.parquet", "(COMPRESSION zstd)"),
        ("lz4.parquet", "(COMPRESSION lz4)"),
    ] {
        let file = format!("'{}' {options}", folder.path(name));
        assert_eq!(connection.execute(&format!("COPY t TO {file}")).unwrap(), 13);
        connection.execute(&format!("CREATE OR REPLACE TABLE back ({COLUMNS})")).unwrap();
        query(&mut connection, &format!("COPY back FROM {file}"));
        assert_eq!(contents(&mut connection, "back"), expected, "{name}");
    }
    let file = format!("'{}'", folder.path("a.parquet"));
    assert_eq!(contents(&mut connection, &file), expected);
    let mut described = |relation: &str| query(&mut connection, &format!("DESCRIBE {relation}"));
    assert_eq!(described(&file), described("t"));
}

#[test]
fn each_form_writes_its_own_bytes() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let rows = r#"(SELECT * FROM (VALUES (1.50, 'a "b"'), (NULL, ''), (NULL, NULL), (-2, 'c	d\')) v (n, "x,y"))"#;
    let path = folder.path("out");
    let wrapper = |rest: &str| format!("WRAPPER {rest} LOCATION = '{path}')");
    for (target, expected) in [
        (
            wrapper("csv_fdw OPTIONS ("),
            "1.50,\"a \"\"b\"\"\"\n\\N,\"\"\n\\N,\\N\n-2.00,\"c\td\\\"\n",
        ),
        (
            format!("'{path}' (FORMAT csv, HEADER)"),
            "n,\"x,y\"\n1.50,\"a \"\"b\"\"\"\n,\"\"\n\\N,\\N\n-2.00,\"c\td\\\"\n",
        ),
        (
            format!("'{path}' (FORCE_QUOTE *, ESCAPE '\\', NULL 'NA', RECORD_DELIMITER '\\r')"),
            "\"1.50\",\"a \\\"b\\\"\"\rNA,\"\"\rNA,NA\r\"-2.00\",\"c\td\\\\\"\r",
        ),
        (format!("'{path}' (FORMAT text)"), "1.50\ta \"b\"\n\\N\t\n\\N\t\\N\n-2.00\tc\\td\\\\\n"),
        (
            wrapper("json_fdw OPTIONS ("),
            r#"{"n":1.50,"x,y":"a \"b\""}
{"n":null,"x,y":""}
{"n":null,"x,y":null}
{"n":-2.00,"x,y":"c\td\\"}
"#,
        ),
    ] {
        query(&mut connection, &format!("COPY {rows} TO {target}"));
        assert_eq!(folder.read("out"), expected, "{target}");
    }
    query(&mut connection, &format!("COPY (SELECT 'é€') TO '{path}' (ENCODING 'windows-1252')"));
    assert_eq!(std::fs::read(&path).unwrap(), b"\xe9\x80\n");
}

#[test]
fn lists_nest_in_json_and_parquet() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let rows = "(SELECT ARRAY['a b', NULL] AS words, ARRAY[1.5, 2] AS numbers)";
    for name in ["a.parquet", "a.json"] {
        query(&mut connection, &format!("COPY {rows} TO '{}'", folder.path(name)));
    }
    assert_eq!(folder.read("a.json"), "{\"words\":[\"a b\",null],\"numbers\":[1.5,2.0]}\n");
    let back = query(&mut connection, &format!("SELECT * FROM '{}'", folder.path("a.parquet")));
    assert_eq!(back, [["{\"a b\",NULL}", "{1.5,2.0}"]]);
}

const MANY: &str = "SELECT i, 'row ' || i AS name FROM generate_series(1, 150000) g (i)";

#[test]
fn the_order_is_kept_across_pieces() {
    let expected: String = (1..=150_000).rev().map(|i| format!("{i},row {i}\n")).collect();
    for device in [CPU, GPU] {
        let (folder, mut connection) = (Folder::new(), connect(device));
        let path = folder.path("a.csv.gz");
        query(&mut connection, &format!("COPY ({MANY} ORDER BY i DESC) TO '{path}'"));
        assert_eq!(of_node(&mut connection, "WriteFiles", "rows"), "150000");
        let mut text = String::new();
        let file = std::fs::File::open(&path).unwrap();
        flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text).unwrap();
        assert!(text == expected);
        query(&mut connection, &format!("COPY (SELECT 1) TO '{path}'"));
        assert_eq!(comment_of(&mut connection, "WriteFiles"), path);
    }
}

#[test]
fn a_split_export_is_a_folder_that_replaces_only_its_like() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let path = folder.path("parts");
    let split = |rows: &str, options: &str| {
        format!(
            "COPY ({rows}) TO '{path}' ({options}, ENFORCE_SINGLE_FILE false, MAX_FILE_SIZE 300000)"
        )
    };
    for options in ["FORMAT csv, HEADER", "FORMAT parquet"] {
        query(&mut connection, &split(&format!("{MANY} ORDER BY i"), options));
        let size = |name: &String| std::fs::metadata(format!("{path}/{name}")).unwrap().len();
        let sizes: Vec<u64> = folder.names("parts").iter().map(size).collect();
        assert!(sizes.len() > 3 && sizes.iter().all(|size| *size < 310_000), "{sizes:?}");
        connection.execute("CREATE OR REPLACE TABLE back (i INT, name TEXT)").unwrap();
        query(&mut connection, &format!("COPY back FROM '{path}' ({options})"));
        let check = "SELECT count(DISTINCT i), count(*) FROM back WHERE name = 'row ' || i";
        assert_eq!(query(&mut connection, check), [["150000", "150000"]]);
    }
    query(&mut connection, &split("SELECT 1 AS n WHERE false", "HEADER"));
    assert_eq!(folder.names("parts"), ["part-00000000.csv"]);
    assert_eq!(folder.read("parts/part-00000000.csv"), "n\n");
    folder.write("parts/notes.txt", "mine");
    assert!(refusal(&mut connection, &split("SELECT 1", "HEADER")).contains("it holds notes.txt"));
    assert_eq!(folder.names(""), ["parts"]);
}

#[test]
fn a_failed_export_leaves_the_old_file_and_nothing_else() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    folder.write("old", "as it was");
    let (old, new) = (folder.path("old"), folder.path("new"));
    let late = "SELECT 1 / (150000 - i) FROM generate_series(1, 150000) g (i)";
    for (sql, cause) in [
        (format!("COPY ({late}) TO '{old}'"), "division by zero"),
        (format!("COPY ({late}) TO '{old}' (FORMAT parquet)"), "division by zero"),
        (format!("COPY ({late}) TO '{new}' (ENFORCE_SINGLE_FILE false)"), "division by zero"),
        (
            format!("COPY (SELECT 'Ж') TO '{old}' (ENCODING 'latin1')"),
            "'Ж' (U+0416) cannot be written",
        ),
        (format!("COPY (SELECT 'a,b') TO '{old}' (QUOTE '')"), "'a,b' holds the DELIMITER"),
        (format!("COPY (SELECT 1 AS a, 2 AS a) TO '{new}.parquet'"), "two columns are named \"a\""),
        (format!("COPY (SELECT 1) TO '{old}' (ENFORCE_SINGLE_FILE false)"), "it is a file"),
        (format!("COPY (SELECT 1) TO '{}'", folder.path("")), "it is a folder"),
        (format!("COPY (SELECT 1) TO '{new}/a.csv'"), "cannot write"),
    ] {
        let error = refusal(&mut connection, &sql);
        assert!(error.contains(cause), "{error}");
        assert_eq!(
            (folder.names(""), folder.read("old")),
            (vec!["old".to_owned()], "as it was".to_owned())
        );
    }
}

#[test]
fn a_cancelled_export_leaves_nothing() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let (canceller, path) = (connection.canceller(), folder.path("a.csv"));
    std::thread::scope(|scope| {
        let endless = format!("COPY (SELECT * FROM generate_series(1, 1000000000000)) TO '{path}'");
        let export = scope.spawn(move || refusal(&mut connection, &endless));
        while folder.names("").is_empty() && !export.is_finished() {
            std::thread::yield_now();
        }
        canceller.cancel();
        assert_eq!(export.join().unwrap(), "the statement was cancelled");
    });
    assert!(folder.names("").is_empty());
}

#[cfg(unix)]
#[test]
fn an_export_keeps_links_and_permissions_and_stays_out_of_the_database() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::new();
    let mut connection = Database::open(folder.path("db"), settings(CPU)).unwrap().connect();
    folder.write("private.csv", "");
    std::fs::set_permissions(folder.path("private.csv"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("private.csv", folder.path("link.csv")).unwrap();
    query(&mut connection, &format!("COPY (SELECT 1) TO '{}'", folder.path("link.csv")));
    assert_eq!(folder.read("private.csv"), "1\n");
    let mode = std::fs::metadata(folder.path("private.csv")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    symlink("db", folder.path("way")).unwrap();
    for name in ["db/catalog", "way/a.csv"] {
        let error =
            refusal(&mut connection, &format!("COPY (SELECT 1) TO '{}'", folder.path(name)));
        assert!(error.ends_with("it is inside the database's own folder"), "{error}");
    }
}
