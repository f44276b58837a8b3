//! What PostgreSQL's clients expect of a database: the numbers of its types, and `pg_catalog`.
//!
//! A query of the catalog is planned like any other. [`objects`] lists what the role may see,
//! [`rows`] makes constant rows of that, and each of [`functions`] is a search in a constant
//! map. [`spelling`] turns the syntax that only such queries use into ordinary calls.

mod call;
mod columns;
mod functions;
mod names;
mod objects;
mod privileges;
mod rows;
mod spelling;
mod table;
mod tables;
mod types;

pub(super) use call::Function;
pub use names::identifier;
pub(super) use objects::Objects;
pub(super) use spelling::{respell_source, respelled, unqualify};
pub(super) use table::Table;
pub(crate) use types::spelling;
pub use types::{JSON, PgType, data_type, from_text, type_of};
pub(super) use types::{catalog_type, of_column};
