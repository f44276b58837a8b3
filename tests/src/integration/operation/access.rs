//! Each way to reach data, tried by a role that lacks the right and then by one that has it.

use penstock::{Connection, Database, Error, Login};
use tempfile::TempDir;

use super::{ENDLESS, answer, begin, failure, login, run, temporary};

struct Firm {
    database: Database,
    admin: Connection,
    ana: Connection,
    files: TempDir,
}

fn firm() -> Firm {
    let (database, files) = (temporary(&[]), tempfile::tempdir().unwrap());
    let (mut admin, folder) = (database.connect(), files.path().display());
    run(
        &mut admin,
        &format!(
        "CREATE TABLE pay (name TEXT PRIMARY KEY, amount INT); INSERT INTO pay VALUES ('bo', 7);
         CREATE VIEW total AS SELECT sum(amount) AS amount FROM pay;
         CREATE FUNCTION bonus(n INT) RETURNS INT RETURN n * 6;
         SELECT SAVE_QUERY('top', 'SELECT max(amount) FROM pay');
         COPY pay TO '{folder}/pay.parquet';
         CREATE FOREIGN TABLE filed WRAPPER parquet_fdw OPTIONS (LOCATION = '{folder}/pay.parquet');
         CREATE SCHEMA inner_room; CREATE TABLE inner_room.t AS SELECT 7 AS n;
         CREATE DATABASE other; CREATE TABLE other.public.t AS SELECT 7 AS n;
         CREATE USER ana PASSWORD 'pw'; CREATE USER cy; CREATE ROLE staff"
    ),
    );
    Firm { ana: database.log_in(login("ana")).unwrap(), database, admin, files }
}

#[track_caller]
fn refused(connection: &mut Connection, sql: &str) {
    let error = failure(connection, sql);
    assert!(matches!(error, Error::Denied { .. }) && error.sqlstate() == "42501", "{sql}: {error}");
}

#[test]
fn reading_takes_a_right_on_what_is_named() {
    for (sql, grants, expected) in [
        ("SELECT amount FROM pay", "SELECT ON pay", "7"),
        ("SELECT count(*) FROM pay", "ALL ON TABLE pay", "1"),
        (
            "SELECT (SELECT max(amount) FROM public.pay)",
            "SELECT ON ALL TABLES IN SCHEMA public",
            "7",
        ),
        ("WITH p AS (SELECT * FROM pay) SELECT amount FROM p", "SELECT ON pay", "7"),
        ("SELECT amount FROM with_row_ids('public', 'pay')", "SELECT ON pay", "7"),
        ("SELECT * FROM total", "SELECT ON total", "7"),
        ("SELECT amount FROM filed", "SELECT ON filed", "7"),
        ("SELECT bonus(7)", "EXECUTE ON FUNCTION bonus(INT)", "42"),
        ("SELECT EXECUTE_SAVED_QUERY('top')", "EXECUTE ON SAVED QUERY top;SELECT ON pay", "7"),
        ("SELECT EXECUTE_SAVED_QUERY('top')", "SELECT ON pay;EXECUTE ON SAVED QUERY 'top'", "7"),
        (
            "SELECT SHOW_SAVED_QUERY('top')",
            "EXECUTE ON SAVED QUERY top",
            "SELECT max(amount) FROM pay",
        ),
        ("SELECT * FROM inner_room.t", "SELECT ON inner_room.t;USAGE ON SCHEMA inner_room", "7"),
        ("SELECT * FROM other.public.t", "SELECT ON other.public.t;CONNECT ON DATABASE other", "7"),
        ("DESCRIBE total", "SELECT ON total", "amount BIGINT YES"),
    ] {
        let Firm { mut admin, mut ana, files: _files, .. } = firm();
        run(&mut admin, "GRANT staff TO ana");
        for grant in grants.split(';') {
            refused(&mut ana, sql);
            run(&mut admin, &format!("GRANT {grant} TO staff"));
        }
        assert_eq!(answer(&mut ana, sql), expected, "{sql}");
        run(&mut admin, "REVOKE staff FROM ana");
        refused(&mut ana, sql);
    }
}

#[test]
fn only_a_superuser_reaches_files_roles_and_the_servers_settings() {
    let Firm { mut admin, mut ana, files, .. } = firm();
    run(
        &mut admin,
        "GRANT ALL ON pay TO ana; GRANT ALL ON SCHEMA public TO ana; GRANT monitor TO ana",
    );
    let folder = files.path().display();
    for sql in [
        format!("SELECT * FROM '{folder}/pay.parquet'"),
        format!("SELECT * FROM '{folder}/missing.csv'"),
        format!("SELECT * FROM read_parquet('{folder}/pay.parquet')"),
        format!(
            "SELECT * FROM read_files('format', 'parquet', 'location', '{folder}/pay.parquet')"
        ),
        format!("DESCRIBE '{folder}/pay.parquet'"),
        format!("CREATE VIEW v AS SELECT * FROM '{folder}/pay.parquet'"),
        format!("SELECT SAVE_QUERY('q', 'SELECT * FROM ''{folder}/pay.parquet''')"),
        format!("CREATE FOREIGN TABLE f (a INT) WRAPPER csv_fdw OPTIONS (LOCATION = '{folder}/x')"),
        format!("COPY pay FROM '{folder}/pay.parquet'"),
        format!("COPY (SELECT 1) TO '{folder}/out.csv'"),
        format!("SELECT BACKUP_DATABASE('{folder}/backup')"),
        format!("SET tempPath = '{folder}/temp'"),
        format!("SET logPath = '{folder}/logs'"),
    ] {
        refused(&mut ana, &sql);
    }
    assert_eq!(files.path().read_dir().unwrap().count(), 1);
    for sql in [
        "SELECT CHECK_DATABASE()",
        "SELECT DUMP_DATABASE_DDL()",
        "SELECT SHUTDOWN_SERVER()",
        "SELECT pg_cancel_backend(1)",
        "SELECT pg_terminate_backend(1)",
        "SET spoolMemoryGB = 1",
        "SET gpuMemoryGB = 1",
        "SET nodeInfoLoggingSec = 0",
        "SET GLOBAL device = cpu",
        "ALTER SYSTEM RESET ALL",
        "USE other",
        "CREATE ROLE eve",
        "CREATE DATABASE mine",
        "DROP DATABASE other",
        "DROP ROLE cy",
        "ALTER ROLE ana SUPERUSER",
        "GRANT SUPERUSER TO ana",
        "GRANT staff TO ana",
        "ALTER ROLE penstock PASSWORD 'x'",
        "GRANT PASSWORD 'x' TO cy",
        "GRANT SELECT ON pay TO cy",
        "REASSIGN OWNED BY cy TO ana",
    ] {
        refused(&mut ana, sql);
    }
    run(&mut ana, "ALTER ROLE ana PASSWORD 'new'; SET device = cpu");
}

#[test]
fn each_change_takes_its_own_right() {
    let Firm { mut admin, mut ana, files: _files, .. } = firm();
    let merge =
        "MERGE INTO pay USING (SELECT 'bo' AS name) AS s ON pay.name = s.name WHEN MATCHED THEN";
    for (right, statements) in [
        ("INSERT", vec!["INSERT INTO pay VALUES ('di', 1)".to_owned()]),
        ("SELECT", vec!["INSERT INTO pay SELECT name || '2', amount FROM pay".to_owned()]),
        (
            "UPDATE",
            vec![
                "UPDATE pay SET amount = 0".to_owned(),
                "INSERT INTO pay VALUES ('bo', 1) ON CONFLICT (name) DO UPDATE SET amount = 1"
                    .to_owned(),
                format!("{merge} UPDATE SET amount = 2"),
            ],
        ),
        (
            "DELETE",
            vec![
                format!("{merge} DELETE"),
                "DELETE FROM pay".to_owned(),
                "TRUNCATE pay".to_owned(),
            ],
        ),
    ] {
        statements.iter().for_each(|sql| refused(&mut ana, sql));
        run(&mut admin, &format!("GRANT {right} ON pay TO ana"));
        statements.iter().for_each(|sql| run(&mut ana, sql));
    }
    refused(&mut ana, "CREATE TABLE mine (a INT)");
    refused(&mut ana, "CREATE SCHEMA mine");
    run(&mut admin, "GRANT CREATE ON SCHEMA public TO ana");
    run(&mut ana, "CREATE TABLE mine (a INT); CREATE TEMP TABLE scratch AS SELECT * FROM pay");
    for sql in [
        "DROP TABLE pay",
        "DROP TABLE filed",
        "DROP VIEW total",
        "DROP FUNCTION bonus",
        "DROP SCHEMA inner_room CASCADE",
        "ALTER SCHEMA inner_room RENAME TO mine",
        "ALTER TABLE pay ADD COLUMN b INT",
        "CREATE INDEX ON pay (amount)",
        "CREATE OR REPLACE TABLE pay (a INT)",
        "CREATE OR REPLACE VIEW total AS SELECT 1 AS amount",
        "CREATE OR REPLACE FUNCTION bonus(n INT) RETURNS INT RETURN 0",
        "CREATE TABLE copy LIKE total",
        "SELECT DROP_SAVED_QUERY('top')",
        "SELECT SWAP_TABLE_NAMES('public', 'mine', 'pay')",
        "SELECT RECHUNK('public', 'pay')",
    ] {
        refused(&mut ana, sql);
    }
    run(&mut ana, "ALTER TABLE mine ADD COLUMN b INT; GRANT SELECT ON mine TO cy; DROP TABLE mine");
}

#[test]
fn a_view_has_its_owners_rights_and_no_more() {
    let Firm { database, mut admin, mut ana, files: _files } = firm();
    let mut cy = database.log_in(login("cy")).unwrap();
    run(&mut admin, "GRANT CREATE ON DATABASE master TO ana");
    run(&mut ana, "CREATE SCHEMA hers");
    refused(&mut ana, "CREATE VIEW hers.v AS SELECT amount FROM pay");
    run(&mut admin, "GRANT SELECT ON pay TO ana");
    run(
        &mut ana,
        "CREATE VIEW hers.v AS SELECT amount FROM pay; GRANT USAGE ON SCHEMA hers TO cy; GRANT SELECT ON hers.v TO PUBLIC",
    );
    run(&mut admin, "ALTER SCHEMA hers RENAME TO moved");
    assert_eq!(answer(&mut cy, "SELECT * FROM moved.v"), "7");
    run(&mut admin, "REVOKE SELECT ON pay FROM ana");
    refused(&mut cy, "SELECT * FROM moved.v");
    assert_eq!(failure(&mut admin, "DROP ROLE ana").sqlstate(), "2BP01");
    run(&mut admin, "REASSIGN OWNED BY ana TO staff; DROP ROLE ana");
    refused(&mut cy, "SELECT * FROM moved.v");
    refused(&mut ana, "SELECT 1");
    run(&mut admin, "CREATE USER ana; BEGIN; DROP ROLE cy; CREATE USER cy; COMMIT");
    refused(&mut ana, "SELECT 1");
    refused(&mut cy, "SELECT 1");
}

#[test]
fn grants_end_with_their_object_their_role_or_a_revoke() {
    let Firm { database, mut admin, mut ana, files: _files } = firm();
    run(&mut admin, "GRANT SELECT ON pay, total TO ana, cy; ALTER TABLE pay RENAME TO wages");
    assert_eq!(answer(&mut ana, "SELECT amount FROM wages"), "7");
    run(
        &mut admin,
        "DROP VIEW total; CREATE VIEW total AS SELECT 1 AS n; DROP ROLE cy; CREATE USER cy",
    );
    refused(&mut ana, "SELECT * FROM total");
    refused(&mut database.log_in(login("cy")).unwrap(), "SELECT * FROM wages");
    run(&mut ana, "BEGIN; SELECT * FROM wages");
    run(&mut admin, "REVOKE ALL ON wages FROM ana");
    refused(&mut ana, "SELECT * FROM wages");
    run(&mut ana, "ROLLBACK");
    run(&mut admin, "BEGIN; GRANT SELECT ON wages TO ana; ROLLBACK");
    refused(&mut ana, "SELECT * FROM wages");
    assert_eq!(
        answer(&mut admin, "SELECT * FROM sqream_catalog.permissions WHERE permission <> 'LOGIN'"),
        ""
    );

    // Her own commit does not bring back what was taken meanwhile.
    run(&mut admin, "ALTER ROLE ana SUPERUSER");
    run(&mut ana, "BEGIN; ALTER ROLE ana PASSWORD 'new'");
    run(&mut admin, "ALTER ROLE ana NOSUPERUSER");
    run(&mut ana, "COMMIT");
    refused(&mut ana, "SELECT * FROM wages");
}

#[test]
fn the_catalogs_show_only_what_the_role_has_a_right_on() {
    let Firm { mut admin, mut ana, files: _files, .. } = firm();
    let sqream =
        "tables columns views external_tables chunks chunk_columns extents savedqueries udf";
    let standard = "tables columns views table_constraints key_column_usage";
    let sqream = sqream.split(' ').map(|name| format!("sqream_catalog.{name}"));
    let standard = standard.split(' ').map(|name| format!("information_schema.{name}"));
    for table in sqream.chain(standard).chain(["list_saved_queries()".to_owned()]) {
        let sql = format!("SELECT count(*) > 0 FROM {table}");
        assert_eq!(
            [answer(&mut admin, &sql), answer(&mut ana, &sql)],
            ["true", "false"],
            "{table}"
        );
    }
    for sql in
        ["GET_DDL('pay')", "GET_DDL('filed')", "GET_VIEW_DDL('total')", "GET_FUNCTION_DDL('bonus')"]
    {
        refused(&mut ana, &format!("SELECT {sql}"));
    }
    // The least and greatest values of chunks are data.
    run(&mut admin, "GRANT INSERT ON pay TO ana");
    assert_eq!(answer(&mut ana, "SELECT table_name FROM sqream_catalog.tables"), "pay");
    assert_eq!(answer(&mut ana, "SELECT long_max FROM sqream_catalog.chunk_columns"), "");
}

#[test]
fn a_monitor_sees_others_statements_and_only_a_superuser_stops_them() {
    let Firm { database, mut admin, mut ana, files: _files } = firm();
    let (id, running) =
        begin(&database, database.log_in(login("cy")).unwrap(), ENDLESS, "Executing");
    super::awaited(&mut admin, &format!("SELECT SHOW_NODE_INFO({id})"));
    let seen = [
        format!("SHOW_SERVER_STATUS() WHERE statementid = {id}"),
        format!("SHOW_CONNECTIONS() WHERE stmt_id = {id}"),
        format!("information_schema.processlist WHERE stmt_id = {id}"),
        format!("information_schema.node_info WHERE stmt_id = {id}"),
        "SHOW_LOCKS()".to_owned(),
    ];
    run(&mut admin, "BEGIN; DELETE FROM pay");
    let sees = |ana: &mut Connection| {
        seen.each_ref().map(|it| answer(ana, &format!("SELECT count(*) > 0 FROM {it}")))
    };
    assert_eq!(sees(&mut ana), ["false"; 5]);
    refused(&mut ana, &format!("SELECT SHOW_NODE_INFO({id})"));
    run(&mut database.connect(), "GRANT monitor TO ana");
    assert_eq!(sees(&mut ana), ["true"; 5]);
    assert_ne!(answer(&mut ana, &format!("SELECT SHOW_NODE_INFO({id})")), "");
    refused(&mut ana, &format!("SELECT STOP_STATEMENT({id})"));
    refused(&mut ana, "SELECT * FROM pay");
    run(&mut database.log_in(login("cy")).unwrap(), &format!("SELECT STOP_STATEMENT({id})"));
    assert!(matches!(running.join().unwrap(), Err(Error::Stopped { role }) if role == "cy"));
}

#[test]
fn roles_last_and_passwords_are_kept_only_as_verifiers() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Database::open(folder.path(), Default::default()).unwrap();
    run(
        &mut open().connect(),
        "CREATE TABLE t AS SELECT 7; CREATE DATABASE other; CREATE ROLE ana; GRANT PASSWORD 'hunter2' TO ana;
         CREATE ROLE idle PASSWORD 'hunter2'; GRANT LOGIN TO ana; GRANT SELECT ON t TO ana",
    );
    let (database, catalog) =
        (open(), std::fs::read(folder.path().join("penstock.catalog")).unwrap());
    let catalog = String::from_utf8_lossy(&catalog);
    assert!(!catalog.contains("hunter2") && catalog.contains(r#"[{"Table":1},"Select","ana"]"#));
    assert!(database.password_verifier("ana").unwrap().starts_with("SCRAM-SHA-256$4096:"));
    assert_eq!(
        ["idle", "nobody", "penstock"].map(|name| database.password_verifier(name)),
        [None, None, None]
    );
    assert_eq!(
        answer(&mut database.log_in(login("ana")).unwrap(), "SELECT *, current_user FROM t"),
        "7 ana"
    );
    let refusal = |login: Login| database.log_in(login).err().unwrap().sqlstate();
    let at = |name: &str| Login { database: Some(name.to_owned()), ..login("ana") };
    assert_eq!([login("idle"), at("other"), at("none")].map(refusal), ["42501", "42501", "3D000"]);
    assert_eq!(
        refusal(Login { settings: vec![("tempPath".into(), "/".into())], ..login("ana") }),
        "42501"
    );
}

#[test]
fn a_superuser_hands_an_object_to_another_owner() {
    let Firm { mut admin, mut ana, files: _files, .. } = firm();
    run(&mut admin, "ALTER ROLE ana NOCREATEDB INHERIT; ALTER VIEW total OWNER TO ana");
    refused(&mut ana, "SELECT * FROM total");
    refused(&mut ana, "ALTER VIEW total OWNER TO penstock");
    run(&mut admin, "ALTER TABLE pay OWNER TO ana; ALTER TABLE pay OWNER TO ana");
    assert_eq!(answer(&mut ana, "SELECT * FROM total"), "7");
    run(&mut ana, "ALTER TABLE pay RENAME name TO owner; ALTER TABLE pay RENAME owner TO name");
    run(&mut admin, "ALTER TABLE pay OWNER TO penstock; ALTER SCHEMA inner_room OWNER TO ana");
    refused(&mut ana, "SELECT * FROM pay");
    run(&mut ana, "DROP SCHEMA inner_room CASCADE");
    assert_eq!(failure(&mut ana, "SET ROLE cy").sqlstate(), "0A000");
}
