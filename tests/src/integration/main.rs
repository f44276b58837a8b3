//! Every integration test, in one binary. Those on the GPU fail if there is no adapter.

mod api;
mod changes;
mod clustering;
mod files;
mod gpu;
mod limits;
mod node_info;
mod operation;
mod random;
mod spooling;
mod sql;
mod statistics;
mod talk;
mod tpch;
mod tuning;
