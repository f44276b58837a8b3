//! How data lies in device memory, told as the expressions and sinks that read and write it.
//!
//! Offsets count 32-bit words. An executor allocates and dispatches, and computes no address.

mod groups;
mod index;
mod key;
mod order;
mod rows;
mod slab;
mod text;
mod total;

pub use groups::{Argument, BitFold, Call, Function, GroupLayout};
pub use index::{Addressing, JoinIndex, Located};
pub use key::KeyCode;
pub use order::{SortKey, sort_columns};
pub use rows::{Column, RowLayout};
pub use slab::{BASE_WORDS, Heap, LENGTH_BITS, Slab, SlabFormat};
pub use text::{PIECE_BYTES, text_from_keys, text_keys};
pub use total::Total;
