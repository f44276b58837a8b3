//! Sums of integers that may pass 128 bits, and the results that SQL makes of them.

use crate::{Arithmetic, Check, Class, Comparison, Expr, Op};

/// A signed number of 192 bits.
pub struct Total {
    /// An I128.
    pub(super) low: Expr,
    /// An I64.
    pub(super) high: Expr,
}

impl Total {
    /// `low + high * 2^64`, of two I128 columns that are far from its limits.
    pub fn of_halves(low: Expr, high: Expr) -> Total {
        let upper_half = |value| Expr::new(Op::Words(2), [value], Class::I64);
        let unit = Expr::literal(1_i128 << 64, Class::I128);
        let shifted = high.clone().apply(Arithmetic::Multiply, unit, Class::I128);
        Total {
            low: shifted.apply(Arithmetic::Add, low.clone(), Class::I128),
            high: upper_half(high.apply(Arithmetic::Add, upper_half(low), Class::I128)),
        }
    }

    /// Without a check, it fits `class`.
    pub fn sum(self, check: Option<Check>, class: Class) -> Expr {
        if check.is_none() {
            return self.low.convert(class);
        }
        // It fits 128 bits if the rest only repeats the sign.
        let number = |value: i32| Expr::literal(value, Class::I64);
        let sign =
            self.low.clone().compare(Comparison::Less, number(0)).choose(number(-1), number(0));
        let fits = self.high.compare(Comparison::Equal, sign);
        let total = fits.choose(self.low, Expr::literal(i128::MAX, Class::I128));
        Expr { check, ..Expr::new(Op::Convert, [total], class) }
    }

    /// Times `factor` and over `rows`, an I64, rounded half away from zero.
    pub fn mean(self, rows: Expr, factor: i128, check: Option<Check>, class: Class) -> Expr {
        let args = [self.low, self.high, rows, Expr::literal(factor, Class::I128)];
        let mean = Expr::new(Op::WideMean, args, Class::I128);
        Expr { check, ..Expr::new(Op::Convert, [mean], class) }
    }
}
