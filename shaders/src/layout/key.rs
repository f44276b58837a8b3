//! Keys as codes: unsigned numbers from 0, which index a table or split into a hash key's digits.

use crate::abi::DIGIT_BITS;
use crate::{Arithmetic, Class, Comparison, Expr, Op, Range};

/// A value's code is its distance from the least, plus one if NULL takes code 0.
#[derive(Clone, Copy, Debug)]
pub struct KeyCode {
    range: Range,
    nullable: bool,
}

impl KeyCode {
    /// A nullable key's range is not all 128-bit integers.
    pub fn new(range: Range, nullable: bool) -> KeyCode {
        KeyCode { range, nullable }
    }

    fn greatest(self) -> u128 {
        self.range.width() + u128::from(self.nullable)
    }

    /// How many codes there are, saturating.
    pub fn count(self) -> u64 {
        u64::try_from(self.greatest()).unwrap_or(u64::MAX).saturating_add(1)
    }

    /// Either the code is not negative in this class, or it wraps just as the values do.
    pub fn class(self) -> Class {
        let class = Class::holding(self.greatest());
        if self.nullable { class } else { class.min(self.range.class()) }
    }

    pub fn digit_count(self) -> u32 {
        self.greatest().checked_ilog2().unwrap_or(0) / DIGIT_BITS + 1
    }

    /// The value that code 0 would have.
    fn origin(self) -> Expr {
        let origin = self.range.min.wrapping_sub(self.nullable.into());
        Expr::literal(origin, self.class().max(self.range.class()))
    }

    /// The code of `key`, a column whose values are in the range.
    pub fn encode(self, key: Expr) -> Expr {
        let code = key.clone().apply(Arithmetic::Subtract, self.origin(), self.class());
        if !self.nullable {
            return code;
        }
        key.is_null().choose(Expr::literal(0, self.class()), code).never_null()
    }

    /// The code of `key`, a column, or NULL if it is outside the range.
    pub fn encode_if_within(self, key: Expr) -> Expr {
        let end = |value| Expr::literal(value, self.range.class());
        let above = key.clone().compare(Comparison::GreaterOrEqual, end(self.range.min));
        let below = key.clone().compare(Comparison::LessOrEqual, end(self.range.max));
        self.encode(key).only_if(above).only_if(below)
    }

    /// The value of `code`, a column.
    pub fn decode(self, code: Expr, class: Class) -> Expr {
        let value = code.clone().apply(Arithmetic::Add, self.origin(), self.range.class());
        let value = value.convert(class);
        if self.nullable { value.only_if(code.is_nonzero()) } else { value }
    }

    /// The digits of `code`, a column.
    pub fn digits(self, code: Expr) -> impl Iterator<Item = Expr> {
        (0..self.digit_count()).map(move |at| Expr::new(Op::Digit(at), [code.clone()], Class::I32))
    }
}
