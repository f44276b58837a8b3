//! Exact integer arithmetic.
//!
//! A checked operation computes in a class that its result cannot leave, or saturates at 128
//! bits, and then one range check finds every overflow.

use super::Generator;
use crate::abi::DIVISION_BY_ZERO;
use crate::tree::{Operator, Term, Type};
use crate::{Arithmetic, Class, Expr, FloatOp, Op};

const LONG_DIVISION_TURNS: u32 = 128;

/// The class in which `expr` computes.
fn working_class(expr: &Expr) -> Class {
    let widest = expr.args.iter().map(|arg| arg.class).fold(Class::I32, Class::max);
    match expr.op {
        Op::RoundedRatio { wide: true } => Class::I128,
        Op::RoundedRatio { wide: false } => Class::I64,
        Op::Arithmetic(_) if expr.check.is_some() && widest == Class::I32 => Class::I64,
        Op::Arithmetic(_) if expr.check.is_some() => Class::I128,
        _ => widest.max(expr.class),
    }
}

fn divides(op: &Op) -> bool {
    use Arithmetic::{Divide, FloorDivide, Remainder};
    matches!(op, Op::RoundedRatio { .. } | Op::Arithmetic(Divide | Remainder | FloorDivide))
}

pub(super) fn loop_turns(expr: &Expr) -> u32 {
    match expr.op {
        Op::Float(FloatOp::FromRatio | FloatOp::SquareRoot) => LONG_DIVISION_TURNS,
        Op::Float(FloatOp::Remainder) | Op::WideMean => 2 * LONG_DIVISION_TURNS,
        _ if divides(&expr.op) && working_class(expr) == Class::I128 => LONG_DIVISION_TURNS,
        _ => 0,
    }
}

impl Generator<'_> {
    /// `reached` says whether a failure counts.
    pub(super) fn arithmetic(&mut self, expr: &Expr, args: &[Term], reached: &Term) -> Term {
        let class = working_class(expr);
        let mut args: Vec<Term> = args.iter().map(|arg| arg.to(class)).collect();
        let mut reached = reached.clone();
        if let Some(divisor) = args.last_mut().filter(|_| divides(&expr.op)) {
            // Even a divisor that is never zero may be so under a NULL or a false guard.
            let is_zero = self.code.bind("is_zero", divisor.equals(Term::zero(divisor.ty)));
            if expr.checks_divisor {
                self.code.call("fail_if", [reached.and(&is_zero), DIVISION_BY_ZERO.into()]);
                reached = reached.and(&is_zero.not());
            }
            let safe = is_zero.choose(&Term::from(1).to(class), divisor);
            *divisor = self.code.bind("divisor", safe);
        }
        let exact = match expr.op {
            Op::Arithmetic(operation) => self.apply(expr, operation, &args[0], &args[1]),
            Op::RoundedRatio { wide: true } => Term::call(Type::Wide, "wide_rounded_ratio", args),
            Op::RoundedRatio { wide: false } => Term::call(
                Type::I64,
                "rounded_quotient",
                [args[0].times(&args[1]), args[2].clone()],
            ),
            _ => args.remove(0),
        };
        let Some(check) = expr.check else { return exact };
        let ty = class.max(check.limit.class()).into();
        let exact = self.code.bind("exact", exact.to(ty));
        let limit = self.declare(expr, |g| {
            let (min, max) = (check.limit.min, check.limit.max);
            let code = g.code.parameter("code", Type::U32, check.code.into());
            vec![g.code.parameter("least", ty, min), g.code.parameter("greatest", ty, max), code]
        });
        let outside = exact.less(&limit[0]).or(&limit[1].less(&exact));
        self.code.call("fail_if", [reached.and(&outside), limit[2].clone()]);
        exact
    }

    fn apply(&mut self, expr: &Expr, operation: Arithmetic, left: &Term, right: &Term) -> Term {
        let saturates =
            expr.check.is_some() && expr.args.iter().any(|arg| arg.class == Class::I128);
        let wide = |name| Term::call(Type::Wide, name, [left.clone(), right.clone()]);
        let quotient = match operation {
            Arithmetic::Add if saturates => return wide("wide_add_saturating"),
            Arithmetic::Subtract if saturates => return wide("wide_subtract_saturating"),
            Arithmetic::Multiply if saturates => return wide("wide_multiply_saturating"),
            Arithmetic::Add => return left.plus(right),
            Arithmetic::Subtract => return left.minus(right),
            Arithmetic::Multiply => return left.times(right),
            _ if left.ty == Type::Wide => wide("wide_divide"),
            _ => left.binary(Operator::Divide, right),
        };
        if operation == Arithmetic::Divide {
            return quotient;
        }
        let quotient = self.code.bind("quotient", quotient);
        let mut remainder = left.minus(quotient.times(right));
        if operation == Arithmetic::FloorDivide {
            return quotient.minus(remainder.less(Term::zero(left.ty)).to(left.ty));
        }
        if left.ty != Type::Wide {
            // The least integer over -1 has no quotient, but it has a remainder.
            let minus_one = Term::zero(left.ty).minus(Term::from(1).to(left.ty));
            remainder = right.equals(minus_one).choose(&Term::zero(left.ty), &remainder);
        }
        remainder
    }
}
