//! The embedding API: a [`Database`], its [`Connection`]s, and each statement's [`Rows`].

mod analyze;
mod configure;
mod connection;
mod database;
mod describe;
mod devices;
mod experience;
mod explain;
mod export;
mod job;
mod keys;
mod load;
mod queue;
mod reuse;
mod rows;
mod run;
mod serving;
mod session;
mod transaction;
mod upkeep;
mod writes;

pub use connection::{BatchSource, Canceller, Connection, TransactionState, Watcher};
pub use database::Database;
pub use describe::Description;
pub use rows::Rows;
pub use serving::Login;
