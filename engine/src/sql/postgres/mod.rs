//! What PostgreSQL's clients expect of a database: the numbers of its types, and `pg_catalog`.

mod types;

pub use types::{PgType, data_type, type_of};
