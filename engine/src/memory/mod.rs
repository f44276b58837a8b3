//! The host's memory, and the work that does not fit in it. `docs/memory.md` is the guide.
//!
//! A statement holds memory in two ways. A [`Reservation`] is for what it is working on, and may be
//! refused. A [`Parked`] batch waits for later, and goes to a spool file when anyone needs its room.
//!
//! Invariant: nothing ever waits for memory, so statements cannot deadlock over it.

mod budget;
mod groups;
mod join;
mod merger;
mod parked;
mod partitioner;
mod residents;
mod spool;
mod wire;

pub use budget::{Allowance, Budget, Reservation};
pub use groups::SpooledGroups;
pub use join::{Intake, SpooledJoin};
pub use merger::{block_rows, merge_runs};
pub use parked::{Parked, Pile, compact, compacted, size_bytes};
pub use partitioner::{MAX_DEPTH, Partitioner, has_shrunk, packed};
pub use residents::Residents;
pub use spool::remove_abandoned;
