//! What the `penstock` command shares with its tests and benchmarks.

pub mod error;
pub mod serve;
pub mod server;
pub mod settings;
pub mod tpch;
