//! What each connection and statement is doing, and what each chunk producer has done.
//!
//! There is one set of counters. Every report is a view of it, and reading never holds up a
//! statement.

mod activity;
mod counters;
mod journal;
pub mod log;
pub mod node_info;
pub mod plan_cache;
mod registry;
pub mod status;
mod tree;

pub use activity::{Activity, Claim, Client, Status};
pub use counters::Counters;
pub use node_info::Report;
pub use registry::Monitor;
pub use tree::{ChunkProducer, NodeTree, Sink, Stage};
