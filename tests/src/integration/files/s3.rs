//! S3, on a server that each test starts on loopback. Every statement names its endpoint and keys.

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use penstock_tests::{CPU, connect, query};
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;

use super::export::{COLUMNS, contents, every_type};
use super::folder::{Folder, of_node, refusal};
use super::locations::{NAMES, PATTERNS};

const SECRET: &str = "the-right-secret";

/// It has one bucket, `data`.
struct Server {
    /// Dropping it stops the server.
    _runtime: tokio::runtime::Runtime,
    folder: Folder,
    endpoint: String,
}

impl Server {
    fn start() -> Server {
        let folder = Folder::new();
        std::fs::create_dir(folder.path("data")).unwrap();
        let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(folder.path("")).unwrap());
        service.set_auth(SimpleAuth::from_single("id", SECRET));
        let (service, runtime) = (service.build(), tokio::runtime::Runtime::new().unwrap());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let builder = Builder::new(TokioExecutor::new());
                tokio::spawn(
                    builder.serve_connection(TokioIo::new(socket), service.clone()).into_owned(),
                );
            }
        });
        Server { _runtime: runtime, folder, endpoint }
    }

    fn access(&self) -> String {
        format!("aws_endpoint = '{}', aws_id = 'id', aws_secret = '{SECRET}'", self.endpoint)
    }

    /// What follows FROM or TO in a COPY.
    fn copied(&self, key: &str, options: &str) -> String {
        format!("'s3://data/{key}' ({}{options})", self.access())
    }
}

#[test]
fn every_format_goes_out_and_comes_back() {
    let (server, mut connection) = (Server::start(), connect(CPU));
    every_type(&mut connection);
    for (key, options) in [
        ("a b+é%41.csv", ""),
        ("in/a.json.zst", ""),
        ("a.parquet", ""),
        ("parts", ", FORMAT parquet"),
    ] {
        let split =
            if key == "parts" { ", ENFORCE_SINGLE_FILE false, MAX_FILE_SIZE 2000" } else { "" };
        query(
            &mut connection,
            &format!("COPY t TO {}", server.copied(key, &format!("{options}{split}"))),
        );
        connection.execute(&format!("CREATE OR REPLACE TABLE back ({COLUMNS})")).unwrap();
        query(&mut connection, &format!("COPY back FROM {}", server.copied(key, options)));
        assert_eq!(contents(&mut connection, "back"), contents(&mut connection, "t"), "{key}");
    }
    assert!(server.folder.names("data/parts").len() > 1);
    let again = server.copied("parts", ", ENFORCE_SINGLE_FILE false");
    assert!(
        refusal(&mut connection, &format!("COPY t TO {again}")).contains("holds files already")
    );

    query(
        &mut connection,
        &format!("COPY (SELECT 1 WHERE false) TO {}", server.copied("empty.csv", "")),
    );
    assert_eq!(server.folder.read("data/empty.csv"), "");
    let consumed = server.copied("a.parquet", ", DELETE_SOURCE_ON_SUCCESS");
    assert_eq!(connection.execute(&format!("COPY back FROM {consumed}")).unwrap(), 13);
    assert!(!server.folder.names("data").contains(&"a.parquet".to_owned()));
}

#[test]
fn a_large_file_takes_several_requests_each_way() {
    let (server, mut connection) = (Server::start(), connect(CPU));
    let rows =
        "SELECT i, repeat(md5(CAST(i AS TEXT)), 100) AS text FROM generate_series(1, 3000) g (i)";
    for (key, function) in [("a.csv", "read_csv"), ("a.parquet", "read_parquet")] {
        let options = if key == "a.csv" { ", HEADER" } else { ", COMPRESSION none" };
        query(&mut connection, &format!("COPY ({rows}) TO {}", server.copied(key, options)));
        let file = format!("{function}('s3://data/{key}', {})", server.access());
        let sql =
            format!("SELECT sum(i) FROM {file} WHERE text = repeat(md5(CAST(i AS TEXT)), 100)");
        assert_eq!(query(&mut connection, &sql), [["4501500"]]);
    }
}

#[test]
fn globs_and_partitions_are_as_on_a_disk() {
    let (server, mut connection) = (Server::start(), connect(CPU));
    NAMES.iter().for_each(|name| server.folder.write(&format!("data/{name}"), format!("{name}\n")));
    for (pattern, names) in PATTERNS {
        connection.execute("CREATE OR REPLACE TABLE t (path TEXT)").unwrap();
        query(&mut connection, &format!("COPY t FROM {}", server.copied(pattern, "")));
        assert_eq!(query(&mut connection, "SELECT * FROM t").concat(), names, "{pattern}");
    }
    server.folder.write("data/sales/city=A%2FB/a.csv", "n\n1\n");
    server.folder.write("data/sales/city=C/a.csv", "n\n2\n");
    let sql =
        format!("SELECT * FROM read_csv('s3://data/sales', {}) WHERE city < 'C'", server.access());
    assert_eq!(query(&mut connection, &sql), [["1", "A/B"]]);
    assert_eq!(of_node(&mut connection, "LocateFiles", "rows"), "1");
}

#[test]
fn errors_name_the_cause_and_no_secret() {
    let (server, mut connection) = (Server::start(), connect(CPU));
    server.folder.write("data/a.csv", "n\n1\n");
    let read =
        |location: &str| format!("SELECT * FROM read_csv('{location}', {})", server.access());
    let wrong = |sql: String| sql.replace(SECRET, "the-wrong-secret");
    let late = "SELECT 1 / (9 - i) FROM generate_series(1, 9) g (i)";
    for (sql, cause) in [
        (wrong(read("s3://data/a.csv")), "refused access (SignatureDoesNotMatch)"),
        (wrong(format!("COPY (SELECT 1) TO {}", server.copied("b.csv", ""))), "refused access"),
        (read("s3://data/b.csv"), "no file matches 's3://data/b.csv'"),
        (read("s3://absent/*.csv"), "has no such bucket"),
        (read("s3://id:a-secret@data/a.csv"), "an S3 location is s3://bucket/path"),
        (read("s3://data/a.csv").replace("http://", "http://id:a-secret@"), "AWS_ENDPOINT takes"),
        (
            read("s3://data/a.csv").replace("aws_id", "aws_region = 'a/b', aws_id"),
            "AWS_REGION takes",
        ),
        (format!("COPY ({late}) TO {}", server.copied("a.csv", "")), "division by zero"),
    ] {
        let error = refusal(&mut connection, &sql);
        assert!(error.contains(cause) && !error.contains("-secret"), "{error}");
    }
    assert_eq!(server.folder.names(""), ["data"], "no upload is left open");
    assert_eq!(query(&mut connection, &read("s3://data/a.csv")), [["1"]]);
    let nodes = query(&mut connection, "SELECT * FROM information_schema.node_info");
    assert!(!nodes.concat().concat().contains("-secret"));

    // Bound and not listening, so that connections are refused and the port stays ours.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("http://{}", closed.local_addr().unwrap());
    let error =
        refusal(&mut connection, &read("s3://data/a.csv").replace(&server.endpoint, &endpoint));
    assert!(error.contains(&format!("the request to {endpoint} failed")), "{error}");
}
