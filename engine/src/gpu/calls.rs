//! The calls of the host's function library that kernels compute too.

use penstock_shaders::layout::BitFold;
use penstock_shaders::{FloatOp, Op, Rounding, TextOp};

use crate::plan::{Aggregate, AggregateFunction, Callee, Class, Expr, ExprOp};

/// A borrowed aggregate that a group's table can hold.
#[derive(Clone, Copy)]
pub enum Folded {
    Bits(BitFold),
    /// Of its first argument and its last, which lowering has made NULL in the same rows.
    Covariance {
        sample: bool,
    },
}

/// The operation that computes a call, and its arguments. Any others are literals that it holds.
pub fn scalar(expr: &Expr) -> Option<(Op, &[Expr])> {
    let ExprOp::Call(callee) = &expr.op else { return None };
    let class = expr.args.first()?.class();
    let op = match (callee, &expr.args[..]) {
        (Callee::Function { name, .. }, [_, rest @ ..]) if class == Class::Text => {
            Op::Text(of_text(name, rest)?)
        }
        (Callee::Function { name, .. }, [_]) if class.is_float() && class == expr.class() => {
            Op::Float(of_float(name)?)
        }
        (Callee::Cast { lenient: false }, _) if class.is_float() && expr.data_type.is_integer() => {
            Op::Float(FloatOp::ToInteger)
        }
        (Callee::Operator(symbol), both) if both.iter().all(|arg| arg.data_type.is_integer()) => {
            let bits = match symbol.as_str() {
                "&" => BitFold::And,
                "|" => BitFold::Or,
                "BIT_XOR" => BitFold::Xor,
                _ => return None,
            };
            return Some((Op::Bitwise(bits), both));
        }
        _ => return None,
    };
    Some((op, &expr.args[..1]))
}

fn of_float(name: &str) -> Option<FloatOp> {
    Some(match name {
        "sqrt" => FloatOp::SquareRoot,
        "abs" => FloatOp::Absolute,
        "floor" => FloatOp::Whole(Rounding::Down),
        "ceil" => FloatOp::Whole(Rounding::Up),
        "trunc" => FloatOp::Whole(Rounding::TowardZero),
        "round" => FloatOp::Whole(Rounding::Nearest),
        _ => return None,
    })
}

fn of_text(name: &str, rest: &[Expr]) -> Option<TextOp> {
    let numbers: Vec<i128> = rest.iter().map(Expr::as_integer).collect::<Option<_>>()?;
    let clamped = |number: i128| number.clamp(0, u32::MAX.into()) as u32;
    // Characters count from 1, and those before the first are simply not there.
    let substring = |first: i128, end: i128| TextOp::Substring {
        skip: clamped(first - 1),
        take: clamped(end - first.max(1)),
    };
    Some(match (name, &numbers[..]) {
        ("character_length", []) => TextOp::Characters,
        ("octet_length", []) => TextOp::Bytes,
        ("substr", &[first]) => substring(first, i128::MAX),
        ("substr", &[first, count]) if count >= 0 => substring(first, first + count),
        ("left", &[count]) if count >= 0 => substring(1, 1 + count),
        _ => return None,
    })
}

pub fn aggregate(aggregate: &Aggregate) -> Option<Folded> {
    let AggregateFunction::Borrowed { name, order, filtered: false, .. } = &aggregate.function
    else {
        return None;
    };
    let folded = match name.as_str() {
        "bit_and" => Folded::Bits(BitFold::And),
        "bit_or" => Folded::Bits(BitFold::Or),
        "bit_xor" => Folded::Bits(BitFold::Xor),
        "var" | "covar_samp" => Folded::Covariance { sample: true },
        "var_pop" | "covar_pop" => Folded::Covariance { sample: false },
        _ => return None,
    };
    let fits = |arg: &Expr| match folded {
        Folded::Bits(_) => arg.class().is_integer(),
        Folded::Covariance { .. } => arg.class() == Class::F64,
    };
    (order.is_empty() && aggregate.args.iter().all(fits)).then_some(folded)
}
