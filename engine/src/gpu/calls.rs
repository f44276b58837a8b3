//! The calls of the host's function library that kernels compute too.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use penstock_shaders::layout::BitFold;
use penstock_shaders::{FloatOp, Op, Pattern, Rounding, Spelling, TextOp};

use crate::plan::{Aggregate, AggregateFunction, Callee, Class, Expr, ExprOp, Value, types};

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
        (&Callee::Cast { lenient }, [given]) => of_cast(given, &expr.data_type, lenient)?,
        (Callee::Like { case_insensitive: true }, [_, pattern]) if class == Class::Text => {
            let Value::Text(pattern) = pattern.as_literal()? else { return None };
            Op::Text(TextOp::Like(Pattern::ignoring_case(pattern)?.into()))
        }
        (Callee::Operator(symbol), both) if both.iter().all(|arg| arg.data_type.is_integer()) => {
            let bits = match symbol.as_str() {
                "&" => BitFold::And,
                "|" => BitFold::Or,
                "BIT_XOR" => BitFold::Xor,
                "<<" | ">>" if matches!(expr.data_type, DataType::Int32 | DataType::Int64) => {
                    return Some((Op::Shift { is_left: symbol == "<<" }, both));
                }
                _ => return None,
            };
            return Some((Op::Bitwise(bits), both));
        }
        _ => return None,
    };
    Some((op, &expr.args[..1]))
}

/// Whether a kernel may meet a value in `expr` that it must leave to the CPU.
pub fn may_be_undecided(expr: &Expr) -> bool {
    expr.any(&|part| matches!(scalar(part), Some((Op::Read { .. }, _))))
}

fn of_cast(given: &Expr, to: &DataType, is_lenient: bool) -> Option<Op> {
    if *to == types::TEXT {
        return spelling(&given.data_type).map(Op::Print);
    }
    let spelling = spelling(to)?;
    let is_decimal = matches!(spelling, Spelling::Decimal(_));
    let is_readable = given.class() == Class::Text || given.class().is_float() && is_decimal;
    is_readable.then_some(Op::Read { spelling, is_lenient })
}

fn spelling(data_type: &DataType) -> Option<Spelling> {
    Some(match *data_type {
        _ if data_type.is_integer() => Spelling::Integer,
        DataType::Decimal128(_, scale) => Spelling::Decimal(scale.try_into().ok()?),
        DataType::Date32 => Spelling::Date,
        DataType::Timestamp(TimeUnit::Microsecond, None) => Spelling::Timestamp,
        DataType::Boolean => Spelling::Bool,
        _ => return None,
    })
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
