//! Float arithmetic, on bits: an I32 is a single and an I64 a double.

use super::Generator;
use super::scalar::unsigned;
use crate::abi::DIVISION_BY_ZERO;
use crate::tree::{Term, Type};
use crate::{Class, Expr, FloatOp, Rounding};

pub(super) fn format(class: Class) -> Term {
    Term::named(Type::Format, if class == Class::I32 { "SINGLE" } else { "DOUBLE" })
}

impl Generator<'_> {
    /// `reached` says whether a failure counts.
    pub(super) fn float(
        &mut self,
        expr: &Expr,
        op: FloatOp,
        args: &[Term],
        reached: &Term,
    ) -> Term {
        let result = format(expr.class);
        let name = match op {
            FloatOp::Add => "float_add",
            FloatOp::Subtract => "float_subtract",
            FloatOp::Multiply => "float_multiply",
            FloatOp::Divide => "float_divide",
            FloatOp::Remainder => "float_remainder",
            FloatOp::SquareRoot => "float_square_root",
            FloatOp::Absolute => "float_magnitude",
            FloatOp::Whole(Rounding::Down) => "float_floor",
            FloatOp::Whole(Rounding::Up) => "float_ceiling",
            FloatOp::Whole(Rounding::TowardZero) => "float_truncate",
            FloatOp::Whole(Rounding::Nearest) => "float_nearest",
            FloatOp::ToInteger => {
                let bits = unsigned(&args[0]).to(Type::U64);
                let args = [bits, format(expr.args[0].class)];
                return Term::call(Type::Wide, "float_to_integer", args);
            }
            FloatOp::Convert => "float_convert",
            FloatOp::FromRatio => {
                let args = [args[0].to(Type::Wide), args[1].to(Type::Wide), result];
                return Term::call(Type::U64, "float_from_ratio", args);
            }
        };
        let given = format(expr.args[0].class);
        let bits: Vec<Term> = args.iter().map(|arg| unsigned(arg).to(Type::U64)).collect();
        let mut call = bits.clone();
        call.extend((op == FloatOp::Convert).then(|| given.clone()));
        call.push(result.clone());
        let value = self.code.bind("float", Term::call(Type::U64, name, call));

        let is = |test, bits: &Term, format: &Term| {
            Term::call(Type::Bool, test, [bits.into(), format.into()])
        };
        let mut reached = reached.clone();
        if expr.checks_divisor {
            let is_zero = is("float_is_zero", &bits[1], &given);
            self.code.call("fail_if", [reached.and(&is_zero), DIVISION_BY_ZERO.into()]);
            reached = reached.and(&is_zero.not());
        }
        if let Some(check) = expr.check {
            let code = self
                .declare(expr, |g| vec![g.code.parameter("code", Type::U32, check.code.into())]);
            let fails = if op == FloatOp::SquareRoot {
                is("float_is_negative", &bits[0], &given)
            } else {
                let too_large = is("float_is_finite", &value, &result).not();
                bits.iter()
                    .fold(too_large, |all, bits| all.and(&is("float_is_finite", bits, &given)))
            };
            self.code.call("fail_if", [reached.and(&fails), code[0].clone()]);
        }
        value
    }
}
