//! A kernel ready to dispatch: its program, and the data that this one use of it needs.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::abi::{LANES, MAX_GRID, MAX_TILE_DEPTH, WORKGROUP_SIZE};
use crate::generate::Builder;
use crate::link::{Block, Instance};
use crate::tree::{Function, Symbol, Type};

#[derive(Debug)]
pub struct Kernel {
    pub program: Program,
    /// The bytes of the uniform `parameters`, as words.
    pub parameters: Vec<u32>,
    /// The pieces of these take the bindings from [`crate::abi::FIRST_MEMORY_BINDING`] on.
    pub memories: Vec<Memory>,
    /// Lists and lookup tables, for one more binding after the memories unless empty.
    pub constants: Vec<u32>,
    /// How many times each span must be dispatched, one round after another.
    pub rounds: u32,
    /// About the most loop turns that one row takes.
    pub(crate) turns_per_row: u32,
}

/// All that decides a kernel's text. Comparing programs is far cheaper than printing them, so
/// they key the cache of compiled kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub(crate) entry: Block,
    pub(crate) parameters: Vec<(Symbol, Type)>,
    pub(crate) bindings: Vec<(Symbol, Access)>,
    pub(crate) privates: Vec<(Symbol, Type)>,
    /// An array of atomics in workgroup memory, and its words.
    pub(crate) tile_table: Option<(Symbol, u32)>,
    pub(crate) functions: Vec<Function>,
    pub(crate) instances: Vec<Instance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

/// An array of words on the device, in as many pieces as it needs bindings.
#[derive(Clone)]
pub struct Memory {
    name: Arc<str>,
    pieces: usize,
    piece_words: u32,
    owner: Arc<dyn Any + Send + Sync>,
}

/// Half of what lavapipe 22 allows all the loops of one invocation.
const TURN_BUDGET: u32 = 32_768;

/// A hand-written kernel, and its grid.
pub type Dispatch = (Kernel, [u32; 2]);

/// A kernel that is not generated, with the memories and parameters that it knows by name. It has
/// at least this many invocations, which it numbers row by row.
pub(crate) fn fixed(
    entry: Block,
    memories: &[(&'static str, &Memory, Access)],
    parameters: &[(&'static str, u32)],
    invocations: u32,
) -> Dispatch {
    let mut builder = Builder::default();
    memories
        .iter()
        .for_each(|&(name, memory, access)| builder.bind_as(name.into(), memory, access));
    parameters.iter().for_each(|&(name, value)| builder.fixed_parameter(name, value));
    let tiles = invocations.div_ceil(WORKGROUP_SIZE);
    (builder.finish(entry), [tiles.min(MAX_GRID), tiles.div_ceil(MAX_GRID)])
}

impl Kernel {
    /// The most blocks that one invocation should go through.
    pub fn max_tile_depth(&self) -> u32 {
        (TURN_BUDGET / LANES / self.turns_per_row.max(1)).clamp(1, MAX_TILE_DEPTH)
    }
}

impl Program {
    /// The WGSL.
    pub fn source(&self) -> String {
        crate::link::link(self)
    }

    /// How each binding from [`crate::abi::FIRST_MEMORY_BINDING`] on is used.
    pub fn bindings(&self) -> impl Iterator<Item = Access> {
        self.bindings.iter().map(|(_, access)| *access)
    }
}

impl Memory {
    /// `owner` is whatever the executor finds the buffers by; an expression that reads the memory
    /// keeps it alive. Every piece but the last has `piece_words`.
    pub fn new(
        name: &str,
        pieces: usize,
        piece_words: u32,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Memory {
        Memory { name: name.into(), pieces, piece_words, owner }
    }

    pub fn pieces(&self) -> usize {
        self.pieces
    }

    pub fn owner(&self) -> &Arc<dyn Any + Send + Sync> {
        &self.owner
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn piece_words(&self) -> u32 {
        self.piece_words
    }
}

impl PartialEq for Memory {
    fn eq(&self, other: &Memory) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({:?}, {} pieces)", self.name, self.pieces)
    }
}
