//! Which files a location stands for, and the columns in their folders' names.

use penstock_tests::{CPU, GPU, connect, query};

use super::folder::{Folder, of_node, refusal};

/// Files that each hold their own name, and patterns with the names that they load, in order.
pub const NAMES: [&str; 9] = [
    "in/b.csv",
    "in/a.csv",
    "in/_c.csv",
    "in/.a.csv",
    "in/_SUCCESS",
    "in/_temporary/d.csv",
    "in/x/e.csv",
    "in/x/y/f.txt",
    "odd [1]/g.csv",
];
pub const PATTERNS: [(&str, &[&str]); 11] = [
    ("in", &["in/a.csv", "in/b.csv", "in/x/e.csv", "in/x/y/f.txt"]),
    ("in/", &["in/a.csv", "in/b.csv", "in/x/e.csv", "in/x/y/f.txt"]),
    ("in/**", &["in/a.csv", "in/b.csv", "in/x/e.csv", "in/x/y/f.txt"]),
    ("in/*", &["in/a.csv", "in/b.csv"]),
    ("in/*.csv", &["in/_c.csv", "in/a.csv", "in/b.csv"]),
    ("in/[ab].c?v", &["in/a.csv", "in/b.csv"]),
    ("in/*/", &["in/x/e.csv", "in/x/y/f.txt"]),
    ("**/x/**/*.*", &["in/x/e.csv", "in/x/y/f.txt"]),
    ("in/.a.csv", &["in/.a.csv"]),
    ("odd [1]/*.csv", &["odd [1]/g.csv"]),
    ("odd [1]", &["odd [1]/g.csv"]),
];

#[test]
fn folders_and_globs_load_in_order() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    NAMES.iter().for_each(|name| folder.write(name, format!("{name}\n")));
    for (pattern, names) in PATTERNS {
        connection.execute("CREATE OR REPLACE TABLE t (path TEXT)").unwrap();
        query(&mut connection, &format!("COPY t FROM '{}'", folder.pattern(pattern)));
        assert_eq!(query(&mut connection, "SELECT * FROM t").concat(), names, "{pattern}");
    }
    for pattern in ["in/*.json", "none/**", "in/a.csv/*", "in/[", "in/z*/*"] {
        let error = refusal(&mut connection, &format!("COPY t FROM '{}'", folder.pattern(pattern)));
        assert!(error.starts_with("no file matches"), "{error}");
    }
}

#[test]
fn other_stores_are_refused_by_name() {
    let mut connection = connect(CPU);
    for scheme in ["hdfs", "gs", "azure"] {
        let expected = format!("a location in {scheme}:// is not supported");
        for sql in ["SELECT * FROM '?://b/a.csv'", "COPY (SELECT 1) TO '?://b/a.csv'"] {
            assert_eq!(refusal(&mut connection, &sql.replace('?', scheme)), expected);
        }
    }
}

#[cfg(unix)]
#[test]
fn a_pipe_and_a_broken_link_are_refused() {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let pipe = folder.path("pipe.csv");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for sql in [format!("SELECT * FROM '{pipe}'"), format!("COPY (SELECT 1) TO '{pipe}'")] {
        assert!(refusal(&mut connection, &sql).contains("it is a pipe or a device"));
    }
    folder.write("in/a.csv", "1\n");
    std::os::unix::fs::symlink("gone", folder.path("in/b.csv")).unwrap();
    let error =
        refusal(&mut connection, &format!("SELECT * FROM read_csv('{}')", folder.path("in")));
    assert!(error.contains("b.csv"), "{error}");
}

fn partitioned() -> Folder {
    let folder = Folder::new();
    for (n, partition) in [
        "year=2023/zip=007/day=2023-05-01/city=New%20York%2FNY",
        "year=2024/zip=120/day=2024-05-01/city=NULL",
        "year=__HIVE_DEFAULT_PARTITION__/zip=120/day=NULL/city=__HIVE_DEFAULT_PARTITION__",
    ]
    .iter()
    .enumerate()
    {
        folder.write(&format!("run=7/{partition}/part.csv"), format!("n\n{n}\n"));
    }
    folder
}

#[test]
fn partitions_become_columns() {
    let (folder, mut connection) = (partitioned(), connect(GPU));
    let files = |options: &str| format!("read_csv('{}'{options})", folder.path("run=7"));
    assert_eq!(
        query(&mut connection, &format!("SELECT * FROM {} ORDER BY n", files(""))),
        [
            ["0", "2023", "007", "2023-05-01", "New York/NY"],
            ["1", "2024", "120", "2024-05-01", "NULL"],
            ["2", "NULL", "120", "NULL", "NULL"]
        ]
    );
    let mut described = |options: &str| {
        let columns = query(&mut connection, &format!("DESCRIBE {}", files(options)));
        columns[1..].iter().map(|column| column[..2].join(" ")).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(described(""), "year BIGINT, zip TEXT, day DATE, city TEXT");
    assert!(described(", hive_partitioning = true").starts_with("run BIGINT, year BIGINT"));
    assert_eq!(described(", hive_partitioning = false"), "");

    let copy = format!("COPY t FROM '{}' (HEADER)", folder.path("run=7"));
    connection.execute("CREATE TABLE t (zip INT, n INT)").unwrap();
    connection.execute(&copy).unwrap();
    assert_eq!(query(&mut connection, "SELECT * FROM t"), [["7", "0"], ["120", "1"], ["120", "2"]]);
    connection.execute("CREATE OR REPLACE TABLE t (zip DATE, n INT)").unwrap();
    let error = refusal(&mut connection, &copy);
    assert!(
        error.contains("part.csv: partition \"zip\": '") && error.ends_with("not a valid DATE"),
        "{error}"
    );
}

#[test]
fn conditions_on_partitions_leave_files_unread() {
    let (folder, mut connection) = (partitioned(), connect(CPU));
    for (condition, rows, files) in [
        ("year = 2024", "1", "1"),
        ("year IS NULL", "1", "1"),
        ("city IS NULL", "1", "1"),
        ("city LIKE 'New%' OR zip <> '120'", "1", "1"),
        ("extract(year FROM day) >= 2023 AND n > 0", "1", "2"),
        ("year = 2023 OR n = 2", "2", "3"),
        ("year = 1999", "0", ""),
    ] {
        let sql =
            format!("SELECT count(*) FROM read_csv('{}') WHERE {condition}", folder.path("run=7"));
        assert_eq!(query(&mut connection, &sql), [[rows]], "{condition}");
        assert_eq!(of_node(&mut connection, "LocateFiles", "rows"), files, "{condition}");
    }
}
