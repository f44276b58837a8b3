//! A temporary folder, and what the tests of locations, Parquet and exports ask of a statement.

use std::path::Path;

use penstock::Connection;
use penstock_tests::{query, texts};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    /// A path within it, with no folder made for it.
    pub fn pattern(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    /// A path within it, whose folders are there.
    pub fn path(&self, name: &str) -> String {
        let path = self.pattern(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.pattern(name)).unwrap()
    }

    /// All that a folder within it holds, hidden or not.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.pattern(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|own| own.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// The error of a statement that must fail.
pub fn refusal(connection: &mut Connection, sql: &str) -> String {
    connection.query(sql).and_then(texts).expect_err(sql).to_string()
}

/// A column of the last statement's only node of that type.
pub fn of_node(connection: &mut Connection, node_type: &str, column: &str) -> String {
    let sql = format!(
        "SELECT {column} FROM information_schema.node_info
         WHERE stmt_id = LAST_STATEMENT_ID() AND node_type = '{node_type}'"
    );
    query(connection, &sql).concat().concat()
}

pub fn comment_of(connection: &mut Connection, node_type: &str) -> String {
    of_node(connection, node_type, "comment")
}
