//! The embedding API: a [`Database`], its [`Connection`]s, and each statement's [`Rows`].

mod connection;
mod database;
mod devices;
mod rows;
mod run;

pub use connection::{BatchSource, Canceller, Connection};
pub use database::Database;
pub use rows::Rows;
