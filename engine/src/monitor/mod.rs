//! What each statement's chunk producers have done, while it runs and afterwards.
//!
//! There is one set of counters. Every report is a view of it, and reading never holds up a
//! statement.

mod counters;
mod history;
pub mod node_info;
mod tree;

pub use counters::Counters;
pub use history::History;
pub use node_info::Report;
pub use tree::{NodeTree, Sink, Stage};
