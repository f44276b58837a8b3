//! What the `penstock` command shares with its tests and benchmarks.

pub mod tpch;
