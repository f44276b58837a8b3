//! Operators and literals that DataFusion lacks, or reads otherwise than PostgreSQL.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, UnaryOperator};

use crate::sql::names::identifier;
use crate::sql::semantics::builtins::{BIT_NOT, NEGATIVE, POSITIVE};
use crate::sql::syntax::{call, cast, labelled, negated_if, take, text, text_of, timestamp};
use crate::{Error, Result};

/// In PostgreSQL a sign binds tighter than `^`, and any other prefix looser than `+`.
pub fn bind_prefixes(expr: &mut Expr) {
    use UnaryOperator::{BitwiseNot, Minus, PGAbs, PGCubeRoot, PGSquareRoot};
    const SUMS: &[BinaryOperator] = &[BinaryOperator::Plus, BinaryOperator::Minus];
    match expr {
        Expr::UnaryOp { op: Minus, expr: power }
            if matches!(**power, Expr::BinaryOp { op: BinaryOperator::PGExp, .. }) =>
        {
            let base = first_operand(power, &[BinaryOperator::PGExp]);
            *base = Expr::UnaryOp { op: Minus, expr: Box::new(take(base)) };
            *expr = take(power);
        }
        Expr::BinaryOp { op, .. } if SUMS.contains(op) => {
            let first = first_operand(expr, SUMS);
            if let Expr::UnaryOp {
                op: op @ (BitwiseNot | PGAbs | PGSquareRoot | PGCubeRoot),
                expr: operand,
            } = first
            {
                let op = *op;
                *first = take(operand);
                *expr = Expr::UnaryOp { op, expr: Box::new(take(expr)) };
            }
        }
        _ => {}
    }
}

fn first_operand<'e>(chain: &'e mut Expr, operators: &[BinaryOperator]) -> &'e mut Expr {
    if !matches!(chain, Expr::BinaryOp { op, .. } if operators.contains(op)) {
        return chain;
    }
    match chain {
        Expr::BinaryOp { left, .. } => first_operand(left, operators),
        other => other,
    }
}

pub fn respelled(expr: &mut Expr) -> Result<Option<Expr>> {
    Ok(Some(match expr {
        Expr::Interval(interval)
            if interval.leading_field.is_none() && !is_in_words(&interval.value) =>
        {
            let to = ast::DataType::Interval { fields: None, precision: None };
            labelled(&mut cast(take(&mut interval.value), to), "INTERVAL")
        }
        Expr::Interval(interval) => {
            // In `INTERVAL '90' DAY (3)` the 3 only allows digits that we take anyway.
            interval.leading_precision = None;
            return Ok(None);
        }
        // DataFusion tells aggregates and keys apart by names that leave casts out.
        Expr::Cast {
            kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, data_type, ..
        } => {
            let label = data_type.to_string();
            labelled(expr, &label)
        }
        Expr::Collate { expr: value, collation } => match collation.to_string().as_str() {
            "\"C\"" | "\"POSIX\"" | "\"ucs_basic\"" | "ucs_basic" => take(value),
            "\"default\"" | "default" => take(value),
            other => return Err(Error::unsupported(format!("COLLATE {other}"))),
        },
        Expr::UnaryOp { op, expr: operand } => {
            let function = match op {
                UnaryOperator::Not => return Ok(None),
                UnaryOperator::Minus if is_number(operand) => return Ok(None),
                UnaryOperator::Minus => NEGATIVE,
                UnaryOperator::Plus => POSITIVE,
                UnaryOperator::BitwiseNot => BIT_NOT,
                UnaryOperator::PGAbs => "abs",
                UnaryOperator::PGSquareRoot => "sqrt",
                UnaryOperator::PGCubeRoot => "cbrt",
                other => return Err(Error::unsupported(format!("the operator {other}"))),
            };
            call(function, vec![take(operand)])
        }
        Expr::BinaryOp { left, op: BinaryOperator::PGStartsWith, right } => {
            call("starts_with", vec![take(left), take(right)])
        }
        Expr::BinaryOp { left, op: BinaryOperator::PGExp, right } => {
            call("power", vec![take(left), take(right)])
        }
        Expr::RLike { negated, expr: subject, pattern, .. } => {
            negated_if(*negated, call("regexp_like", vec![take(subject), take(pattern)]))
        }
        Expr::SimilarTo { negated, expr: subject, pattern, escape_char } => {
            let escape = escape_char.as_deref_mut().map_or(text("\\"), take);
            let regex = call("similar_to_escape", vec![take(pattern), escape]);
            negated_if(*negated, call("regexp_like", vec![take(subject), regex]))
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if escape_char.take_if(|escape| text_of(escape).as_deref() == Some("")).is_some() {
                **pattern = call("replace", vec![take(pattern), text("\\"), text("\\\\")]);
            }
            return Ok(None);
        }
        // A zone that is only an offset counts westward, as in POSIX.
        Expr::AtTimeZone { time_zone, .. } => {
            match text_of(time_zone).as_ref().map(|zone| zone.split_at_checked(1)) {
                Some(Some(("+", offset))) => **time_zone = text(&format!("-{offset}")),
                Some(Some(("-", offset))) => **time_zone = text(&format!("+{offset}")),
                Some(_) => {}
                None => return Err(Error::unsupported("a time zone that is not a quoted name")),
            }
            return Ok(None);
        }
        Expr::Value(ast::ValueWithSpan {
            value:
                ast::Value::UnicodeStringLiteral(written) | ast::Value::NationalStringLiteral(written),
            ..
        }) => text(written),
        Expr::Identifier(word) if word.quote_style.is_none() && identifier(word) == "sysdate" => {
            cast(call("now", Vec::new()), timestamp())
        }
        // DataFusion takes a field after a subscript only as a quoted text.
        Expr::CompoundFieldAccess { root, access_chain } => {
            let is_name = |step: &ast::AccessExpr| matches!(step, ast::AccessExpr::Dot(_));
            let is_path = matches!(**root, Expr::Identifier(_));
            for step in access_chain.iter_mut().skip_while(|step| is_path && is_name(step)) {
                if let ast::AccessExpr::Dot(field) = step
                    && let Expr::Identifier(name) = field
                {
                    *field = text(&identifier(name));
                }
            }
            return Ok(None);
        }
        Expr::Substring { substring_from: None, substring_for: None, .. } => {
            return Err(Error::invalid(format!("{expr} needs a start")));
        }
        Expr::IsJson { .. }
        | Expr::IsNormalized { .. }
        | Expr::InUnnest { .. }
        | Expr::Convert { .. }
        | Expr::Prefixed { .. }
        | Expr::MatchAgainst { .. }
        | Expr::MemberOf(_) => return Err(Error::unsupported(expr.to_string())),
        _ => return Ok(None),
    }))
}

/// Whether an interval is only numbers, each with its unit. DataFusion reads no other rightly,
/// and takes no cast in a window's frame.
fn is_in_words(interval: &Expr) -> bool {
    text_of(interval).is_some_and(|text| {
        let words: Vec<&str> = text.split_whitespace().collect();
        let (pairs, rest) = words.as_chunks::<2>();
        let is_plain = |[count, unit]: &[&str; 2]| {
            count.parse::<f64>().is_ok() && *unit != "ago" && unit.chars().all(char::is_alphabetic)
        };
        rest.is_empty() && pairs.iter().all(is_plain)
    })
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(..), .. }))
}
