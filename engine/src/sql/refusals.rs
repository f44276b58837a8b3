//! Names the constructs of PostgreSQL's that the parser cannot read, so that they are not reported as
//! mistakes of syntax.

use super::statements::Reader;
use crate::Error;

/// The words that each starts with, and its name.
const UNREAD: [(&str, &str); 16] = [
    ("GROUP BY DISTINCT", "GROUP BY DISTINCT"),
    ("BETWEEN SYMMETRIC", "BETWEEN SYMMETRIC"),
    ("BETWEEN ASYMMETRIC", "BETWEEN ASYMMETRIC"),
    (") CYCLE", "CYCLE in a recursive query"),
    (") SEARCH", "SEARCH in a recursive query"),
    (") FOLLOWING", "a frame's offset that is not a literal"),
    (") PRECEDING", "a frame's offset that is not a literal"),
    ("INSERT DEFAULT VALUES", "MERGE with DEFAULT VALUES"),
    ("OVERRIDING", "OVERRIDING"),
    ("WITH NO DATA", "WITH NO DATA"),
    ("INCLUDING", "LIKE with INCLUDING"),
    ("NULLS NOT DISTINCT", "NULLS NOT DISTINCT"),
    ("GENERATED ALWAYS AS (", "a generated column"),
    ("ON COMMIT", "ON COMMIT"),
    ("DEFERRABLE", "DEFERRABLE"),
    ("PARTITION BY RANGE", "a partitioned table"),
];

/// `error`, unless it is one of syntax and `sql` has such a construct.
pub fn named(error: Error, sql: &str) -> Error {
    let (Error::Syntax { .. }, Ok(mut reader)) = (&error, Reader::new(sql)) else { return error };
    loop {
        if let Some((_, name)) = UNREAD.iter().find(|(words, _)| reader.sees(words)) {
            return Error::unsupported(*name);
        }
        if !reader.skip() {
            return error;
        }
    }
}
