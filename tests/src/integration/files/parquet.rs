//! Parquet files, queried and loaded.

use std::path::Path;
use std::sync::Arc;

use penstock::arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Decimal128Array, DictionaryArray, DurationNanosecondArray,
    Float64Array, Int8Array, Int32Array, Int64Array, LargeStringArray, ListArray, NullArray,
    RecordBatch, StringArray, StructArray, TimestampNanosecondArray, UInt32Array, UInt64Array,
};
use penstock::arrow::datatypes::{Int8Type, Int32Type};
use penstock::parquet::arrow::ArrowWriter;
use penstock::parquet::data_type::{FixedLenByteArrayType, Int96, Int96Type};
use penstock::parquet::file::properties::WriterProperties;
use penstock::parquet::file::writer::SerializedFileWriter;
use penstock::parquet::schema::parser::parse_message_type;
use penstock_tests::{CPU, GPU, connect, query, texts};

use super::folder::{Folder, comment_of, refusal};

fn write(path: &Path, columns: Vec<(&str, ArrayRef)>) {
    let columns = columns.into_iter().map(|(name, values)| (name, values, true));
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
    let mut writer = ArrowWriter::try_new(
        std::fs::File::create(path).unwrap(),
        batch.schema(),
        Some(properties),
    )
    .unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

fn ints(values: &[i32]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

#[test]
fn the_types_that_files_bring_widen_and_round() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("odd [1].parquet");
    write(
        &path,
        vec![
            ("tiny", Arc::new(Int8Array::from(vec![Some(-128), None]))),
            ("huge", Arc::new(UInt64Array::from(vec![u64::MAX, 1]))),
            ("at", Arc::new(TimestampNanosecondArray::from(vec![1_500, -1_499]))),
            ("took", Arc::new(DurationNanosecondArray::from(vec![1_600, 0]))),
            ("kind", Arc::new(DictionaryArray::<Int8Type>::from_iter(["b", "a"]))),
            ("long", Arc::new(LargeStringArray::from(vec![Some("é"), None]))),
            (
                "list",
                Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([
                    Some([Some(1), Some(2)]),
                    None,
                ])),
            ),
        ],
    );
    for device in [CPU, GPU] {
        let (mut connection, file) = (connect(device), path.display());
        assert_eq!(
            query(
                &mut connection,
                &format!("SELECT list, tiny, took FROM '{file}' WHERE huge > 1")
            ),
            [["{1,2}", "-128", "00:00:00.000002"]]
        );
        let error =
            connection.execute(&format!("CREATE TABLE t AS SELECT * FROM '{file}'")).unwrap_err();
        assert!(error.to_string().starts_with("storing column \"list\""), "{error}");
        connection
            .execute(&format!("CREATE TABLE t AS SELECT long, kind, at, huge, tiny FROM '{file}'"))
            .unwrap();
        assert_eq!(
            query(&mut connection, "SELECT * FROM t ORDER BY kind"),
            [
                ["NULL", "a", "1969-12-31 23:59:59.999999", "1", "NULL"],
                ["é", "b", "1970-01-01 00:00:00.000002", "18446744073709551615", "-128"],
            ]
        );
    }
}

#[test]
fn a_glob_matches_columns_by_name_and_loads_in_order() {
    let folder = tempfile::tempdir().unwrap();
    write(
        &folder.path().join("a.parquet"),
        vec![("n", ints(&[1, 2, 3])), ("m", ints(&[10, 20, 30]))],
    );
    write(&folder.path().join("b.parquet"), vec![("m", ints(&[40, 50])), ("n", ints(&[4, 5]))]);
    for device in [CPU, GPU] {
        let (mut connection, folder) = (connect(device), folder.path().display());
        connection
            .execute(&format!("CREATE TABLE t AS SELECT * FROM '{folder}/*.parquet'"))
            .unwrap();
        assert_eq!(
            query(&mut connection, "SELECT n FROM t WHERE m = n * 10").concat(),
            ["1", "2", "3", "4", "5"]
        );
        let joined = format!(
            "SELECT count(*), sum(a.m) FROM '{folder}/a.parquet' a JOIN '{folder}/b.parquet' b ON a.n + 2 = b.n"
        );
        assert_eq!(query(&mut connection, &joined), [["2", "50"]]);
    }
}

#[test]
fn a_bad_file_is_named_and_nothing_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    write(&path("mixed-1.parquet"), vec![("n", ints(&[1]))]);
    write(&path("mixed-2.parquet"), vec![("n", Arc::new(StringArray::from(vec!["1"])))]);
    write(&path("far.parquet"), vec![("day", Arc::new(Date32Array::from(vec![0, 0, i32::MAX])))]);
    let whole = std::fs::read(path("far.parquet")).unwrap();
    std::fs::write(path("cut.parquet"), &whole[..whole.len() / 2]).unwrap();
    std::fs::write(path("empty.parquet"), "").unwrap();
    for device in [CPU, GPU] {
        let mut connection = connect(device);
        for (name, cause) in [
            ("absent.parquet", "no file matches"),
            ("cut.parquet", "cut.parquet: it is not a whole Parquet file"),
            ("empty.parquet", "empty.parquet: it is not a whole Parquet file"),
            (
                "mixed-*.parquet",
                "mixed-2.parquet: its column \"n\" is TEXT, and in the first file it is INT",
            ),
            ("far.parquet", "far.parquet: row 3, column \"day\": '2147483647' is not a valid DATE"),
        ] {
            let error = connection
                .execute(&format!("CREATE TABLE t AS SELECT * FROM '{}'", path(name).display()))
                .unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert!(connection.execute("SELECT * FROM t").is_err());
        }
    }
}

#[test]
fn lists_and_structs_are_taken_apart() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("nested.parquet");
    let lists = [Some(vec![Some(-1), None, Some(3)]), None, Some(Vec::new())];
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int8Type, _, _>(lists));
    let point = StructArray::try_from(vec![("x", ints(&[7, 8, 9])), ("path", lists.clone())]);
    write(&path, vec![("steps", lists), ("point", Arc::new(point.unwrap()))]);
    let file = format!("'{}' AS f", path.display());
    for device in [CPU, GPU] {
        let mut connection = connect(device);
        let parts = "point.x, steps[1], f.point.path[3], cardinality(steps), 3 = ANY (steps)";
        assert_eq!(
            query(&mut connection, &format!("SELECT {parts} FROM {file} ORDER BY (point).x")),
            [
                ["7", "-1", "3", "3", "true"],
                ["8", "NULL", "NULL", "NULL", "NULL"],
                ["9", "NULL", "NULL", "0", "false"]
            ]
        );
        let items = format!("SELECT count(*), sum(step * point.x) FROM {file}, unnest(steps) step");
        assert_eq!(query(&mut connection, &items), [["3", "14"]]);
    }
}

fn words(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

#[test]
fn declared_columns_are_found_by_name_and_converted() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let prices = Decimal128Array::from(vec![1_250, -1_500]).with_precision_and_scale(30, 3);
    let prices: ArrayRef = Arc::new(prices.unwrap());
    write(
        folder.path("a.parquet").as_ref(),
        vec![
            ("Unit Price", prices.clone()),
            ("unused", ints(&[0, 0])),
            ("DAY", words(&[Some("2024-02-29"), None])),
            ("name", Arc::new(BinaryArray::from(vec!["é".as_bytes(), b""]))),
            ("whole", prices),
        ],
    );
    let columns = "day DATE, name TEXT(1), unit_price NUMERIC(5,1), whole INT";
    connection.execute(&format!("CREATE TABLE t ({columns})")).unwrap();
    let source = format!("WRAPPER parquet_fdw OPTIONS (LOCATION = '{}')", folder.path("a.parquet"));
    assert_eq!(connection.execute(&format!("COPY t FROM {source}")).unwrap(), 2);
    let rows = [["2024-02-29", "é", "1.3", "1"], ["NULL", "", "-1.5", "-2"]];
    assert_eq!(query(&mut connection, "SELECT * FROM t"), rows);
    connection.execute(&format!("CREATE FOREIGN TABLE f ({columns}) {source}")).unwrap();
    assert_eq!(query(&mut connection, "SELECT * FROM f"), rows);

    connection.execute("CREATE TABLE dates (unused DATE)").unwrap();
    let error = refusal(&mut connection, &format!("COPY dates FROM {source}"));
    assert!(
        error.ends_with("its column \"unused\" is INT, which cannot be read as DATE"),
        "{error}"
    );
}

#[test]
fn bad_rows_are_named_or_skipped() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let names = [Some("a"), Some("b"), Some("c"), None, Some("long"), Some("é€")];
    write(
        folder.path("in/a.parquet").as_ref(),
        vec![("n", ints(&[1, 2, 70_000, 4, 5, 6])), ("name", words(&names))],
    );
    connection.execute("CREATE TABLE t (n SMALLINT, name TEXT(2) NOT NULL)").unwrap();
    let copy =
        |options: &str| format!("COPY t FROM '{}' (FORMAT parquet{options})", folder.path("in"));
    let causes = [
        "a.parquet: row 3, column \"n\": '70000' is not a valid SMALLINT",
        "a.parquet: row 4, column \"name\": it is NULL, and the column is NOT NULL",
        "a.parquet: row 5, column \"name\": 'long' is too long for TEXT(2)",
    ];
    for (offset, cause) in (3..).zip(causes) {
        let error = refusal(&mut connection, &copy(&format!(", OFFSET {offset}, LIMIT 1")));
        assert!(error.ends_with(cause), "{error}");
    }
    assert_eq!(query(&mut connection, "SELECT count(*) FROM t"), [["0"]]);

    std::fs::write(folder.path("in/b.parquet"), "not Parquet at all").unwrap();
    let log = folder.path("log");
    let rows = connection.query(&copy(&format!(", CONTINUE_ON_ERROR, ERROR_LOG '{log}'"))).unwrap();
    assert!(rows.notices()[0].starts_with("skipped 3 bad rows and 1 file"), "{:?}", rows.notices());
    assert_eq!(query(&mut connection, "SELECT n FROM t").concat(), ["1", "2", "6"]);
    let log = std::fs::read_to_string(log).unwrap();
    assert!(
        causes.iter().chain(&["b.parquet: it is not"]).all(|cause| log.contains(cause)),
        "{log}"
    );
    let error = refusal(&mut connection, &copy(", CONTINUE_ON_ERROR, ERROR_COUNT 2"));
    assert!(error.starts_with("more than 2 rows are bad"), "{error}");
}

#[test]
fn offset_counts_in_each_file_and_limit_across_them() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    write(folder.path("a.parquet").as_ref(), vec![("n", ints(&[1, 2, 3, 4, 5]))]);
    write(folder.path("b.parquet").as_ref(), vec![("n", ints(&[6, 7, 8, 9, 10, 11, 12]))]);
    let files = format!("read_parquet('{}', skip = 3, \"limit\" = 4)", folder.path(""));
    let sql = format!("SELECT n FROM {files} ORDER BY n");
    assert_eq!(query(&mut connection, &sql).concat(), ["4", "5", "9", "10"]);
    assert_eq!(
        query(&mut connection, &format!("SELECT count(*) FROM {files} WHERE n > 8")),
        [["2"]]
    );
}

#[test]
fn files_of_different_widths_and_letter_case_are_read_together() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let wide = Arc::new(Int64Array::from(vec![1 << 40]));
    write(
        folder.path("a.parquet").as_ref(),
        vec![("n", ints(&[1])), ("m", Arc::new(NullArray::new(1)))],
    );
    write(folder.path("b.parquet").as_ref(), vec![("M", ints(&[7])), ("N", wide)]);
    let sql = format!("SELECT n, m + 1 FROM '{}' ORDER BY n", folder.path(""));
    assert_eq!(query(&mut connection, &sql), [["1", "NULL"], ["1099511627776", "8"]]);
}

#[test]
fn row_groups_are_skipped_only_where_no_row_can_match() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let path = folder.path("a.parquet");
    let long = "z".repeat(100);
    let decimals = Decimal128Array::from(vec![-300, -1, 0, 1, 255, 1 << 100]);
    write(
        path.as_ref(),
        vec![
            ("n", Arc::new(Int32Array::from(vec![Some(1), Some(2), Some(3), None, None, None]))),
            ("u", Arc::new(UInt32Array::from(vec![1, 2, 3, u32::MAX, 5, 6]))),
            ("x", Arc::new(Float64Array::from(vec![-0.0, 1.0, 2.0, f64::NAN, 4.0, 5.0]))),
            ("d", Arc::new(decimals.with_precision_and_scale(38, 2).unwrap())),
            ("t", words(&["a", "b", "c", &long, "é", "ü"].map(Some))),
            (
                "at",
                Arc::new(TimestampNanosecondArray::from(vec![
                    0, 1_500, 5_000, 6_000, 7_000, 8_000,
                ])),
            ),
        ],
    );
    for (condition, rows, groups) in [
        ("n = 2", 1, 1),
        ("n > 3", 0, 0),
        ("n IS NULL", 3, 2),
        ("n IS NOT NULL", 3, 2),
        ("n IN (1, 3, 9) OR u = 6", 3, 3),
        ("u > 3000000000", 1, 1),
        ("x > 100", 1, 1),
        ("x = 0", 1, 1),
        ("x < 2", 2, 1),
        ("d < -0.5", 1, 1),
        ("d >= 2.55", 2, 1),
        (&format!("t = '{long}'"), 1, 1),
        ("t > 'zzzzzzzzzzzzzzzzzzzzzzzz'", 3, 2),
        ("at = TIMESTAMP '1970-01-01 00:00:00.000002'", 1, 1),
    ] {
        let sql = format!("SELECT count(*) FROM '{path}' WHERE {condition}");
        assert_eq!(query(&mut connection, &sql), [[rows.to_string()]], "{condition}");
        let comment = comment_of(&mut connection, "ReadParquet");
        assert_eq!(comment, format!("{groups} of 3 row groups"), "{condition}");
    }
    let both = format!(
        "SELECT count(*) FROM (SELECT n FROM '{path}' WHERE n = 1 UNION ALL SELECT n FROM '{path}' WHERE n = 3)"
    );
    assert_eq!(query(&mut connection, &both), [["2"]]);
}

#[test]
fn values_past_their_statistics_are_read_all_the_same() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let path = folder.path("a.parquet");
    let (least, greatest) = (0x1111_1111_i32, 0x2222_2222_i32);
    write(path.as_ref(), vec![("n", ints(&[least, greatest]))]);
    let mut bytes = std::fs::read(&path).unwrap();
    let footer_bytes = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap());
    for at in bytes.len() - 8 - footer_bytes as usize..bytes.len() - 8 {
        if bytes[at..].starts_with(&greatest.to_le_bytes()) {
            bytes[at..at + 4].copy_from_slice(&(least + 1).to_le_bytes());
        }
    }
    std::fs::write(&path, bytes).unwrap();
    let expected = [least, greatest].map(|n| [n.to_string()]);
    let grouped = format!("SELECT n FROM '{path}' GROUP BY n ORDER BY n");
    assert_eq!(query(&mut connection, &grouped), expected);
    connection.execute(&format!("CREATE TABLE t AS SELECT * FROM '{path}'")).unwrap();
    assert_eq!(query(&mut connection, "SELECT n FROM t ORDER BY n"), expected);
    // The error for a query that cannot start again asks for this.
    let untrusted = format!("SELECT n FROM read_parquet('{path}', sample_size = -1) ORDER BY n");
    assert_eq!(query(&mut connection, &untrusted), expected);
}

/// What Spark and DuckDB write, and Arrow's writer cannot.
#[test]
fn int96_intervals_and_legacy_decimals() {
    let folder = Folder::new();
    let schema = "message m {
        required int96 at;
        required fixed_len_byte_array(12) span (INTERVAL);
        required fixed_len_byte_array(3) price (DECIMAL(5,2));
        required fixed_len_byte_array(16) id (UUID);
    }";
    let file = std::fs::File::create(folder.path("part-0.parquet")).unwrap();
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let last_day = Int96::from(vec![1_000_000_000, 0, 5_373_484]);
    column.typed::<Int96Type>().write_batch(&[last_day], None, None).unwrap();
    column.close().unwrap();
    for bytes in
        [[14_u32, 3, 1_500].map(u32::to_le_bytes).concat(), vec![0xff, 0xff, 0x85], vec![0xab; 16]]
    {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<FixedLenByteArrayType>().write_batch(&[bytes.into()], None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
    folder.write("_SUCCESS", "");
    folder.write(".part-0.parquet.crc", "sum");
    assert_eq!(
        query(&mut connect(CPU), &format!("SELECT * FROM '{}' WHERE price < 0", folder.path(""))),
        [[
            "9999-12-31 00:00:01",
            "1 year 2 mons 3 days 00:00:01.500000",
            "-1.23",
            "abababab-abab-abab-abab-abababababab"
        ]]
    );
}

/// Parquet's pages have no checksum here, so a flipped value can pass. A lost row cannot.
#[test]
fn a_damaged_file_is_named_and_never_read_short() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let path = folder.path("a.parquet");
    let names = words(&[Some("one"), None, Some("three")]);
    write(path.as_ref(), vec![("n", ints(&[1, 2, 3])), ("name", names)]);
    let whole = std::fs::read(&path).unwrap();
    let mut read = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        let rows = connection.query(&format!("SELECT * FROM '{path}'")).and_then(texts);
        let error = rows.inspect(|rows| assert_eq!(rows.len(), 3)).err()?.to_string();
        assert!(error.starts_with(&format!("cannot read {path}: ")), "{error}");
        Some(error)
    };
    for at in 0..whole.len() {
        assert!(at % 16 > 0 || read(&whole[..at]).is_some());
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        read(&flipped);
    }
}
