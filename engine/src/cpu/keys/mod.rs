//! What joins and Reduce share: keys in one vector, and the tables that number them.
//!
//! However many columns a key has, a [`KeyCodec`] turns it into one of two forms: an integer of up
//! to 64 bits, or a byte string. Two keys are equal exactly when their forms are.

mod bits;
mod codec;
mod hasher;
mod joined;
mod membership;
mod partition;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use bits::with_keys;
pub use bits::{KeyBits, integer_range, zeroed};
pub use codec::{KeyCodec, KeyColumn};
pub use hasher::KeyHasher;
pub use partition::Partitions;
pub use table::{KeyList, KeyTable, byte_keys, digests, hash_keys, prefetch_string};

/// The rows that one thread takes at a time where several work through one long vector.
pub const SLAB_ROWS: usize = 1 << 15;
