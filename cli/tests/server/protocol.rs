//! The protocol, message by message.

use bytes::BytesMut;
use penstock_tests::server::Client;
use pgwire::messages::PgWireFrontendMessage as Front;
use pgwire::messages::extendedquery::{Bind, Close, Describe, Execute, Flush, Parse, Sync};

use crate::serve;

fn name(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| name.to_owned())
}

pub fn parse(statement: &str, sql: &str, oids: &[u32]) -> Parse {
    Parse::new(name(statement), sql.to_owned(), oids.to_vec())
}

pub fn bind(portal: &str, statement: &str, values: &[&str]) -> Bind {
    let values = values.iter().map(|value| Some(value.to_string().into())).collect();
    Bind::new(name(portal), name(statement), Vec::new(), values, Vec::new())
}

pub fn execute(portal: &str, max_rows: i32) -> Execute {
    Execute::new(name(portal), max_rows)
}

/// Parses, binds and executes, without a Sync.
pub fn run<'a>(client: &'a mut Client, sql: &str, values: &[&str]) -> &'a mut Client {
    client.send(parse("", sql, &[])).send(bind("", "", values)).send(execute("", 0))
}

fn sync(client: &mut Client) -> String {
    client
        .send(Sync::new())
        .transcript()
        .replace("ParseComplete; ", "")
        .replace("BindComplete; ", "")
}

#[track_caller]
pub fn check(client: &mut Client, dialogue: &[(&str, &str)]) {
    for (sql, expected) in dialogue {
        assert_eq!(client.transcript_of(sql), *expected, "{sql}");
    }
}

#[test]
fn simple_queries_get_tags_sqlstates_and_positions() {
    let dialogue = [
        ("CREATE TABLE t (n INT PRIMARY KEY, ok BOOL)", "CREATE TABLE; ready I"),
        ("INSERT INTO t VALUES (1, true), (2, NULL)", "INSERT 0 2; ready I"),
        (
            "SELECT * FROM t ORDER BY n",
            "columns n:23 ok:16; row 1|t; row 2|NULL; SELECT 2; ready I",
        ),
        (
            "SELECT ARRAY[true, false] AS a WHERE true",
            "columns a:1000; row {t,f}; SELECT 1; ready I",
        ),
        ("UPDATE t SET ok = false; DELETE FROM t WHERE n = 2", "UPDATE 2; DELETE 1; ready I"),
        ("; -- nothing", "EmptyQueryResponse; ready I"),
        ("INSERT INTO t VALUES (1, true)", "ERROR 23505; ready I"),
        ("INSERT INTO t SELECT n / 0, ok FROM t", "ERROR 22012; ready I"),
        (
            "SELECT 'é' AS e; SELECT 1 +* 2",
            "columns e:25; row é; SELECT 1; ERROR 42601 at 28; ready I",
        ),
        ("SET application_name = 'x'", "SET; application_name=x; ready I"),
        ("SELECT SHUTDOWN_SERVER() WHERE false", "ERROR 0A000; ready I"),
        ("COMMIT", "NoticeResponse; COMMIT; ready I"),
    ];
    check(&mut serve(&[]).client(), &dialogue);
}

#[test]
fn the_statements_of_one_query_are_one_transaction() {
    let served = serve(&[]);
    let mut client = served.client();
    let dialogue = [
        ("CREATE TABLE t (n INT NOT NULL)", "CREATE TABLE; ready I"),
        (
            "INSERT INTO t VALUES (1); INSERT INTO t VALUES (NULL); DROP TABLE t",
            "INSERT 0 1; ERROR 23502; ready I",
        ),
        (
            "INSERT INTO t VALUES (2); COMMIT; INSERT INTO t VALUES (3); INSERT INTO t VALUES (NULL)",
            "INSERT 0 1; NoticeResponse; COMMIT; INSERT 0 1; ERROR 23502; ready I",
        ),
        (
            "INSERT INTO t VALUES (4); BEGIN; INSERT INTO t VALUES (5)",
            "INSERT 0 1; BEGIN; INSERT 0 1; ready T",
        ),
        ("SELECT 1 / (n - 5) AS q FROM t WHERE n = 5", "columns q:23; ERROR 22012; ready E"),
        ("SELECT 1", "ERROR 25P02; ready E"),
        ("COMMIT", "NoticeResponse; ROLLBACK; ready I"),
        (
            "BEGIN; INSERT INTO t VALUES (6); COMMIT; INSERT INTO t VALUES (7)",
            "BEGIN; INSERT 0 1; COMMIT; INSERT 0 1; ready I",
        ),
        (
            "INSERT INTO t VALUES (8); SELECT 1 / (n - 8) AS q FROM t WHERE n = 8",
            "INSERT 0 1; columns q:23; ERROR 22012; ready I",
        ),
    ];
    check(&mut client, &dialogue);
    assert_eq!(served.client().query("SELECT n FROM t ORDER BY n"), [["2"], ["6"], ["7"]]);
}

#[test]
fn a_pipeline_is_one_transaction_and_is_skipped_after_its_error() {
    let served = serve(&[]);
    let (mut client, insert) = (served.client(), "INSERT INTO t VALUES ($1)");
    client.query("CREATE TABLE t (n INT)");
    for value in ["1", "x", "3"] {
        run(&mut client, insert, &[value]);
    }
    assert!(sync(&mut client).starts_with("INSERT 0 1; ERROR 22"));
    run(&mut client, insert, &["4"]).send(Flush::new());
    (0..3).for_each(|_| drop(client.receive()));
    assert_eq!(served.client().value("SELECT count(*) FROM t"), "0");
    assert_eq!(sync(run(&mut client, insert, &["5"])), "INSERT 0 1; ready I");
    assert_eq!(served.client().value("SELECT sum(n) FROM t"), "9");
}

#[test]
fn a_portal_gives_its_rows_in_parts_until_its_transaction_ends() {
    let served = serve(&[]);
    let client = &mut served.client();
    client.query("BEGIN");
    client.send(parse("s", "SELECT * FROM generate_series(1, $1) AS g(i)", &[]));
    client
        .send(bind("p", "s", &["3"]))
        .send(bind("q", "s", &["9"]))
        .send(Describe::new(b'P', name("p")));
    client.send(execute("q", 1)).send(execute("p", 2));
    assert_eq!(
        sync(client),
        "columns i:20; row 1; PortalSuspended; row 1; row 2; PortalSuspended; ready T"
    );
    assert_eq!(
        sync(client.send(execute("p", 2)).send(execute("p", 2))),
        "row 3; SELECT 1; SELECT 0; ready T"
    );
    check(
        client,
        &[("FETCH q", "columns i:20; row 2; FETCH 1; ready T"), ("COMMIT", "COMMIT; ready I")],
    );
    assert_eq!(sync(client.send(execute("q", 1))), "ERROR 34000; ready I");
    assert_eq!(sync(client.send(parse("s", "SELECT 1", &[]))), "ERROR 42P05; ready I");
    assert_eq!(sync(client.send(bind("", "s", &[]))), "ERROR 08P01; ready I");
    assert_eq!(
        sync(client.send(Close::new(b'S', name("s"))).send(bind("", "s", &["1"]))),
        "CloseComplete; ERROR 26000; ready I"
    );
    assert_eq!(sync(run(client, "", &[])), "EmptyQueryResponse; ready I");
    assert!(sync(client.send(parse("bad", "SELEC 1", &[]))).starts_with("ERROR 42601"));
}

#[test]
fn describing_a_statement_infers_its_parameters_and_runs_nothing() {
    let served = serve(&[]);
    let client = &mut served.client();
    client.query("CREATE TABLE t (n INT, price NUMERIC(9,2), day DATE, note TEXT, id UUID)");
    let cases: [(&str, &[u32], &str); _] = [
        (
            "INSERT INTO t VALUES ($1, $2, $3, $4, $5)",
            &[],
            "parameters [23, 1700, 1082, 25, 2950]; NoData",
        ),
        ("UPDATE t SET day = $2 WHERE n = $1", &[20], "parameters [20, 1082]; NoData"),
        (
            "SELECT day FROM t WHERE note LIKE $1 AND n > $2 + 1 LIMIT $3",
            &[],
            "parameters [25, 23, 20]; columns day:1082",
        ),
        ("SELECT $1::float8 AS a, $2 AS b", &[], "parameters [701, 25]; columns a:701 b:25"),
        (
            "SELECT n FROM t WHERE n = ANY($1) AND note = ANY($2)",
            &[],
            "parameters [1007, 1009]; columns n:23",
        ),
        (
            "SELECT n FROM t WHERE day BETWEEN $1 AND $2 AND $3",
            &[],
            "parameters [1082, 1082, 16]; columns n:23",
        ),
        ("SELECT i FROM generate_series($1, $2) AS g(i)", &[], "parameters [20, 20]; columns i:20"),
        (
            "MERGE INTO t USING (SELECT 1 AS k) s ON n = k WHEN MATCHED AND price > $1 THEN UPDATE SET day = $2",
            &[],
            "parameters [1700, 1082]; NoData",
        ),
        (
            "SELECT left(note, $1) AS l, round(price, $2) AS r FROM t",
            &[],
            "parameters [20, 20]; columns l:25 r:1700",
        ),
        (
            "SELECT count(*) OVER (ORDER BY n ROWS $1 PRECEDING) FROM t FETCH FIRST $2 ROWS ONLY",
            &[],
            "parameters [20, 20]; columns count:20",
        ),
        ("SELECT STOP_STATEMENT($1)", &[], "parameters [20]; columns stop_statement:16"),
        ("SELECT GET_DDL($1)", &[], "parameters [25]; columns ddl:25"),
        ("SELECT RECHUNK('public', $1)", &[], "parameters [25]; NoData"),
        ("SELECT EXPLAIN($1)", &[], "parameters [25]; columns QUERY PLAN:25"),
        ("SELECT SHUTDOWN_SERVER()", &[], "parameters []; columns shutdown_server:16"),
        ("DROP TABLE t", &[], "parameters []; NoData"),
        ("SHOW device", &[], "parameters []; columns device:25"),
    ];
    for (sql, oids, expected) in cases {
        client.send(parse("", sql, oids)).send(Describe::new(b'S', None));
        assert_eq!(sync(client), format!("{expected}; ready I"), "{sql}");
    }
    assert_eq!(client.value("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_parameter_is_never_read_as_sql() {
    let served = serve(&[]);
    let (client, text) = (&mut served.client(), "'); DROP TABLE t; -- $1 \\");
    client.query("CREATE TABLE t (note TEXT)");
    assert_eq!(sync(run(client, "INSERT INTO t VALUES ($1)", &[text])), "INSERT 0 1; ready I");
    let select = "SELECT note, '$1' FROM t WHERE note = $1 /* $2 */";
    assert_eq!(sync(run(client, select, &[text])), format!("row {text}|$1; SELECT 1; ready I"));
    assert_eq!(sync(run(client, "CREATE VIEW v AS SELECT $1", &["1"])), "ERROR 08P01; ready I");
    assert_eq!(sync(run(client, "SELECT $1", &["a\0b"])), "ERROR 22021; ready I");
}

#[test]
fn a_client_is_not_sent_other_types_than_it_was_told() {
    let served = serve(&[]);
    let client = &mut served.client();
    client.query("CREATE TABLE t AS SELECT 1 AS n");
    client.send(parse("s", "SELECT * FROM t", &[])).send(Describe::new(b'S', name("s")));
    let binary = || Bind::new(None, name("s"), Vec::new(), Vec::new(), vec![1]);
    assert_eq!(
        sync(client.send(binary()).send(execute("", 0))),
        "parameters []; columns n:23; row \\x00\\x00\\x00\\x01; SELECT 1; ready I"
    );
    client.query("CREATE OR REPLACE TABLE t AS SELECT 1::REAL AS n");
    assert_eq!(sync(client.send(binary()).send(execute("", 0))), "ERROR 0A000; ready I");
    check(
        client,
        &[("DEALLOCATE s", "DEALLOCATE; ready I"), ("DEALLOCATE s", "ERROR 26000; ready I")],
    );
    sync(client.send(parse("s", "SELECT 1", &[])));
    check(
        client,
        &[("DISCARD ALL", "DISCARD ALL; ready I"), ("DEALLOCATE s", "ERROR 26000; ready I")],
    );
}

#[test]
fn cursors_go_forward_and_last_as_long_as_they_were_declared_to() {
    let declare = |options: &str| {
        format!("DECLARE {options} FOR SELECT * FROM generate_series(1, 9) AS g(i)")
    };
    let dialogue = [
        (&*declare("c CURSOR"), "ERROR 25P01; ready I"),
        ("BEGIN", "BEGIN; ready T"),
        (&declare("c NO SCROLL CURSOR"), "DECLARE CURSOR; ready T"),
        (&declare("\"Held\" CURSOR WITH HOLD"), "DECLARE CURSOR; ready T"),
        (
            "FETCH 2 FROM c; MOVE FORWARD 3 IN c",
            "columns i:20; row 1; row 2; FETCH 2; MOVE 3; ready T",
        ),
        (
            "FETCH ABSOLUTE 8 c; FETCH ALL c",
            "columns i:20; row 8; FETCH 1; columns i:20; row 9; FETCH 1; ready T",
        ),
        ("COMMIT", "COMMIT; ready I"),
        ("FETCH c", "ERROR 34000; ready I"),
        ("FETCH NEXT FROM \"Held\"", "columns i:20; row 1; FETCH 1; ready I"),
        ("FETCH PRIOR FROM \"Held\"", "ERROR 55000; ready I"),
        (&declare("\"Held\" CURSOR WITH HOLD"), "ERROR 42P03; ready I"),
        (&declare("s SCROLL CURSOR WITH HOLD"), "ERROR 0A000; ready I"),
        (
            &format!("BEGIN; {}; ROLLBACK", declare("r CURSOR WITH HOLD")),
            "BEGIN; DECLARE CURSOR; ROLLBACK; ready I",
        ),
        ("CREATE TABLE t (n INT)", "CREATE TABLE; ready I"),
        (
            "DECLARE w CURSOR WITH HOLD FOR WITH o AS (SELECT 1) INSERT INTO t SELECT * FROM o",
            "ERROR 42P11; ready I",
        ),
        ("SELECT * FROM t", "columns n:23; SELECT 0; ready I"),
        ("CLOSE r", "ERROR 34000; ready I"),
        (
            &format!("BEGIN; {}; SAVEPOINT s; {}", declare("early CURSOR"), declare("late CURSOR")),
            "BEGIN; DECLARE CURSOR; SAVEPOINT; DECLARE CURSOR; ready T",
        ),
        ("ROLLBACK TO s; MOVE early; MOVE late", "ROLLBACK; MOVE 1; ERROR 34000; ready E"),
        ("ROLLBACK", "ROLLBACK; ready I"),
        ("CLOSE \"Held\"; CLOSE ALL", "CLOSE CURSOR; CLOSE CURSOR ALL; ready I"),
    ];
    check(&mut serve(&[]).client(), &dialogue);
}

#[test]
fn sql_prepares_and_executes_statements() {
    let served = serve(&[]);
    let client = &mut served.client();
    let dialogue = [
        ("CREATE TABLE t (n INT, note TEXT)", "CREATE TABLE; ready I"),
        ("PREPARE put (INT) AS INSERT INTO t VALUES ($1, $2)", "PREPARE; ready I"),
        ("EXECUTE put (1 + 1, 'it''s'); EXECUTE put (-3, NULL)", "INSERT 0 1; INSERT 0 1; ready I"),
        ("PREPARE get AS SELECT note FROM t WHERE n = $1", "PREPARE; ready I"),
        ("EXECUTE get (2)", "columns note:25; row it's; SELECT 1; ready I"),
        ("EXECUTE get", "ERROR 42601; ready I"),
        ("EXECUTE get (n)", "ERROR 42703; ready I"),
        ("PREPARE get AS SELECT 1", "ERROR 42P05; ready I"),
        ("PREPARE bad AS SELECT absent", "ERROR 42703 at 23; ready I"),
        ("PREPARE bad AS DROP TABLE t", "ERROR 42601 at 16; ready I"),
        ("DEALLOCATE put; EXECUTE put (1, '')", "DEALLOCATE; ERROR 26000; ready I"),
    ];
    check(client, &dialogue);
    client.send(parse("", "EXECUTE get ($1)", &[])).send(Describe::new(b'S', None));
    assert_eq!(
        sync(client.send(bind("", "", &["-3"])).send(execute("", 0))),
        "parameters [25]; columns note:25; row NULL; SELECT 1; ready I"
    );
    sync(client.send(parse("circle", "EXECUTE circle", &[])));
    check(client, &[("EXECUTE circle", "ERROR 0A000; ready I")]);
}

#[test]
fn a_malformed_message_closes_only_its_own_connection() {
    let served = serve(&[]);
    let mut bystander = served.client();
    bystander.query("CREATE TABLE t (n INT); BEGIN; INSERT INTO t VALUES (1)");
    let cases: [(&[u8], &str); 9] = [
        (b"?\0\0\0\x04", "08P01"),
        (b"Q\0\0\0\x03", "08P01"),
        (b"Q\0\0\0\x08SELE", "08P01"),
        (b"Q\0\0\0\x08a\0b\0", "08P01"),
        (b"Q\xff\xff\xff\xff", "54000"),
        (b"d\x08\0\0\x01", "54000"),
        (b"B\0\0\0\x0e\0\0\0\0\0\x01\x7f\xff\xff\xff", "08P01"),
        (b"D\0\0\0\x06X\0", "08P01"),
        (b"p\0\0\0\x05\0", "08P01"),
    ];
    for (bytes, code) in cases {
        assert_eq!(
            served.client().send_bytes(bytes).transcript(),
            format!("FATAL {code}; closed"),
            "{bytes:?}"
        );
    }
    let too_long = ";".repeat(penstock::MAX_STATEMENT_BYTES + 1);
    assert_eq!(served.client().transcript_of(&too_long), "ERROR 54000; ready I");
    let not_text = b"Q\0\0\0\x0fSELECT '\xff'\0";
    assert_eq!(served.client().send_bytes(not_text).transcript(), "ERROR 22021; ready I");
    assert_eq!(bystander.transcript_of("COMMIT"), "COMMIT; ready I");
}

#[test]
fn binary_parameters_that_are_wrong_are_refused() {
    let served = serve(&[]);
    let client = &mut served.client();
    let cases: [(u32, &[u8]); 6] = [
        (23, b"\0\0\x01"),
        (1082, b"\x7f\xff\xff\xff"),
        (1700, b"\0\x01\x7f\xff\0\0\0\0\0\x01"),
        (1700, b"\0\0\0\0\xc0\0\0\0"),
        (1007, b"\0\0\0\x01\0\0\0\0\0\0\0\x17\x7f\xff\xff\xff\0\0\0\x01"),
        (2950, b"short"),
    ];
    for (oid, bytes) in cases {
        let bound = Bind::new(None, None, vec![1], vec![Some(bytes.into())], Vec::new());
        let answer =
            sync(client.send(parse("", "SELECT $1", &[oid])).send(bound).send(execute("", 0)));
        assert!(answer.starts_with("ERROR 22"), "{oid}: {answer}");
    }
}

#[test]
fn no_damaged_byte_of_a_pipeline_goes_unanswered() {
    let values: [(u32, &[u8]); 5] = [
        (1700, b"\0\x02\0\0\0\0\0\x02\0\x01\x13\x88"),
        (1007, b"\0\0\0\x01\0\0\0\0\0\0\0\x17\0\0\0\x01\0\0\0\x01\0\0\0\x04\0\0\0\x07"),
        (1186, b"\0\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\x03"),
        (1184, b"\0\0\0\0\0\0\0\x01"),
        (1083, b"\0\0\0\0\0\0\0\x01"),
    ];
    let (mut pipeline, mut headers) = (BytesMut::new(), Vec::new());
    for message in [
        Front::Parse(parse("", "SELECT $1, $2, $3, $4, $5", &values.map(|(oid, _)| oid))),
        Front::Bind(Bind::new(
            None,
            None,
            vec![1],
            values.map(|(_, it)| Some(it.into())).into(),
            vec![1],
        )),
        Front::Describe(Describe::new(b'P', None)),
        Front::Execute(execute("", 0)),
    ] {
        headers.extend(pipeline.len()..pipeline.len() + 5);
        message.encode(&mut pipeline).unwrap();
    }
    let served = serve(&[]);
    let mut client = served.client();
    assert!(sync(client.send_bytes(&pipeline)).ends_with("SELECT 1; ready I"));
    for at in (0..pipeline.len()).filter(|at| !headers.contains(at)) {
        for byte in [0, 0x7f, 0x80, 0xff] {
            let mut damaged = pipeline.clone();
            damaged[at] = byte;
            let answer = sync(client.send_bytes(&damaged));
            if answer.ends_with("FATAL 08P01; closed") {
                client = served.client();
            } else {
                assert!(
                    answer.ends_with("ready I") && !answer.contains("XX000"),
                    "{byte} at {at}: {answer}"
                );
            }
        }
    }
}
