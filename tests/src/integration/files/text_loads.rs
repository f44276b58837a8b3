//! COPY FROM and foreign tables: options, bad rows, and files of many blocks.

use penstock::Database;
use penstock_tests::{CPU, GPU, connect, settings};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRng, TestRunner};

use super::text_files::Desk;

#[test]
fn each_option_has_its_meaning() {
    let mut desk = Desk::new();
    for (text, options, rows) in [
        ("1^^|x\n2^^|y^z\n", "(DELIMITER '^^|')", "1|x\n2|y^z"),
        ("1\tx,y\n", "DELIMITER '\\t'", "1|x,y"),
        ("1\u{1}x\n", "DELIMITER E'\\001'", "1|x"),
        ("1,x\ny\r\n2,z\r\n", "RECORD DELIMITER '\\r\\n'", "1|x\ny\n2|z"),
        ("1,$x,$$y$\n2,\"\n", "(QUOTE '$')", "1|x,$y\n2|\""),
        ("1,\"x\n", "(QUOTE '')", "1|\"x"),
        ("1,\"x\\\"\\\\y\\z\"\n", "(FORMAT csv, ESCAPE '\\')", "1|x\"\\y\\z"),
        (
            "1,5\" nail\n2,\"\"\n3,\\N\n4,\"\\N\"\n5, x \n",
            "",
            "1|5\" nail\n2|\n3|NULL\n4|\\N\n5| x ",
        ),
        ("-,-\n2,\n", "CSV NULL AS '-'", "NULL|NULL\n2|"),
        (",\n1,x\n", "(SKIP_EMPTY_ROWS false)", "NULL|NULL\n1|x"),
        ("1\t\"a\\tb\\\\\\101\n\\N\t\n", "(FORMAT text)", "1|\"a\tb\\A\nNULL|"),
        ("\"number\nof it\",label\n1,x\n", "WITH OFFSET 2", "1|x"),
        ("number,label\n1,x\n", "CSV HEADER", "1|x"),
        ("1,x\n2,y\n3,z\nbad\n", "WITH OFFSET 2 LIMIT 2", "2|y\n3|z"),
        ("1\n2,y\n", "(NULL_PADDING)", "1|NULL\n2|y"),
        ("1, x\n", "(TRIM false)", "1| x"),
        ("1,x\n2,y\n", "(FORMAT csv) WHERE t.a > 1", "2|y"),
    ] {
        desk.write("in", text);
        desk.run("CREATE OR REPLACE TABLE t (a INT, b TEXT)");
        desk.run(&format!("COPY t FROM '@/in' {options}"));
        assert_eq!(desk.run("SELECT * FROM t"), rows, "{options}");
    }
    for (format, text) in [
        ("ISO8601", "2024-03-04 05:06:07.800"),
        ("ISO8601C", "2024-03-04 05:06:07:800"),
        ("DMY", "04/03/2024 05:06:07.8"),
        ("MDY", "3/4/24 5:06:07.8 AM"),
        ("YMD", "2024/03/04 05:06:07.800"),
        ("YYYYMMDD", "20240304050607800"),
        ("YYYY-M-D", "2024-3-4 05:06:07.8"),
        ("DD-mon-YYYY", "04-mar-24 05:06:07.8"),
        ("YYYY-mon-DD", "2024-Mar-04 05:06:07.8"),
    ] {
        desk.write("at", text);
        let call =
            format!("read_csv('@/at', columns = 'at DATETIME', datetime_format = '{format}')");
        assert_eq!(
            desk.run(&format!("SELECT * FROM {call}")),
            "2024-03-04 05:06:07.800000",
            "{format}"
        );
    }
    desk.write("two", "01/02/2024,01/02/2024\n");
    desk.run("CREATE TABLE d (n INT IDENTITY(7, 1), a DATE, b DATE, c TEXT DEFAULT 'x')");
    desk.run("COPY d (b, a) FROM '@/two' PARSERS 'a=DMY, b=MDY'");
    assert_eq!(desk.run("SELECT * FROM d"), "7|2024-02-01|2024-01-02|x");
    for (options, cause) in [
        ("(DELIMETER ',')", "no option DELIMETER"),
        ("(DELIMITER '')", "DELIMITER cannot be"),
        ("(OFFSET 0)", "from 1"),
        ("(ERROR_COUNT 1)", "needs CONTINUE_ON_ERROR"),
        ("(FORMAT parquet, QUOTE '$')", "not an option for reading PARQUET"),
        ("(FORMAT orc)", "not supported"),
        ("(CONTINUE_ON_ERROR, REJECTED_DATA '@/./in')", "among the files to read"),
    ] {
        desk.refuses(&format!("COPY t FROM '@/in' {options}"), &[cause]);
    }
    assert_eq!(desk.read("in"), "1,x\n2,y\n");
}

#[test]
fn a_bad_row_is_named_and_nothing_is_loaded() {
    let mut desk = Desk::new();
    desk.run("CREATE TABLE t (n SMALLINT NOT NULL, label TEXT(3), day DATE, id UUID)");
    for (line, words) in [
        ("x,a,,", &["column \"n\"", "'x' is not a valid SMALLINT"][..]),
        ("1.5,a,,", &["column \"n\"", "'1.5'"]),
        ("40000,a,,", &["column \"n\"", "'40000' is out of range"]),
        (",a,,", &["column \"n\"", "NOT NULL"]),
        ("1,four,,", &["column \"label\"", "'four' is too long for TEXT(3)"]),
        ("1,a,2023-02-29,", &["column \"day\"", "'2023-02-29'"]),
        ("1,a,,12", &["column \"id\"", "'12'"]),
        ("1,a", &["'1,a' has 2 fields, not 4"]),
        ("1,a,,,b", &["5 fields, not 4"]),
        ("1,\"a\"b,,", &["after its closing quote"]),
        ("1,\"a,,", &["never closed"]),
    ] {
        desk.write("bad.csv", format!("1,\"é\nü\",,\n\n{line}\n2,b,,\n"));
        desk.refuses("COPY t FROM '@/bad.csv'", &[&["@/bad.csv", "line 4"], words].concat());
        assert_eq!(desk.run("SELECT count(*) FROM t"), "0");
        let skipping = "read_csv('@/bad.csv', columns = 'n SMALLINT NOT NULL, label TEXT(3), day DATE, id UUID', continue_on_error = true)";
        assert_eq!(desk.run(&format!("SELECT count(*) FROM {skipping}")), "2", "{line}");
    }
    desk.run("CREATE TABLE u (n INT UNSIGNED)");
    desk.write("bad.csv", "4294967295\n-1\n");
    desk.refuses("COPY u FROM '@/bad.csv'", &["line 2", "'-1' is out of range for INT UNSIGNED"]);
    // A first row that does not name the columns is not taken for a header.
    desk.write("bad.csv", "x,a,,\n2,b,,\n");
    desk.refuses("COPY t FROM '@/bad.csv'", &["line 1", "HEADER"]);
    desk.write("bad.json", "{\"n\": 1}\n{\"n\": \n{\"n\": \"x\"}\n{\"other\": 1}\n{\"n\": 2}\n");
    desk.refuses("COPY t FROM '@/bad.json'", &["bad.json", "line 2", "not a JSON object"]);
    desk.run("COPY t FROM '@/bad.json' (CONTINUE_ON_ERROR)");
    assert_eq!(desk.run("SELECT n FROM t"), "1\n2");
}

#[test]
fn skipped_rows_are_counted_and_kept() {
    let mut desk = Desk::new();
    desk.run("CREATE TABLE t (a INT, b TEXT)");
    desk.write("in1.csv", "1,x\r\nno,\"y\"\r\n3,z\r\n");
    desk.write("in2.csv.gz", "not gzip at all");
    desk.write("in3.csv", "4\n5,w\n");
    let copy = |count| {
        format!(
            "COPY t FROM WRAPPER csv_fdw OPTIONS (LOCATION = '@/in*', CONTINUE_ON_ERROR = 'true', \
             ERROR_COUNT = {count}, ERROR_LOG = '@/log', REJECTED_DATA = '@/rejected')"
        )
    };
    desk.refuses(&copy(1), &["ERROR_COUNT", "in3.csv", "line 1"]);
    assert_eq!(desk.run("SELECT count(*) FROM t"), "0");
    desk.run(&copy(2));
    assert!(desk.notices[0].starts_with("skipped 2 bad rows and 1 file"), "{:?}", desk.notices);
    assert_eq!(desk.run("SELECT a FROM t"), "1\n3\n5");
    assert_eq!(desk.read("rejected"), "no,\"y\"\n4\n");
    let log = desk.read("log");
    let starts = ["@/in1.csv: line 2, column \"a\": 'no'", "@/in2.csv.gz", "@/in3.csv: line 1"];
    assert_eq!(
        log.lines().zip(starts).filter(|(line, start)| line.contains(start)).count(),
        3,
        "{log}"
    );
}

#[test]
fn bad_rows_never_overwrite_the_database() {
    let mut desk = Desk::new();
    let database = Database::open(desk.folder.path().join("db"), settings(CPU)).unwrap();
    desk.connection = database.connect();
    desk.write("in.csv", "x\n");
    desk.run("CREATE TABLE t (a INT)");
    for option in ["ERROR_LOG", "REJECTED_DATA"] {
        let copy =
            format!("COPY t FROM '@/in.csv' (CONTINUE_ON_ERROR, {option} '@/db/penstock.catalog')");
        desk.refuses(&copy, &["database's own folder"]);
    }
}

#[test]
fn sources_are_deleted_only_once_their_rows_are_committed() {
    let mut desk = Desk::new();
    let copy = "COPY t FROM '@/in.csv' (DELETE_SOURCE_ON_SUCCESS)";
    desk.run("CREATE TABLE t (a INT PRIMARY KEY)");
    desk.write("in.csv", "1\n1\n");
    desk.refuses(copy, &["duplicate key"]);
    desk.write("in.csv", "1\n2\n");
    desk.run("BEGIN");
    desk.refuses(copy, &["inside a transaction"]);
    desk.run("ROLLBACK");
    assert_eq!(desk.read("in.csv"), "1\n2\n");
    desk.run(copy);
    assert_eq!(desk.run("SELECT sum(a) FROM t"), "3");
    desk.refuses(copy, &["no file matches"]);
}

#[test]
fn a_foreign_table_follows_its_files_and_reaches_the_gpu() {
    let mut desk = Desk { connection: connect(GPU), ..Desk::new() };
    desk.run("CREATE EXTERNAL TABLE f (k INT NOT NULL, v NUMERIC(5,1)) USING FORMAT CSV WITH PATH '@/*.psv' FIELD DELIMITER '|'");
    desk.refuses("SELECT * FROM f", &["no file matches"]);
    desk.write("a.psv", "1|1.5\n2|2\n");
    desk.write("b.psv", "1|4\n");
    let sums = "SELECT k, sum(v) FROM f GROUP BY k ORDER BY k";
    assert_eq!(desk.run(sums), "1|5.5\n2|2.0");
    let nodes = desk.run("SELECT node_type, rows FROM SHOW_NODE_INFO(LAST_STATEMENT_ID())");
    assert!(
        nodes.ends_with("Reduce|2\nCpuToGpu|3\nParseCsv|3\nReadFiles|3\nLocateFiles|2"),
        "{nodes}"
    );
    let progress = desk.connection.watcher();
    desk.run("CREATE TABLE copied AS SELECT * FROM f");
    assert_eq!(
        (progress.file_progress().read_bytes, progress.file_progress().total_bytes),
        (14, 14)
    );

    assert_eq!(desk.run("DESCRIBE f"), "k|INT|NO\nv|NUMERIC(5,1)|YES");
    assert_eq!(desk.run("SELECT table_name, format FROM sqream_catalog.external_tables"), "f|0");
    desk.refuses("INSERT INTO f VALUES (1, 1)", &["foreign table"]);
    desk.refuses("ALTER TABLE f RENAME TO g", &["foreign table"]);
    desk.refuses("SELECT * FROM sqream_catalog.nothing", &["table", "nothing"]);
    desk.refuses("CREATE TABLE f (a INT)", &["already exists"]);
    let ddl = desk.run("SELECT GET_DDL('f')");
    desk.run("DROP TABLE f");
    desk.refuses(sums, &["does not exist"]);
    desk.run(&ddl);
    assert_eq!(desk.run(sums), "1|5.5\n2|2.0");

    desk.run("CREATE FOREIGN TABLE s (a INT) WRAPPER csv_fdw OPTIONS (LOCATION = '@/a.psv', AWS_ID = 'id', AWS_SECRET = 'hush')");
    for utility in ["GET_DDL('s')", "DUMP_DATABASE_DDL()"] {
        let ddl = desk.run(&format!("SELECT {utility}"));
        assert!(ddl.contains("aws_secret") && !ddl.contains("hush"), "{ddl}");
    }
}

#[test]
fn text_from_files_is_on_the_gpu_until_one_is_longer_than_expected() {
    let mut desk = Desk { connection: connect(GPU), ..Desk::new() };
    desk.run(
        "CREATE FOREIGN TABLE f (name TEXT, n INT) WRAPPER csv_fdw OPTIONS (LOCATION = '@/*.csv')",
    );
    desk.write("a.csv", "north,1\nsouth,2\n".repeat(50_000));
    desk.run("COPY f TO '@/a.parquet'");
    let stepped_back = |desk: &mut Desk| {
        let nodes = "information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID()";
        desk.run(&format!("SELECT count(*) > 0 FROM {nodes} AND (fallback IS NOT NULL OR comment LIKE '%on the CPU%')"))
    };
    let sums = |from: &str| {
        format!(
            "SELECT length(name), sum(n) FROM {from} WHERE name LIKE '%th' GROUP BY name ORDER BY 2"
        )
    };
    for from in ["f", "'@/a.parquet'"] {
        assert_eq!(desk.run(&sums(from)), "5|50000\n5|100000");
        assert_eq!(stepped_back(&mut desk), "false");
    }
    desk.write("b.csv", format!("{},3\n", "north".repeat(20)));
    assert_eq!(desk.run(&sums("f")), "100|3\n5|50000\n5|100000");
    assert_eq!(stepped_back(&mut desk), "true");
    let streamed = desk.run("SELECT n + length(name) FROM f WHERE name LIKE 'n%'");
    assert_eq!(streamed, "6\n".repeat(50_000) + "103");
}

/// Rows, quotes and line ends fall across the edges of blocks, and one row is longer than a block.
#[test]
fn any_text_is_read_back_in_order_with_the_right_line_numbers() {
    let seeded = TestRng::deterministic_rng(Config::default().rng_algorithm);
    let config =
        Config { cases: 4, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let strategy = (
        prop::collection::vec("[a\"é,;\r\n \\\\{}]{0,90}", 300),
        prop::sample::select(vec!["\n", "\r\n", "\r"]),
    );
    let check = |(mut texts, line_end): (Vec<String>, &str)| {
        texts = texts.iter().cycle().take(30_000).cloned().collect();
        texts[20_000] = "long,\n".repeat(200_000);
        let rows = || texts.iter().enumerate();
        let csv: String = rows()
            .map(|(n, text)| format!("{n},\"{}\"{line_end}", text.replace('"', "\"\"")))
            .collect();
        let json: Vec<String> =
            rows().map(|(n, text)| format!("{{\"n\":{n},{line_end}\"t\":{text:?}}}")).collect();
        let expected = rows().map(|(n, text)| format!("{n}|{text}")).collect::<Vec<_>>().join("\n");
        let mut desk = Desk::new();
        for (name, good, bad) in
            [("a.csv", csv, "x,y"), ("a.json", json.join(line_end) + line_end, "{\"n\":\"x\"}")]
        {
            desk.run("CREATE OR REPLACE TABLE t (n INT, t TEXT)");
            desk.write(name, &good);
            desk.run(&format!("COPY t FROM '@/{name}'"));
            prop_assert!(desk.run("SELECT * FROM t") == expected, "{name}");
            let line = 1 + good.replace("\r\n", "\n").matches(['\r', '\n']).count();
            desk.write(name, good + bad);
            desk.refuses(&format!("COPY t FROM '@/{name}'"), &[&format!("line {line},")]);
        }
        Ok(())
    };
    TestRunner::new_with_rng(config, seeded)
        .run(&strategy, check)
        .map_err(|error| error.to_string().lines().next().map(str::to_owned))
        .unwrap();
}

#[test]
fn no_bytes_make_a_reader_panic() {
    let seeded = TestRng::deterministic_rng(Config::default().rng_algorithm);
    let config = Config { cases: 400, failure_persistence: None, ..Config::default() };
    let pieces = [
        "a", "1", "0", "-", ".", ",", ";", "\t", "\"", "\n", "\r", " ", "\\", "é", "/", ":", "e9",
        "{", "}", "[", "\"a\":", "2024", "sep=",
    ];
    let piece = prop::sample::select(
        pieces.iter().map(|own| own.as_bytes()).chain([&b"\xff"[..], b"\0"]).collect::<Vec<_>>(),
    );
    let desk = std::cell::RefCell::new(Desk::new());
    let check = |pieces: Vec<&[u8]>| {
        let desk = &mut *desk.borrow_mut();
        desk.write("any", pieces.concat());
        for call in [
            "read_csv('@/any')",
            "read_csv('@/any', header = true, skip = 1, escape = '\\', delimiter = ', ')",
            "read_csv('@/any', columns = 'a DATE, b DOUBLE', header = true, continue_on_error = true)",
            "read_csv('@/any', columns = 'a NUMERIC(9,2)', datetime_format = 'DMY')",
            "read_json('@/any')",
        ] {
            let error = desk.attempt(&format!("SELECT * FROM {call}")).err().unwrap_or_default();
            prop_assert!(
                error.is_empty() || error.starts_with("cannot read @/any"),
                "{call}: {error}"
            );
        }
        Ok(())
    };
    TestRunner::new_with_rng(config, seeded)
        .run(&prop::collection::vec(piece, 0..25), check)
        .unwrap();
}
