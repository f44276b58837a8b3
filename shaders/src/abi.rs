//! What the host and the kernels must agree on, declared once here and emitted as WGSL.
//!
//! Every kernel has the uniform `parameters` at binding 0, the uniform `spans` at 1 and the
//! storage buffer `status` at 2. Its memories follow, in the order of [`crate::Kernel::memories`].

use bytemuck::{Pod, Zeroable};

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: u32 = $value;)*
        pub(crate) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    WORKGROUP_SIZE = 256;
    LANES = 32;
    BLOCK_ROWS = 1024;
    /// The most spans in one dispatch.
    MAX_SPANS = 64;
    /// The most workgroups along one axis that every device takes.
    MAX_GRID = 65535;
    /// How many items of a prefix sum one invocation adds up.
    FAN_OUT = 32;
    /// The digits of a radix sort, and the invocations of its workgroups.
    RADIX = WORKGROUP_SIZE;
    /// The entries that one workgroup of a radix sort takes.
    RADIX_TILE = RADIX * RADIX / 32;
    /// An exact sum of doubles: its flags, then every exponent with room for 2^64 terms.
    EXACT_SUM_WORDS = 1 + (2045 + 53 + 64) / 32 + 1;
    /// The same, of products of two.
    EXACT_PRODUCT_WORDS = 1 + (2 * (2045 + 53) + 64) / 32 + 1;
    /// At half load, the chance that a key needs more probes is about 1 in 10^21.
    MAX_PROBES = 256;
    NO_SLOT = u32::MAX;
    DIGIT_BITS = 31;
    DIGIT_TAKEN = 1 << DIGIT_BITS;
    /// Holds any number or timestamp as text.
    PRINTED_WORDS = 11;
    /// The greatest code that a row raised: [`DIVISION_BY_ZERO`] or a [`crate::Check`]'s.
    STATUS_FAILURE = 0;
    /// Set if the driver ended a loop early. Nothing else that the kernel wrote can be believed.
    STATUS_CUT_SHORT = 1;
    STATUS_TABLE_FULL = 2;
    /// The rows that [`crate::Sink::Append`] was given, whether or not they fitted.
    STATUS_APPENDED = 3;
    /// The keys that the sink's table did not have before.
    STATUS_NEW_KEYS = 4;
    /// From here, a word for each step: the rows that it kept, if it has conditions.
    STATUS_KEPT = 5;
    STATUS_WORDS = 32;
}

pub const PARAMETERS_BINDING: u32 = 0;
pub const SPANS_BINDING: u32 = 1;
pub const STATUS_BINDING: u32 = 2;
pub const FIRST_MEMORY_BINDING: u32 = 3;
/// The storage bindings that a pipeline may need besides its own memories: status and constants.
pub const RESERVED_BINDINGS: usize = 2;
pub const MAX_STEPS: usize = (STATUS_WORDS - STATUS_KEPT) as usize;
pub const DIVISION_BY_ZERO: u32 = 1;
/// Raised by [`crate::Op::Read`]. It outranks the other codes, which its wrong value may have caused.
pub const UNDECIDED_FAILURE: u32 = u32::MAX;
/// The blocks that a workgroup has in hand at once.
pub const TILE_WIDTH: u32 = WORKGROUP_SIZE / LANES;
/// The most blocks that one invocation goes through.
pub const MAX_TILE_DEPTH: u32 = 16;
/// The words of workgroup memory for partial aggregates. Every device has 16 KiB in all.
pub const TILE_TABLE_WORDS: u32 = 3968;

macro_rules! span {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Consecutive rows for a dispatch to go through. Row `y` of its grid takes span `y`.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct Span {
            $($(#[$doc])* pub $name: u32,)*
        }
        pub(crate) const SPAN_MEMBERS: &[&str] = &[$(stringify!($name)),*];
    };
}

span! {
    /// Where the rows start in the slabs.
    first_block,
    rows,
    /// [`crate::Op::Position`] of the first row.
    position_low,
    position_high,
    /// [`crate::Op::Ordinal`] of the first row.
    ordinal,
    /// The blocks for each workgroup: [`TILE_WIDTH`] times the depth.
    tile_blocks,
    /// Which of the kernel's [`crate::Kernel::rounds`] this is.
    round,
    padding,
}
