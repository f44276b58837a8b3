//! The description of one kernel's work: steps that each row goes through, then a sink.
//!
//! There is no source. Rows are the positions of the dispatched spans, and the first step defines
//! their columns from memory, as a join's step defines its payload.

use crate::{Class, Expr, Field, Memory};

#[derive(Clone, Debug)]
pub struct Pipeline<'a> {
    /// At most [`crate::abi::MAX_STEPS`].
    pub steps: Vec<&'a Step>,
    pub sink: &'a Sink,
    /// The rows come from slabs, and are enough to repay compiling for their bit widths.
    pub large_scan: bool,
}

/// Values are computed where they are first needed, so a dropped row decodes only what dropped
/// it. Those that can fail are computed for every row that reaches their step.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// For a comment. Any text.
    pub title: String,
    /// Each may use those before it.
    pub defines: Vec<(Field, Expr)>,
    /// A row goes on only if all are true. One that can fail sees only rows that passed those
    /// before it.
    pub conditions: Vec<Expr>,
    /// Left by each row that passes.
    pub marks: Vec<Mark>,
}

/// Adds a member to a bitmap; NULL adds none. Doing it again changes nothing.
#[derive(Clone, Debug)]
pub struct Mark {
    pub memory: Memory,
    pub member: Expr,
    /// New members count as new keys in the status.
    pub counted: bool,
}

#[derive(Clone, Debug)]
pub enum Sink {
    /// Only counts.
    Discard,
    /// Adds rows in no particular order. Those past `capacity` are counted and not written.
    Append {
        store: Store,
        capacity: u32,
    },
    /// Writes each row as row number `row`.
    Scatter {
        store: Store,
        row: Expr,
    },
    /// Adds a key to a hash table whose slots hold nothing else.
    Insert {
        memory: Memory,
        slots: u32,
        digits: Vec<Expr>,
    },
    /// Adds the key of the slot at each position of `old` to a hash table that lacks it, and copies
    /// the rest of the slot.
    Move {
        old: Memory,
        new: Memory,
        slots: u32,
        stride: u32,
        digits: Vec<Expr>,
    },
    Aggregate(Aggregate),
}

/// Values, and their words within a row of `stride` words.
#[derive(Clone, Debug)]
pub struct Store {
    pub memory: Memory,
    pub stride: u32,
    pub values: Vec<(u32, Expr)>,
}

/// Folds rows into a table of `slots` slots of `stride` words, which start as zeros.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub memory: Memory,
    pub slots: u32,
    pub stride: u32,
    pub address: Address,
    pub staging: Staging,
    pub accumulators: Vec<Accumulator>,
}

#[derive(Clone, Debug)]
pub enum Address {
    /// The slot's number.
    Direct(Expr),
    /// The digits of a key, which the slot starts with.
    Hashed(Vec<Expr>),
}

/// Where rows are folded before the table, so that few groups do not contend for its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staging {
    None,
    /// A copy of a direct table in each invocation's registers, and another in workgroup memory.
    Registers,
    /// A copy of a direct table in workgroup memory.
    Workgroup,
    /// A small hash table in workgroup memory, for the keys that come first. Whether it is used
    /// is data, as it rests on an estimate.
    Cache {
        used: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Accumulator {
    pub fold: Fold,
    /// Their words, end to end, are the value. NULL adds nothing.
    pub values: Vec<Expr>,
    pub offset: u32,
    pub words: u32,
    /// Holds one invocation's result, under [`Staging::Registers`].
    pub partial: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Of signed values, wrapping at the accumulator's words.
    Sum,
    /// Of values read as unsigned.
    Greatest,
    Or,
    Xor,
    /// The sum of doubles, or of products of two, with no rounding: see `exact_sum.wgsl`.
    Exact,
}

impl Step {
    pub fn new(title: impl Into<String>) -> Step {
        Step { title: title.into(), ..Step::default() }
    }

    /// Names a value, so that its uses share one computation.
    pub fn define(&mut self, name: &str, expr: Expr) -> Field {
        let field = Field::of(name, &expr);
        self.defines.push((field.clone(), expr));
        field
    }

    pub fn mark(&mut self, memory: &Memory, member: Expr) {
        self.marks.push(Mark { memory: memory.clone(), member, counted: false });
    }

    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let marked = self.marks.iter().map(|mark| &mark.member);
        self.defines.iter().map(|(_, expr)| expr).chain(&self.conditions).chain(marked)
    }

    /// The storage bindings that it may need.
    pub fn bindings(&self) -> usize {
        let mut memories: Vec<&Memory> = self.marks.iter().map(|mark| &mark.memory).collect();
        for expr in self.exprs() {
            expr.walk(&mut |expr| {
                memories.extend(expr.op.memory().filter(|memory| !memories.contains(memory)));
            });
        }
        memories.iter().map(|memory| memory.pieces()).sum()
    }

    /// How many operations it has.
    pub fn size(&self) -> usize {
        let mut size = 0;
        self.exprs().for_each(|expr| expr.walk(&mut |_| size += 1));
        size
    }
}
