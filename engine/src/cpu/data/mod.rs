//! Rows in flight: batches of lazily decoded vectors, and the loops that run over them.

mod arrays;
mod batch;
mod buffer;
mod lane;
pub mod loops;
mod mask;
mod stored;
#[cfg(test)]
mod tests;
mod vector;

pub use arrays::{pack, unpack};
pub use batch::{Batch, Marked, Picks, Slices};
pub use buffer::Buffer;
pub use lane::Lane;
pub(crate) use lane::{with_lane, with_lanes};
pub use mask::Mask;
pub use stored::{DecodeClock, StoredColumn};
pub use vector::{Values, Vector};

/// The usual size of a batch. A whole number of stored blocks, few enough that a pipeline's
/// vectors stay in the second-level cache, and enough to hide the cost of a step.
pub const BATCH_ROWS: usize = 4 * penstock_storage::BLOCK_ROWS;
