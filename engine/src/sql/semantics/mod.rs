//! What SQL's operators, casts and functions mean, as builders of plan expressions.
//!
//! All typing happens here, and DataFusion's own coercion and constant folding never run: they
//! wrap on overflow, truncate quotients and turn floats into decimals.

pub mod aggregate;
pub mod arithmetic;
pub mod builtins;
pub mod calendar;
pub mod cast;
pub mod compare;
pub mod function;
mod intervals;
pub mod lists;
pub mod patterns;
mod statistics;
pub mod window;

use crate::cpu;
use crate::plan::{Expr, ExprOp, Value};

/// Replaces the constant parts of `expr` by their values. One that fails is left as it is, to
/// fail only if a row reaches it.
pub fn fold(expr: Expr) -> Expr {
    expr.rewrite(&mut |mut expr| match expr.op {
        ExprOp::Column(_) | ExprOp::Literal(_) => expr,
        _ if expr.args.iter().all(|arg| arg.as_literal().is_some()) && !expr.is_volatile() => {
            match constant(&expr) {
                Ok(Some(value)) => Expr::literal(value, expr.data_type),
                _ => expr,
            }
        }
        ExprOp::And => Expr::all_of(expr.args),
        ExprOp::Or => Expr::any_of(expr.args),
        ExprOp::Case => {
            let otherwise = expr.args.swap_remove(expr.args.len() - 1);
            let mut args = expr.args.into_iter();
            Expr::case(std::iter::from_fn(|| args.next().zip(args.next())), otherwise)
        }
        _ => expr,
    })
}

/// The value of an expression that mentions no column, if a constant can hold it.
pub fn constant(expr: &Expr) -> crate::Result<Option<Value>> {
    match &expr.op {
        ExprOp::Literal(value) => Ok(Some(value.clone())),
        _ => Ok(Value::from_array(&cpu::evaluate(expr, &[], 1)?, 0)),
    }
}

pub fn text(value: &str) -> Expr {
    Expr::literal(Value::Text(value.to_owned()), crate::plan::types::TEXT)
}

/// The text of a quoted literal, which takes its type from what stands beside it.
pub fn quoted(expr: &Expr) -> Option<&str> {
    match expr.as_literal() {
        Some(Value::Text(text)) => Some(text),
        _ => None,
    }
}
