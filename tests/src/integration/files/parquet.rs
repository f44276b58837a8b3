//! Parquet files, queried and loaded.

use std::path::Path;
use std::sync::Arc;

use penstock::arrow::array::{
    ArrayRef, Date32Array, DictionaryArray, Int8Array, Int32Array, LargeStringArray, ListArray,
    RecordBatch, StringArray, StructArray, TimestampNanosecondArray, UInt64Array,
};
use penstock::arrow::datatypes::{Int8Type, Int32Type};
use penstock::parquet::arrow::ArrowWriter;
use penstock::parquet::file::properties::WriterProperties;
use penstock_tests::{CPU, GPU, connect, query};

fn write(path: &Path, columns: Vec<(&str, ArrayRef)>) {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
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
            query(&mut connection, &format!("SELECT list, tiny FROM '{file}' WHERE huge > 1")),
            [["{1,2}", "-128"]]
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
            ("far.parquet", "in column \"day\", overflow"),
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
