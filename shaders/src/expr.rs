//! Typed expressions over one row: SQL's operations, and the reads that joins and scans are.
//!
//! Invariants that the generator keeps:
//! - An operation yields NULL if an argument is NULL, unless it says otherwise.
//! - A row fails only if it reaches the operation: NULL arguments, an earlier `And`, `Or` or
//!   `Case` argument that settles the row, and an earlier condition all guard it.
//! - Integers compute in the widest class of arguments and result, and wrap unless checked.
//! - Rows, slots and members are I32s, read as unsigned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::layout::{BitFold, Slab};
use crate::{Memory, Pattern, TextTable};

/// How a value is held. A float travels as the integer of its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Bool,
    I32,
    I64,
    I128,
    /// UTF-8 of up to this many words. In a row it takes one more, for its length.
    Text(u16),
}

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub min: i128,
    pub max: i128,
}

/// Names a value within a pipeline. Never reaches kernel text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var(u64);

#[derive(Clone, Debug)]
pub struct Field {
    pub var: Var,
    /// Any text; the printer cleans it.
    pub name: Arc<str>,
    pub class: Class,
    pub nullable: bool,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub class: Class,
    /// False promises that the value is not NULL wherever it is used.
    pub nullable: bool,
    pub check: Option<Check>,
    /// The last argument is a divisor that may be zero.
    pub checks_divisor: bool,
}

/// An exact result outside `limit` raises `code`.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    pub limit: Range,
    pub code: u32,
}

#[derive(Clone, Debug)]
pub enum Op {
    Column(Var),
    Literal(i128),
    Null,
    /// Raises this code for any row that reaches it.
    Fail(u32),
    /// The row's number in its source.
    Position,
    /// The row's number among those of its submission.
    Ordinal,
    /// `[left, right]`.
    Arithmetic(Arithmetic),
    /// `[a, b, divisor]`: `a * b / divisor`, rounded half away from zero. Unless `wide`, twice
    /// the product and twice the divisor fit 64 bits.
    RoundedRatio {
        wide: bool,
    },
    /// `[low, high, count, factor]`: the 192-bit total in an I128 and an I64, times the factor and
    /// over the count, rounded half away from zero. It saturates.
    WideMean,
    /// `[integer, integer]`.
    Bitwise(BitFold),
    /// `[integer, count]`, both of the result's class, whose width the count is taken modulo.
    Shift {
        is_left: bool,
    },
    /// `[integer or Bool]`: its text.
    Print(Spelling),
    /// `[text]`, or `[float]` for a decimal: the integer or Bool that it spells, within the limit of
    /// the check. Any other raises [`crate::abi::UNDECIDED_FAILURE`], since only the host knows
    /// every spelling and every message. If `is_lenient`, what is surely wrong is NULL instead.
    Read {
        spelling: Spelling,
        is_lenient: bool,
    },
    /// `[integer or Bool]`.
    Convert,
    /// `[integer]`, read as unsigned, in a wider class.
    Unsigned,
    /// `[integer]`: as many of its words as the class has, from this one on.
    Words(u32),
    /// `[a float's bits]`: an integer that orders and equals as SQL says the float does.
    FloatKey,
    FloatFromKey,
    Float(FloatOp),
    /// `[left, right]`: two integers, or two texts, by bytes.
    Compare(Comparison),
    Text(TextOp),
    /// `[integer]`, which lies in `range`, as the ascending `values` do.
    InList {
        values: Arc<[i128]>,
        range: Range,
    },
    /// Three-valued, left to right.
    And,
    Or,
    Not,
    /// Never NULL.
    IsNull,
    /// `[when, then, when, then, ..., otherwise]`.
    Case,
    /// `[value, condition]`: the value where the condition is true, and otherwise NULL.
    OnlyIf,
    /// `[days since 1970]`.
    DatePart(DatePart),
    /// `[index]`: that entry.
    Lookup(Arc<[i64]>),
    /// `[word]`: whether this bit of it is set.
    Bit(u32),
    /// Up to 32 Bools, as the bits of a word.
    Bits,
    /// `[integer]`, read as unsigned: this one of its 31-bit digits.
    Digit(u32),
    /// The integer whose digits are the low 31 bits of the arguments, least significant first.
    FromDigits,
    /// The row's value in a stored column.
    Decode(Slab),
    /// `[row]`: the value at word `row * stride + offset`.
    Load {
        memory: Memory,
        stride: u32,
        offset: u32,
    },
    /// `[index]`: that word, which is then one more. Only for a sink's row number.
    Take(Memory),
    /// `[member]`: whether a bitmap has it.
    Contains(Memory),
    /// `[member]`: how many smaller ones a bitmap has, given the counts from `ranks_word` on.
    Rank {
        memory: Memory,
        ranks_word: u32,
    },
    /// The slot of a hash table that holds the arguments as its digits, or NULL.
    Find {
        memory: Memory,
        slots: u32,
    },
    /// `[number]`: the last of `rows` rows whose ascending I64 at `offset` is at most that.
    Search {
        memory: Memory,
        stride: u32,
        offset: u32,
        rows: u32,
    },
    /// `[value, first, end]`: the first of those ascending items, which have the value's class,
    /// that is not below it; or that is above it, if `past_equals`. Otherwise `end`.
    Bound {
        memory: Memory,
        past_equals: bool,
    },
    /// `[start, first, end]`: `start`, folded with those of a tree's `leaves`. The leaves follow
    /// as many other items, of which item `i` is the fold of items `2i` and `2i + 1`.
    FoldRange {
        memory: Memory,
        leaves: u32,
        fold: RangeFold,
    },
}

/// How an integer or a Bool is written as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Integer,
    /// With this many of its digits after the point.
    Decimal(u8),
    /// Of days since 1970.
    Date,
    /// Of microseconds since 1970.
    Timestamp,
    Bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeFold {
    /// Of signed integers.
    Greatest,
    /// Of doubles.
    FloatSum,
}

/// The result is a single if its class is I32, and a double if it is I64. So are the arguments,
/// unless it says otherwise. A check fails on an infinite result from finite arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Has the sign of the dividend.
    Remainder,
    /// Of one float. The check fails on a negative one.
    SquareRoot,
    /// Of one float.
    Absolute,
    /// One float, as a whole number.
    Whole(Rounding),
    /// `[float of either width]`: the nearest I128, with ties to even. It saturates.
    ToInteger,
    /// From the other width.
    Convert,
    /// `[integer, positive integer]`: the nearest float to their ratio.
    FromRatio,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Down,
    Up,
    TowardZero,
    /// Halves go away from zero.
    Nearest,
}

/// Each takes one text, unless it says otherwise.
#[derive(Clone, Debug)]
pub enum TextOp {
    /// No arguments.
    Literal(String),
    Bytes,
    Characters,
    /// Counts characters.
    Substring {
        skip: u32,
        take: u32,
    },
    Like(Arc<Pattern>),
    /// The texts ascend by bytes.
    InList(Arc<TextTable>),
    /// This one of its runs of [`crate::layout::PIECE_BYTES`] bytes, as an integer.
    Piece(u32),
    /// This one of its words, with the first byte highest, so that words order as texts do.
    OrderedWord(u32),
    /// `[bytes, piece, piece, ...]`: the text that has those.
    FromPieces,
    /// `[bytes, last word, ..., first word]`: the text that has those [`TextOp::OrderedWord`]s.
    FromOrderedWords,
    /// `[index]`: that one of the texts.
    Entry(Arc<TextTable>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// Toward zero.
    Divide,
    /// Has the sign of the dividend.
    Remainder,
    /// Rounds down. The divisor is positive.
    FloorDivide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatePart {
    Year,
    Quarter,
    Month,
    Day,
    DayOfWeek,
    DayOfYear,
}

impl Class {
    pub fn words(self) -> u32 {
        match self {
            Class::Bool | Class::I32 => 1,
            Class::I64 => 2,
            Class::I128 => 4,
            Class::Text(words) => 1 + u32::from(words),
        }
    }

    /// The narrowest integer class that holds every number of this magnitude.
    pub fn holding(magnitude: u128) -> Class {
        match magnitude.checked_ilog2() {
            None | Some(..31) => Class::I32,
            Some(..63) => Class::I64,
            _ => Class::I128,
        }
    }
}

impl Range {
    /// `max - min`, which may pass `i128::MAX`.
    pub fn width(self) -> u128 {
        self.max.abs_diff(self.min)
    }

    pub fn magnitude(self) -> u128 {
        self.min.unsigned_abs().max(self.max.unsigned_abs())
    }

    pub fn class(self) -> Class {
        // The complement of a negative number needs as many bits as the number does.
        let bits = |value: i128| value.max(!value) as u128;
        Class::holding(bits(self.min).max(bits(self.max)))
    }
}

impl Var {
    /// The caller's own numbering, which [`Var::fresh`] never meets.
    pub fn numbered(number: u32) -> Var {
        Var(number.into())
    }

    pub fn fresh() -> Var {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
        Var(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Field {
    /// A new field for the value of `expr`.
    pub fn of(name: &str, expr: &Expr) -> Field {
        Field { var: Var::fresh(), name: name.into(), class: expr.class, nullable: expr.nullable }
    }

    pub fn expr(&self) -> Expr {
        Expr { nullable: self.nullable, ..Expr::new(Op::Column(self.var), [], self.class) }
    }
}

impl Expr {
    /// An operation that cannot fail.
    pub fn new(op: Op, args: impl IntoIterator<Item = Expr>, class: Class) -> Expr {
        let args: Vec<Expr> = args.into_iter().collect();
        let nullable = match &op {
            Op::Null | Op::Fail(_) | Op::OnlyIf | Op::Find { .. } => true,
            Op::Read { is_lenient: true, .. } => true,
            Op::IsNull => false,
            Op::Decode(slab) => slab.format.nullable,
            Op::Case => args.iter().skip(1).step_by(2).chain(args.last()).any(|arg| arg.nullable),
            _ => args.iter().any(|arg| arg.nullable),
        };
        Expr { op, args, class, nullable, check: None, checks_divisor: false }
    }

    /// The low bits of `value` that `class` holds.
    pub fn literal(value: impl Into<i128>, class: Class) -> Expr {
        Expr::new(Op::Literal(value.into()), [], class)
    }

    pub fn position(class: Class) -> Expr {
        Expr::new(Op::Position, [], class)
    }

    /// Wrapping arithmetic with a result of `class`.
    pub fn apply(self, operation: Arithmetic, other: Expr, class: Class) -> Expr {
        Expr::new(Op::Arithmetic(operation), [self, other], class)
    }

    /// This one of its words, least significant first.
    pub fn word(self, index: u32) -> Expr {
        Expr::new(Op::Words(index), [self], Class::I32)
    }

    /// Every bit flipped.
    pub fn complement(self) -> Expr {
        let class = self.class;
        Expr::literal(-1, class).apply(Arithmetic::Subtract, self, class)
    }

    pub fn compare(self, comparison: Comparison, other: Expr) -> Expr {
        Expr::new(Op::Compare(comparison), [self, other], Class::Bool)
    }

    pub fn is_nonzero(self) -> Expr {
        let zero = Expr::literal(0, self.class);
        self.compare(Comparison::NotEqual, zero)
    }

    pub fn convert(self, class: Class) -> Expr {
        if self.class == class { self } else { Expr::new(Op::Convert, [self], class) }
    }

    pub fn is_null(self) -> Expr {
        Expr::new(Op::IsNull, [self], Class::Bool)
    }

    pub fn is_not_null(self) -> Expr {
        self.is_null().negated()
    }

    pub fn negated(self) -> Expr {
        Expr::new(Op::Not, [self], Class::Bool)
    }

    pub fn only_if(self, condition: Expr) -> Expr {
        let class = self.class;
        Expr::new(Op::OnlyIf, [self, condition], class)
    }

    /// `then` where this is true, and `otherwise` where it is false or NULL.
    pub fn choose(self, then: Expr, otherwise: Expr) -> Expr {
        let class = then.class.max(otherwise.class);
        Expr::new(Op::Case, [self, then, otherwise], class)
    }

    /// This value, with `fallback` for NULL. It is computed twice unless it is a column.
    pub fn or_else(self, fallback: impl Into<i128>) -> Expr {
        if !self.nullable {
            return self;
        }
        let fallback = Expr::literal(fallback, self.class);
        self.clone().is_null().choose(fallback, self).never_null()
    }

    /// For a use that only rows with a value reach.
    pub fn never_null(self) -> Expr {
        Expr { nullable: false, ..self }
    }

    pub fn can_fail(&self) -> bool {
        self.check.is_some()
            || self.checks_divisor
            || matches!(self.op, Op::Fail(_))
            || self.args.iter().any(Expr::can_fail)
    }

    /// Calls `visit` for this operation and all below it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.args.iter().for_each(|arg| arg.walk(visit));
    }
}

impl Op {
    pub(crate) fn memory(&self) -> Option<&Memory> {
        match self {
            Op::Decode(Slab { memory, .. })
            | Op::Load { memory, .. }
            | Op::Take(memory)
            | Op::Contains(memory)
            | Op::Rank { memory, .. }
            | Op::Find { memory, .. }
            | Op::Bound { memory, .. }
            | Op::FoldRange { memory, .. }
            | Op::Search { memory, .. } => Some(memory),
            _ => None,
        }
    }
}
