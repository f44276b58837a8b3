//! The embedding API: a [`Database`], its [`Connection`]s, and each statement's [`Rows`].

mod connection;
mod database;
mod devices;
mod export;
mod job;
mod keys;
mod load;
mod rows;
mod run;
mod session;
mod upkeep;
mod writes;

pub use connection::{BatchSource, Canceller, Connection, Watcher};
pub use database::Database;
pub use rows::Rows;
