//! Typed expressions, and the facts that each operation derives from its arguments.
//!
//! Invariants that both executors keep:
//! - An operation yields NULL if an argument is NULL, unless it says otherwise.
//! - A row fails only if it reaches the operation: NULL arguments, an earlier `And`, `Or` or
//!   `Case` argument that settles the row, and an earlier filter all guard it.
//! - Integer arguments may be of any class, wider or narrower than the result.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::{Class, Facts, Range, Value, types};

/// A column's name, unique within a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Var(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expr {
    pub op: ExprOp,
    pub args: Vec<Expr>,
    #[serde(with = "types::as_text")]
    pub data_type: DataType,
    pub facts: Facts,
    /// The exact integer result may fall outside [`Expr::limit`], which is an overflow error.
    /// When false, wrapping arithmetic in the widest class of arguments and result is exact.
    pub checked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExprOp {
    Column(Var),
    Literal(Value),
    /// `[left, right]`: two integers, or two floats of the result's class. A zero divisor is an
    /// error, and so is an infinite result from finite floats.
    Arithmetic(Arithmetic),
    /// `[a, b, divisor]`, integers: `a * b / divisor` rounded half away from zero. The product
    /// is exact, in [`Expr::product_class`].
    RoundedRatio,
    /// `[integer or Bool]`: the same number under another type.
    Convert,
    /// `[integer or float]`: the nearest float to the argument over 10 to the `scale`.
    ToFloat {
        scale: i8,
    },
    /// `[float]`: an integer of the same width that orders and equals as SQL says the float
    /// does. With -0 made 0 and every NaN made the positive quiet one, it is the float's bits,
    /// with all but the sign flipped if it is negative.
    FloatKey,
    /// `[integer]`: the float whose `FloatKey` this is.
    FloatFromKey,
    /// `[left, right]`: two integers, or two texts, by bytes.
    Compare(Comparison),
    /// `[integer or text]`: whether it is among the values, which are sorted, distinct and
    /// not NULL. An integer value lies within the argument's range.
    InList(Arc<[Value]>),
    /// Three-valued, over two or more arguments, left to right.
    And,
    Or,
    Not,
    /// `[any]`: never NULL.
    IsNull,
    /// `[when, then, when, then, ..., otherwise]`. A NULL condition counts as false.
    Case,
    /// `[days since 1970]`, in the proleptic Gregorian calendar.
    DatePart(DatePart),
    /// `[text]`: SQL's LIKE, with `\` as the escape.
    Like(String),
    /// `[index]`: that entry of the table, as a Bool, I32 or I64. Every index that is not NULL
    /// is within the table.
    Lookup(Arc<[i64]>),
    /// `[code]`: the text that it stands for.
    Decode,
    /// Anything that `borrowed::Call` computes. It sees NULL arguments, and may fail.
    Call(Callee),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// Truncates integers toward zero.
    Divide,
    /// Has the sign of the dividend.
    Remainder,
    /// Rounds down. The divisor is a positive integer literal.
    FloorDivide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DatePart {
    Year,
    Quarter,
    Month,
    Day,
    /// Sunday is 0.
    DayOfWeek,
    /// 1 January is 1.
    DayOfYear,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Callee {
    /// A function of the library, by name.
    Function { name: String, volatile: bool },
    /// A binary operator of DataFusion's, as it prints.
    Operator(String),
    /// `[text, pattern]`.
    Like { case_insensitive: bool },
    /// To the expression's type. `lenient` gives NULL where the cast would fail.
    Cast { lenient: bool },
    /// `[text]`: the same text, or an error if it has more characters than this.
    LimitLength(u32),
    /// An error with this message, for any row that reaches it.
    Fail(String),
}

impl Callee {
    fn can_fail(&self, args: &[Expr]) -> bool {
        const TAKE_ANY_TEXT: [&str; 13] = [
            "crc64",
            "btrim",
            "character_length",
            "concat",
            "ends_with",
            "lower",
            "ltrim",
            "octet_length",
            "reverse",
            "rtrim",
            "starts_with",
            "strpos",
            "upper",
        ];
        match self {
            Callee::Function { name, .. } if name == "substr" => {
                !args[1..].iter().all(|arg| Range::new(0, i32::MAX.into()).covers(arg.range()))
            }
            Callee::Function { name, .. } => !TAKE_ANY_TEXT.contains(&name.as_str()),
            Callee::Operator(symbol) => !["=", "||"].contains(&symbol.as_str()),
            Callee::Like { .. } => args[1].as_literal().is_none(),
            Callee::Cast { lenient } => !lenient,
            Callee::LimitLength(_) | Callee::Fail(_) => true,
        }
    }
}

impl Comparison {
    /// The comparison that holds with the operands swapped.
    pub fn swapped(self) -> Comparison {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            Comparison::Greater => Comparison::Less,
            Comparison::GreaterOrEqual => Comparison::LessOrEqual,
            symmetric => symmetric,
        }
    }

    pub fn negated(self) -> Comparison {
        match self {
            Comparison::Equal => Comparison::NotEqual,
            Comparison::NotEqual => Comparison::Equal,
            Comparison::Less => Comparison::GreaterOrEqual,
            Comparison::LessOrEqual => Comparison::Greater,
            Comparison::Greater => Comparison::LessOrEqual,
            Comparison::GreaterOrEqual => Comparison::Less,
        }
    }
}

impl Expr {
    /// Applies `op`, deriving the result's facts from the arguments'.
    pub fn new(op: ExprOp, args: Vec<Expr>, data_type: DataType) -> Expr {
        let nullable = match &op {
            ExprOp::Literal(value) => *value == Value::Null,
            ExprOp::IsNull => false,
            ExprOp::Case => case_results(&args).any(|result| result.facts.nullable),
            ExprOp::Call(_) | ExprOp::Column(_) => true,
            _ => args.iter().any(|arg| arg.facts.nullable),
        };
        let mut facts = Facts::of_type(&data_type, nullable);
        let mut checked = false;
        if let (ExprOp::Literal(Value::Int(value)), Some(range)) = (&op, &mut facts.range) {
            // Ten to the 38 is a factor and a bound, although no type holds it.
            *range = Range::point(*value);
        } else if let Some(limit) = facts.range {
            let exact = exact_range(&op, &args, limit);
            checked = exact.is_none_or(|exact| !limit.covers(exact));
            facts.range = Some(exact.map_or(limit, |exact| exact.clamp(limit)));
        }
        Expr { op, args, data_type, facts, checked }
    }

    pub fn class(&self) -> Class {
        self.facts.class(&self.data_type)
    }

    /// The range of an integer or a Bool.
    pub fn range(&self) -> Range {
        self.facts.range.unwrap_or(Range::new(0, 1))
    }

    /// What an exact result must lie within, when `checked`.
    pub fn limit(&self) -> Range {
        types::limit(&self.data_type).unwrap_or(Range::new(0, 1))
    }

    /// For `RoundedRatio`: a class that holds the product and the divisor, each doubled.
    /// `None` if that takes 256 bits.
    pub fn product_class(&self) -> Option<Class> {
        let [a, b, divisor] = [0, 1, 2].map(|index| self.args[index].range().magnitude());
        let widest = a.checked_mul(b)?.max(divisor).max(a).max(b).checked_mul(2)?;
        Some(Range::new(-widest, widest).class())
    }

    /// Whether this operation, apart from its arguments, may divide by zero.
    pub fn may_divide_by_zero(&self) -> bool {
        let divides = matches!(
            self.op,
            ExprOp::Arithmetic(Arithmetic::Divide | Arithmetic::Remainder) | ExprOp::RoundedRatio
        );
        divides && self.args.last().is_some_and(|divisor| divisor.range().contains(0))
    }

    /// Whether any row could make this expression an error.
    pub fn can_fail(&self) -> bool {
        self.any(&|expr| match expr.op {
            ExprOp::Call(ref callee) => callee.can_fail(&expr.args),
            ExprOp::Arithmetic(_) if expr.class().is_float() => true,
            ExprOp::ToFloat { .. } => expr.args[0].class() == Class::F64,
            _ => expr.checked || expr.may_divide_by_zero(),
        })
    }

    /// Whether two evaluations on one row may differ.
    pub fn is_volatile(&self) -> bool {
        self.any(&|expr| matches!(expr.op, ExprOp::Call(Callee::Function { volatile: true, .. })))
    }

    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    /// Calls `visit` for each mention of a column.
    pub fn for_each_var(&self, visit: &mut impl FnMut(Var)) {
        if let ExprOp::Column(var) = self.op {
            visit(var);
        }
        self.args.iter().for_each(|arg| arg.for_each_var(visit));
    }

    pub fn as_var(&self) -> Option<Var> {
        match self.op {
            ExprOp::Column(var) => Some(var),
            _ => None,
        }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        match &self.op {
            ExprOp::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_integer(&self) -> Option<i128> {
        match self.op {
            ExprOp::Literal(Value::Int(value)) if self.class().is_integer() => Some(value),
            _ => None,
        }
    }
}

fn case_results(args: &[Expr]) -> impl Iterator<Item = &Expr> {
    args.iter().skip(1).step_by(2).chain(args.last())
}

/// The range of the mathematically exact result, or `None` if it may pass 128 bits.
fn exact_range(op: &ExprOp, args: &[Expr], limit: Range) -> Option<Range> {
    let arg = |index: usize| args[index].range();
    match op {
        ExprOp::Literal(_) => Some(Range::point(0)),
        ExprOp::Arithmetic(Arithmetic::Add) => arg(0).combine(arg(1), i128::checked_add),
        ExprOp::Arithmetic(Arithmetic::Subtract) => arg(0).combine(arg(1), i128::checked_sub),
        ExprOp::Arithmetic(Arithmetic::Multiply) => arg(0).combine(arg(1), i128::checked_mul),
        ExprOp::Arithmetic(Arithmetic::Divide) => quotient_range(arg(0), arg(1)),
        ExprOp::Arithmetic(Arithmetic::FloorDivide) => {
            arg(0).combine(arg(1), i128::checked_div_euclid)
        }
        ExprOp::Arithmetic(Arithmetic::Remainder) => {
            let largest = (arg(1).magnitude() - 1).max(0);
            Some(arg(0).union(Range::point(0)).clamp(Range::new(-largest, largest)))
        }
        ExprOp::RoundedRatio => {
            let truncated = quotient_range(arg(0).combine(arg(1), i128::checked_mul)?, arg(2))?;
            truncated.combine(Range::new(-1, 1), i128::checked_add)
        }
        ExprOp::Convert => Some(arg(0)),
        ExprOp::Case => case_results(args)
            .filter(|result| result.as_literal() != Some(&Value::Null))
            .map(Expr::range)
            .reduce(Range::union)
            .or(Some(Range::point(0))),
        ExprOp::DatePart(part) => Some(match part {
            // Generous by a year either way, which spares a calendar here.
            DatePart::Year => {
                let year = |days: i128| 1970 + (days * 400).div_euclid(146_097);
                Range::new(year(arg(0).min) - 1, year(arg(0).max) + 1)
            }
            DatePart::Quarter => Range::new(1, 4),
            DatePart::Month => Range::new(1, 12),
            DatePart::Day => Range::new(1, 31),
            DatePart::DayOfWeek => Range::new(0, 6),
            DatePart::DayOfYear => Range::new(1, 366),
        }),
        ExprOp::Lookup(table) => {
            let points = table.iter().map(|&entry| Range::point(entry.into()));
            points.reduce(Range::union).or(Some(Range::point(0)))
        }
        _ => Some(limit),
    }
}

fn quotient_range(dividend: Range, divisor: Range) -> Option<Range> {
    // The extremes lie at the ends of the divisor's negative and positive parts.
    let negative = (divisor.min < 0).then(|| Range::new(divisor.min, divisor.max.min(-1)));
    let positive = (divisor.max > 0).then(|| Range::new(divisor.min.max(1), divisor.max));
    let mut result: Option<Range> = None;
    for part in negative.into_iter().chain(positive) {
        let quotient = dividend.combine(part, i128::checked_div)?;
        result = Some(result.map_or(quotient, |result| result.union(quotient)));
    }
    result.or(Some(Range::point(0)))
}
