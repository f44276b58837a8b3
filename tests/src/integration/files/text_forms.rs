//! CSV and JSON as people save them, through every reader, and the types that are inferred.

use std::io::Write;

use super::text_files::Desk;

const COLUMNS: &str = "id INT, name TEXT, price NUMERIC(10,2), day DATE, ok BOOL";
const CLEAN: &str = "id,name,price,day,ok\n1,Zoë,1234.50,2024-02-29,true\n2,\"a, b\",0.25,2024-01-02,false\n3,,-7.00,2023-12-31,true\n";
const ROWS: &str =
    "1|Zoë|1234.50|2024-02-29|true\n2|a, b|0.25|2024-01-02|false\n3|NULL|-7.00|2023-12-31|true";

fn changed(pairs: &[(&str, &str)]) -> String {
    pairs.iter().fold(CLEAN.to_owned(), |text, (old, new)| text.replace(old, new))
}

fn with_delimiter(delimiter: &str) -> String {
    changed(&[(",", delimiter)]).replace(&format!("a{delimiter} b"), "a, b")
}

fn with_dates([first, second, third]: [&str; 3]) -> String {
    changed(&[("2024-02-29", first), ("2024-01-02", second), ("2023-12-31", third)])
}

/// What each way to read a file gives.
fn every_reader(desk: &mut Desk, name: &str, wrapper: &str) -> Vec<Result<String, String>> {
    let mut results =
        vec![desk.attempt(&format!("SELECT id, name, price, day, ok FROM '@/{name}'"))];
    let source = format!("WRAPPER {wrapper} OPTIONS (LOCATION = '@/{name}')");
    for load in [format!("COPY t FROM '@/{name}'"), format!("COPY t FROM {source}")] {
        desk.run(&format!("CREATE OR REPLACE TABLE t ({COLUMNS})"));
        results.push(desk.attempt(&load).map(|_| desk.run("SELECT * FROM t")));
    }
    desk.run(&format!("CREATE OR REPLACE FOREIGN TABLE f ({COLUMNS}) {source}"));
    results.push(desk.attempt("SELECT * FROM f"));
    results
}

#[test]
fn a_csv_file_as_people_save_it_reads_as_the_clean_one() {
    let semicolons = with_delimiter(";");
    let with_commas = |price| {
        semicolons.replace("1234.50", price).replace("0.25", "0,25").replace("7.00", "7,00")
    };
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        changed(&[("\n", "\r\n")]),
        changed(&[("\n", "\r")]),
        changed(&[("\n", "\r\r\n")]),
        CLEAN.trim_end().to_owned(),
        changed(&[("false\n", "false\n\n  \n,,,,\n")]) + ",,,,\n\n",
        changed(&[("\n", ",\n")]),
        format!("Sales, by day\n\n{CLEAN}"),
        format!("Sales,,,,\nExported,2024-03-01,,,\n{CLEAN}"),
        format!("sep=;\n{semicolons}"),
        with_delimiter("\t"),
        with_delimiter("|"),
        with_delimiter(", "),
        with_delimiter(", ").replace(" \"", "\""),
        with_commas("1234,50"),
        with_commas("1.234,50"),
        with_commas("1\u{a0}234,50"),
        changed(&[("1234.50", "\"1,234.50\""), ("-7.00", "(7.00)")]),
        changed(&[("1234.50", " 1.2345e3 "), ("-7.00", "\u{2212}7")]),
        changed(&[("id,name,price", "ID,Name ,PRICE"), ("true", "TRUE"), ("false", "False")]),
        with_dates(["29/02/2024", "02/01/2024", "31/12/2023"]),
        with_dates(["2/29/2024", "1/2/2024", "12/31/2023"]),
        with_dates(["29.02.2024", "02.01.2024", "31.12.2023"]),
        with_dates(["2024/02/29", "2024/1/2", "2023.12.31"]),
        with_dates(["29 Feb 2024", "02-JAN-2024", "\"December 31, 2023\""]),
        "ok,note,day,price,name,id\ntrue,x,2024-02-29,1234.5,Zoë,1\nfalse,y,2024-01-02,.25,\"a, b\",2\ntrue,z,2023-12-31,-7,,3".to_owned(),
    ];
    let mut desk = Desk::new();
    for bytes in texts.into_iter().map(String::into_bytes).chain([utf16]) {
        desk.write("sales.CSV", &bytes);
        for result in every_reader(&mut desk, "sales.CSV", "csv_fdw") {
            assert_eq!(result.as_deref(), Ok(ROWS), "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

#[test]
fn a_json_file_reads_the_same_however_its_objects_are_laid_out() {
    let objects = [
        r#"{"id": 1, "name": "Zo\u00eb", "price": 1234.5, "day": "2024-02-29", "ok": true}"#,
        r#"{"ok": false, "day": "2024-01-02", "price": 0.25, "name": "a, b", "ID": 2, "tags": [{"a": "}\""}]}"#,
        r#"{"id": 3, "price": -7, "day": "31 Dec 2023", "ok": true}"#,
    ];
    let spread = objects.map(|object| object.replace(", \"", ",\r\n  \""));
    let mut desk = Desk::new();
    for text in [
        objects.join("\n"),
        format!("\u{feff}{}\r\n\r\n", objects.join("\r\n \r\n")),
        format!("[{}]", objects.join(",")),
        format!("[\n{},\n]\n", spread.join(",\n")),
        spread.join("\n"),
    ] {
        desk.write("sales.json", &text);
        for result in every_reader(&mut desk, "sales.json", "json_fdw") {
            assert_eq!(result.as_deref(), Ok(ROWS), "{text}");
        }
    }
    assert_eq!(
        desk.run("SELECT max(tags) FROM 'X'".replace('X', "@/sales.json").as_str()),
        r#"[{"a": "}\""}]"#
    );
    desk.write("cut.json", format!("[{},\n{}", objects[0], objects[1]));
    desk.refuses("SELECT * FROM '@/cut.json'", &["cut.json", "line 2", "ends before its array"]);
}

#[test]
fn an_ambiguous_file_is_refused_with_the_option_that_settles_it() {
    let mut desk = Desk::new();
    for (text, option, value) in [
        (with_dates(["01/02/2024", "02/01/2024", "03/04/2023"]), "DATETIME_FORMAT", "'DMY'"),
        (
            "id,name,price,day,ok\n1,a,\"1,234\",2024-01-01,true\n".to_owned(),
            "DECIMAL_SEPARATOR",
            "'.'",
        ),
    ] {
        desk.write("unclear.csv", text);
        for result in every_reader(&mut desk, "unclear.csv", "csv_fdw") {
            assert!(
                result
                    .as_ref()
                    .is_err_and(|error| error.contains(option) && error.contains("line 2")),
                "{result:?}"
            );
        }
        desk.refuses("COPY t FROM '@/unclear.csv' (CONTINUE_ON_ERROR)", &[option]);
        desk.run(&format!("COPY t FROM '@/unclear.csv' ({option} {value})"));
        let first = desk.run("SELECT price, day FROM t WHERE id = 1");
        assert!(["1234.50|2024-02-01", "1234.00|2024-01-01"].contains(&&*first), "{first}");
    }
    desk.write("latin.csv", b"name\nZo\xeb\n");
    desk.refuses("SELECT * FROM '@/latin.csv'", &["line 2", "ENCODING"]);
    assert_eq!(desk.run("SELECT * FROM read_csv('@/latin.csv', encoding = 'latin1')"), "Zoë");
    desk.write("years.csv", "name,2023,total\na,1,2\nb,3,4\n");
    desk.refuses("SELECT * FROM '@/years.csv'", &["line 1", "HEADER"]);
    assert_eq!(desk.run("SELECT sum(\"2023\") FROM read_csv('@/years.csv', header => true)"), "4");
    desk.write("totals.csv", "region,n\nnorth,1\nsouth,2\nTotal,3\n,\n");
    desk.refuses("SELECT sum(n) FROM '@/totals.csv'", &["line 4", "FOOTER"]);
    assert_eq!(desk.run("SELECT sum(n) FROM read_csv('@/totals.csv', footer = true)"), "3");
    assert_eq!(desk.run("SELECT sum(n) FROM read_csv('@/totals.csv', footer = false)"), "6");
    desk.write("units.csv", "id,weight\n,kg\n1,2\n3,4\n");
    desk.refuses("SELECT * FROM '@/units.csv'", &["line 2", "OFFSET = 3"]);
    desk.write("pairs.csv", "b,a\n1,2\n");
    desk.run("CREATE TABLE p (a INT, b INT)");
    desk.refuses("COPY p (a, b) FROM '@/pairs.csv'", &["MATCH_BY"]);
    desk.run("COPY p (a, b) FROM '@/pairs.csv' (MATCH_BY position)");
    desk.run("COPY p FROM '@/pairs.csv'");
    assert_eq!(desk.run("SELECT * FROM p"), "1|2\n2|1");
}

#[test]
fn inference_keeps_every_digit() {
    let mut desk = Desk::new();
    for (values, column_type, read) in [
        ("1 -9223372036854775808", "BIGINT", None),
        ("1 9223372036854775808", "NUMERIC(38,0)", None),
        ("1 007", "TEXT", None),
        ("1 +4930123456", "TEXT", None),
        ("1E5 12e10", "TEXT", None),
        ("1 1234567890123456789012345678901234567890", "TEXT", None),
        ("0.50 12345678901234567890.12", "NUMERIC(38,2)", None),
        ("1 2.5", "NUMERIC(18,1)", Some("1.0 2.5")),
        ("0.12345678901234567 0.10000000000000000", "NUMERIC(18,17)", None),
        ("0.30000000000000004 1e-300", "DOUBLE", None),
        ("1.5 NaN", "DOUBLE", None),
        ("Nan Inf", "TEXT", None),
        ("192.168.100.200 1", "TEXT", None),
        ("true 1", "TEXT", None),
        ("01/02/24 13/02/24", "TEXT", None),
        (
            "2024-01-02 2024-01-02T03:04:05.5",
            "TIMESTAMP",
            Some("2024-01-02 00:00:00 2024-01-02 03:04:05.500000"),
        ),
        ("2024-01-02T03:04:05+02:00", "TIMESTAMPTZ", Some("2024-01-02 01:04:05+00")),
        ("2024-01-02T03:04:05.123456789", "TEXT", None),
        ("03:04:05", "TIME", None),
    ] {
        desk.write("one.csv", format!("v\n{}\n", values.replace(' ', "\n")));
        assert_eq!(desk.run("DESCRIBE '@/one.csv'"), format!("v|{column_type}|YES"), "{values}");
        assert_eq!(
            desk.run("SELECT * FROM '@/one.csv'").replace('\n', " "),
            read.unwrap_or(values)
        );
    }
    desk.write("bare.csv", "1,a\n2,b\n");
    assert_eq!(desk.run("SELECT sum(column1), max(column2) FROM '@/bare.csv'"), "3|b");
    let typed =
        "read_csv('@/bare.csv', delim := ',', columns = {'n': 'NUMERIC(3,1)', 'It''s': 'TEXT'})";
    assert_eq!(desk.run(&format!("SELECT sum(read_csv.n), min(\"It's\") FROM {typed}")), "3.0|a");
    desk.write("lists.csv", "tags\na;b\nc;d\n");
    assert_eq!(desk.run("SELECT tags FROM '@/lists.csv'"), "a;b\nc;d");
    desk.write("names.csv", ",a,a\n0,1,2\n");
    assert_eq!(desk.run("SELECT column1, a, a_3 FROM '@/names.csv'"), "0|1|2");
    desk.write("codes.json", r#"{"zip": "01234", "n": "12"}"#);
    assert_eq!(desk.run("DESCRIBE SELECT * FROM '@/codes.json'"), "zip|TEXT|YES\nn|TEXT|YES");
}

#[test]
fn a_value_past_the_sample_changes_the_type_and_loses_nothing() {
    let mut desk = Desk::new();
    // Only the first hundred files are sampled.
    for number in 0..120 {
        desk.write(&format!("part{number:03}.csv"), "code,price,day\n12,1.5,2024-01-01\n");
    }
    desk.write("part999.csv", "code,price,day\n007,1.555,13/01/2024\n");
    let last = "007|1.555|2024-01-13";
    assert_eq!(desk.run("SELECT min(code), max(price), max(day) FROM '@/part*.csv'"), last);
    desk.run("CREATE TABLE t AS SELECT * FROM '@/part*.csv'");
    assert_eq!(
        desk.run("SELECT min(code), max(price), max(day), count(*) FROM t"),
        format!("{last}|121")
    );
    desk.refuses("SELECT * FROM '@/part*.csv'", &["part999.csv", "'007'", "SAMPLE_SIZE"]);
    assert!(desk.run("SELECT * FROM read_csv('@/part*.csv', sample_size = -1)").ends_with(last));
}

#[test]
fn compressed_files_read_whole_or_not_at_all() {
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let (mut desk, (start, rest)) = (Desk::new(), CLEAN.split_at(30));
    let zstd = zstd::encode_all(CLEAN.as_bytes(), 1).unwrap();
    for (name, bytes) in [("a.csv.gz", [gzip(start), gzip(rest)].concat()), ("a.csv.zst", zstd)] {
        desk.write(name, &bytes);
        assert!(
            every_reader(&mut desk, name, "csv_fdw").iter().all(|rows| rows.as_deref() == Ok(ROWS))
        );
        desk.write(name, &bytes[..bytes.len() - 5]);
        assert!(
            every_reader(&mut desk, name, "csv_fdw")
                .iter()
                .all(|rows| rows.as_ref().is_err_and(|error| error.contains(name)))
        );
    }
}

#[test]
fn no_row_that_could_be_data_is_lost_or_split_by_a_guess() {
    let mut desk = Desk::new();
    for (columns, name, text, outcome) in [
        ("status TEXT", "a.csv", "open\nStatus\nz\n", Ok("open\nStatus\nz")),
        ("a TEXT, b TEXT", "a.csv", "x,\na,b\nz,w\n", Err("HEADER")),
        ("a TEXT, b TEXT", "a.csv", "Title,\n,\na,b\nz,w\n", Ok("z|w")),
        ("n INT, b TEXT, c TEXT", "a.csv", "1,,\nn,b,c\n2,x,y\n", Err("line 2")),
        ("a TEXT, b NUMERIC(3,1)", "a.csv", "x;1,5\nw;2,5\n", Err("DELIMITER")),
        ("a TEXT, b TEXT", "a.csv", "Doe, Jo\tParis\n", Err("DELIMITER")),
        ("a TEXT, b TEXT", "a.tsv", "Doe, Jo\tParis\n", Ok("Doe, Jo|Paris")),
        ("a TEXT, b TEXT", "a.csv", "x,\"y;z\"\n", Ok("x|y;z")),
    ] {
        desk.write(name, text);
        desk.run(&format!("CREATE OR REPLACE TABLE t ({columns})"));
        let copy = format!("COPY t FROM '@/{name}'");
        match outcome {
            Ok(rows) => assert_eq!(desk.run(&copy) + &desk.run("SELECT * FROM t"), rows),
            Err(cause) => desk.refuses(&copy, &[cause]),
        }
    }
    desk.write("a.csv", "x;1,5\n");
    desk.refuses("COPY t FROM '@/a.csv' (CONTINUE_ON_ERROR)", &["DELIMITER"]);
    desk.write("a.csv", "Title\n\na,b\nx,y\n");
    desk.refuses("COPY t FROM '@/a.csv' (DELETE_SOURCE_ON_SUCCESS)", &["above its header"]);
    for (text, option) in
        [("name,2023,2024\nx,1,2\n", "HEADER"), ("Report,May\n\nid,name\n1,a\n2,b\n", "SKIP = 2")]
    {
        desk.write("a.csv", text);
        desk.refuses("SELECT * FROM '@/a.csv'", &[option]);
    }
    desk.write("a.csv", "01022024\n");
    let day = "SELECT * FROM read_csv('@/a.csv', columns = 'd DATE', datetime_format = 'DDMMYYYY')";
    assert_eq!(desk.run(day), "2024-02-01");

    desk.run("CREATE TABLE sums AS SELECT * FROM (VALUES ('a;b', 1), ('Total', 1)) v (k, n)");
    for (name, options) in [
        ("o.csv", ""),
        ("o.tsv", ""),
        ("o", "(FORMAT text)"),
        ("parts", "(FORMAT parquet, ENFORCE_SINGLE_FILE false)"),
    ] {
        desk.run(&format!("COPY sums TO '@/{name}' {options}"));
        desk.run("CREATE OR REPLACE TABLE t LIKE sums");
        desk.run(&format!("COPY t FROM '@/{name}' {}", if name == "o" { options } else { "" }));
        assert_eq!(desk.run("SELECT * FROM t"), "a;b|1\nTotal|1");
    }
    let view =
        "CREATE VIEW v AS SELECT * FROM read_csv('@/o.csv', aws_id = 'id', aws_secret = 'hush')";
    desk.refuses(view, &["foreign table"]);
}
