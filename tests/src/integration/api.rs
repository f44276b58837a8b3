//! The embedding API: reopening, streaming, cancelling, several connections, and limits.

use std::sync::Arc;

use penstock::arrow::array::{Int64Array, RecordBatch, RecordBatchIterator};
use penstock::arrow::datatypes::DataType;
use penstock::{BatchSource, Database, Error};
use penstock_tests::{CPU, GPU, connect, query, settings};

const ENDLESS: &str = "generate_series(1, 9000000000000000000) AS g(i)";

#[test]
fn a_database_reopens_with_its_rows_and_never_repeats_a_statement_id() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Database::open(folder.path().join("new/db"), settings(CPU)).unwrap().connect();
    let mut first = open();
    first.execute("CREATE TABLE t AS SELECT i, 'row ' || i AS name FROM generate_series(1, 50000) AS g(i)").unwrap();
    first.execute("INSERT INTO t VALUES (0, NULL)").unwrap();
    let in_use = Database::open(folder.path().join("new/db"), settings(CPU));
    assert!(matches!(in_use, Err(Error::Storage(_))));
    let last_id = first.last_statement_id();
    drop(first);

    let mut second = open();
    assert_eq!(
        query(&mut second, "SELECT count(*), sum(i), max(name) FROM t"),
        [["50001", "1250025000", "row 9999"]]
    );
    assert!(second.last_statement_id() > last_id);
}

#[test]
fn results_have_sql_types_and_postgresql_names() {
    let mut connection = connect(GPU);
    connection.execute("CREATE TABLE t AS SELECT 1 AS n, 2.50 AS price, 'x' AS name").unwrap();
    let rows = connection
        .query("SELECT name, n, n, sum(n), avg(price), n + 1 FROM t GROUP BY name, n")
        .unwrap();
    let schema = rows.schema().unwrap().clone();
    let columns: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| (field.name().as_str(), field.data_type().clone()))
        .collect();
    let expected = [
        ("name", DataType::Utf8View),
        ("n", DataType::Int32),
        ("n", DataType::Int32),
        ("sum", DataType::Int64),
        ("avg", DataType::Decimal128(38, 12)),
        ("?column?", DataType::Int32),
    ];
    assert_eq!(columns, expected);
    assert_eq!(rows.map(|batch| batch.unwrap().schema()).collect::<Vec<_>>(), [schema]);
}

#[test]
fn rows_stream_and_dropping_them_stops_the_statement() {
    for device in [CPU, GPU] {
        let mut connection = connect(device);
        let mut rows = connection.query(&format!("SELECT i / 2 FROM {ENDLESS}")).unwrap();
        assert!(rows.next().unwrap().unwrap().num_rows() > 0);
        drop(rows);
        assert_eq!(
            query(&mut connection, &format!("SELECT i FROM {ENDLESS} WHERE i % 2 = 0 LIMIT 2")),
            [["2"], ["4"]]
        );
    }
}

#[test]
fn a_running_statement_can_be_watched_and_cancelled_from_another_thread() {
    for device in [CPU, GPU] {
        let database = Database::temporary(settings(device)).unwrap();
        let (mut worker, mut watcher) = (database.connect(), database.connect());
        let canceller = worker.canceller();
        std::thread::scope(|scope| {
            let running = scope.spawn(|| {
                worker.execute(&format!("CREATE TABLE t AS SELECT sum(i % 7) AS s FROM {ENDLESS}"))
            });
            let progress = "SELECT 1 FROM information_schema.node_info WHERE node_type = 'GenerateSeries' AND rows > 0";
            while query(&mut watcher, progress).is_empty() {
                assert!(!running.is_finished());
            }
            canceller.cancel();
            assert!(matches!(running.join().unwrap(), Err(Error::Cancelled)));
        });
        assert!(matches!(worker.execute("SELECT * FROM t"), Err(Error::UnknownTable { .. })));
    }
}

#[test]
fn an_endless_recursion_can_be_cancelled() {
    for device in [CPU, GPU] {
        let mut connection = connect(device);
        let canceller = connection.canceller();
        let endless = "WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT 1 - n FROM r)";
        let mut rows = connection.query(&format!("{endless} SELECT n FROM r")).unwrap();
        assert!(rows.by_ref().take(5).all(|batch| batch.is_ok()));
        canceller.cancel();
        assert!(matches!(rows.find_map(Result::err), Some(Error::Cancelled)));
    }
}

#[test]
fn connections_write_and_read_at_once_and_see_only_whole_commits() {
    let database = Database::temporary(settings(&[("chunkRows", "40")])).unwrap();
    database.connect().execute("CREATE TABLE t (i BIGINT)").unwrap();
    std::thread::scope(|scope| {
        for device in ["cpu", "gpu", "cpu", "gpu"] {
            let mut connection = database.connect();
            scope.spawn(move || {
                connection.execute(&format!("SET device = {device}")).unwrap();
                for _ in 0..5 {
                    assert_eq!(
                        connection
                            .execute("INSERT INTO t SELECT * FROM generate_series(-50, 49)")
                            .unwrap(),
                        100
                    );
                    assert_eq!(
                        query(
                            &mut connection,
                            "SELECT count(*) % 100, sum(i) * -2 = count(*) FROM t"
                        ),
                        [["0", "true"]]
                    );
                }
            });
        }
    });
    assert_eq!(query(&mut database.connect(), "SELECT count(*) FROM t"), [["2000"]]);
}

#[test]
fn a_reader_keeps_its_snapshot_when_the_table_is_dropped() {
    let database = Database::temporary(settings(&[("chunkRows", "10000")])).unwrap();
    let (mut reader, mut writer) = (database.connect(), database.connect());
    writer.execute("CREATE TABLE t AS SELECT i * 7919 % 1000003 AS n FROM generate_series(1, 1000000) AS g(i)").unwrap();
    let rows = reader.query("SELECT n FROM t").unwrap();
    writer.execute("DROP TABLE t").unwrap();
    assert_eq!(rows.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 1_000_000);
}

#[test]
fn batches_load_in_the_order_of_their_sources() {
    let source = |values: Vec<i64>| {
        let batch =
            RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(values)) as _)]).unwrap();
        Box::new(RecordBatchIterator::new([Ok(batch.clone())], batch.schema())) as BatchSource
    };
    let mut connection = connect(CPU);
    assert_eq!(
        connection
            .create_table_from("\"My rows\"", vec![source(vec![3, 1]), source(vec![2])])
            .unwrap(),
        3
    );
    assert_eq!(query(&mut connection, "SELECT n FROM \"My rows\""), [["3"], ["1"], ["2"]]);
    assert!(matches!(
        connection.create_table_from("t; DROP TABLE u", vec![source(vec![1])]),
        Err(Error::Syntax { .. })
    ));
}

#[test]
fn auto_leaves_a_software_adapter_and_a_small_query_alone() {
    let mut connection = connect(&[]);
    assert_eq!(
        query(&mut connection, "SELECT sum(i) FROM generate_series(1, 1000) AS g(i)"),
        [["500500"]]
    );
    assert!(connection.gpu().is_none());
    connection
        .execute(
            "SELECT i % 9, count(*) FROM generate_series(1, 9000000000) AS g(i) GROUP BY 1 LIMIT 0",
        )
        .unwrap();
    assert!(connection.gpu().is_none_or(|(adapter, _)| !adapter.software));
}

#[test]
fn parameters_are_values_whose_types_can_be_asked_for() {
    use DataType::{Date32, Int32};
    let mut connection = connect(CPU);
    connection.execute("CREATE TABLE notes (id INT, note TEXT, day DATE)").unwrap();
    let values = [7.into(), "it's safe".into(), None::<&str>.into()];
    let inserted = connection.query_with("INSERT INTO notes VALUES ($1, $2, $3)", &values);
    assert_eq!(inserted.unwrap().rows_written(), 1);
    assert_eq!(query(&mut connection, "SELECT * FROM notes"), [["7", "it's safe", "NULL"]]);

    let (sql, unknown) = ("SELECT day FROM notes WHERE id = $1", [Default::default()]);
    let description = connection.describe(sql, &unknown).unwrap();
    assert_eq!(description.parameters, [Int32]);
    assert_eq!(description.columns.unwrap().field(0).data_type(), &Date32);
    assert_eq!(connection.query(sql).err().unwrap().to_string(), "there is no parameter $1");
    assert!(
        connection.query("COPY notes FROM STDIN").err().unwrap().to_string().contains("client")
    );
}
