//! How data lies in device memory, told as the expressions and sinks that read and write it.
//!
//! Offsets count 32-bit words. An executor allocates and dispatches, and computes no address.

mod groups;
mod index;
mod key;
mod rows;
mod slab;
mod text;

pub use groups::{Argument, Call, Function, GroupLayout};
pub use index::{Addressing, JoinIndex, Located};
pub use key::KeyCode;
pub use rows::{Column, RowLayout};
pub use slab::{BASE_WORDS, Heap, LENGTH_BITS, Slab, SlabFormat};
pub use text::{PIECE_BYTES, text_from_keys, text_keys};
