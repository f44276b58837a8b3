//! What the tests of CSV and JSON share.

use penstock::Connection;
use penstock_tests::{CPU, connect, texts};
use tempfile::TempDir;

/// A connection, and a folder whose path stands in statements and messages as `@`.
pub struct Desk {
    pub connection: Connection,
    pub folder: TempDir,
    pub notices: Vec<String>,
}

impl Desk {
    pub fn new() -> Desk {
        Desk { connection: connect(CPU), folder: tempfile::tempdir().unwrap(), notices: Vec::new() }
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        self.hidden(&std::fs::read_to_string(self.folder.path().join(name)).unwrap())
    }

    fn hidden(&self, text: &str) -> String {
        text.replace(self.folder.path().to_str().unwrap(), "@")
    }

    /// Rows as lines, with `|` between their values; or the error.
    pub fn attempt(&mut self, sql: &str) -> Result<String, String> {
        let sql = sql.replace('@', self.folder.path().to_str().unwrap());
        let rows = self.connection.query(&sql).and_then(|rows| {
            self.notices = rows.notices().iter().map(|notice| self.hidden(notice)).collect();
            texts(rows)
        });
        let rows = rows.map_err(|error| self.hidden(&error.to_string()))?;
        Ok(self.hidden(&rows.iter().map(|row| row.join("|")).collect::<Vec<_>>().join("\n")))
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> String {
        self.attempt(sql).unwrap_or_else(|error| panic!("{error}, in:\n{sql}"))
    }

    #[track_caller]
    pub fn refuses(&mut self, sql: &str, words: &[&str]) {
        let error = self.attempt(sql).expect_err(sql);
        assert!(words.iter().all(|word| error.contains(word)), "{error}\nlacks one of {words:?}");
    }
}
