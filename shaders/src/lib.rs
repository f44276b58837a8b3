//! Penstock's WGSL blocks, and the generator that wires them into one kernel per pipeline.
//!
//! A [`Pipeline`] describes the work. [`generate`] turns it into a small typed tree, one printer
//! turns the tree into text, and the linker adds the hand-written blocks that the text calls.
//! [`layout`] says how rows, columns and tables lie in device memory, as expressions that read
//! and write them.
//!
//! Invariant: a value reaches kernel text only through its class; literals, lists, bases and
//! sizes travel as data. Kernels need nothing beyond 64-bit integers and 32-bit atomics.
//! This crate knows nothing of SQL or of a device.

pub mod abi;
mod expr;
mod generate;
mod kernel;
pub mod layout;
mod like;
mod link;
mod pipeline;
mod prefix_sum;
mod print;
mod sort;
mod text_table;
mod tree;
mod validate;

pub use expr::{
    Arithmetic, Check, Class, Comparison, DatePart, Expr, Field, FloatOp, Op, Range, RangeFold,
    Rounding, Spelling, TextOp, Var,
};
pub use generate::generate;
pub use kernel::{Access, Dispatch, Kernel, Memory, Program};
pub use like::Pattern;
pub use pipeline::{
    Accumulator, Address, Aggregate, Fold, Mark, Pipeline, Sink, Staging, Step, Store,
};
pub use prefix_sum::{Items, PrefixSum};
pub use sort::{Order, RadixMemory, Sort};
pub use text_table::TextTable;
pub use validate::{Error, validate};
