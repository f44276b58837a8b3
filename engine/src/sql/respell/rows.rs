//! Comparisons of rows, such as `(a, b) < (c, d)`, spelled out field by field. DataFusion would
//! compare them as structs, in which a NULL equals a NULL.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SelectItem};

use crate::sql::semantics::builtins::{ALL_OF, ANY_OF};
use crate::sql::syntax::{
    alias, arguments, binary, call, derived, name_of, negated_if, number, quoted, select_from,
};
use crate::{Error, Result};

fn fields(row: &Expr) -> Option<Vec<Expr>> {
    match row {
        Expr::Tuple(fields) => Some(fields.clone()),
        Expr::Nested(inner) => fields(inner),
        Expr::Function(call) if name_of(call).is_some_and(|name| name == "row") => {
            Some(arguments(&mut call.clone()).into_iter().map(|field| field.clone()).collect())
        }
        _ => None,
    }
}

pub fn spelled_out(expr: &mut Expr) -> Result<Option<Expr>> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Overlaps};
    let each = |row: Vec<Expr>, test: fn(Box<Expr>) -> Expr| {
        call(ALL_OF, row.into_iter().map(Box::new).map(test).collect())
    };
    let differ = |left: &[Expr], right: &Expr| {
        let test = |(a, b)| Expr::IsDistinctFrom(Box::new(a), Box::new(b));
        Ok::<_, Error>(call(ANY_OF, paired(left, right)?.into_iter().map(test).collect()))
    };
    Ok(Some(match expr {
        Expr::IsNull(row) if let Some(row) = fields(row) => each(row, Expr::IsNull),
        Expr::IsNotNull(row) if let Some(row) = fields(row) => each(row, Expr::IsNotNull),
        Expr::IsDistinctFrom(left, right) if let Some(left) = fields(left) => differ(&left, right)?,
        Expr::IsNotDistinctFrom(left, right) if let Some(left) = fields(left) => {
            negated_if(true, differ(&left, right)?)
        }
        Expr::BinaryOp { left, op: Overlaps, right } => {
            let periods = [fields(left), fields(right)].map(Option::unwrap_or_default);
            call("overlaps", periods.concat())
        }
        Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }
            if let Some(left) = fields(left) =>
        {
            compared(&left, op, right)?
        }
        Expr::InList { expr: needle, list, negated } if let Some(needle) = fields(needle) => {
            let tests = list.iter().map(|row| compared(&needle, &Eq, row));
            negated_if(*negated, call(ANY_OF, tests.collect::<Result<_>>()?))
        }
        Expr::Between { expr: row, negated, low, high } if let Some(row) = fields(row) => {
            let ends = vec![compared(&row, &GtEq, low)?, compared(&row, &LtEq, high)?];
            negated_if(*negated, call(ALL_OF, ends))
        }
        Expr::AnyOp { left, .. } | Expr::AllOp { left, .. } if fields(left).is_some() => {
            return Err(Error::unsupported("ANY or ALL of a row, other than = ANY and <> ALL,"));
        }
        _ => return Ok(None),
    }))
}

fn paired(left: &[Expr], right: &Expr) -> Result<Vec<(Expr, Expr)>> {
    match fields(right) {
        Some(right) if right.len() == left.len() => Ok(left.iter().cloned().zip(right).collect()),
        _ => Err(Error::invalid(format!("{right} is not a row of {} fields", left.len()))),
    }
}

fn compared(left: &[Expr], op: &BinaryOperator, right: &Expr) -> Result<Expr> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    if let Expr::Subquery(subquery) = right {
        let names: Vec<_> = (0..left.len()).map(|at| quoted(&format!("\0field{at}"))).collect();
        let own = Expr::Tuple(names.iter().cloned().map(Expr::Identifier).collect());
        let test = SelectItem::UnnamedExpr(compared(left, op, &own)?);
        let source = derived(subquery.clone(), Some(alias(quoted("\0row"), names)));
        return Ok(Expr::Subquery(select_from(source, |select| select.projection = vec![test])?));
    }
    let pairs = paired(left, right)?;
    let tests = |op: &BinaryOperator| -> Vec<Expr> {
        pairs.iter().map(|(a, b)| binary(a.clone(), op.clone(), b.clone())).collect()
    };
    let strictly = match op {
        Eq => return Ok(call(ALL_OF, tests(op))),
        NotEq => return Ok(call(ANY_OF, tests(op))),
        Lt | LtEq => Lt,
        _ => Gt,
    };
    // The first pair that is not equal decides.
    let last = matches!(op, LtEq | GtEq).then(|| call(ALL_OF, tests(&Eq)));
    let equal = tests(&Eq);
    let decides = |(at, test)| call(ALL_OF, [&equal[..at], &[test]].concat());
    Ok(call(ANY_OF, tests(&strictly).into_iter().enumerate().map(decides).chain(last).collect()))
}

/// DataFusion takes a row before IN only if it starts with a column or a literal.
pub fn in_subquery(test: &mut Expr) -> Result<()> {
    let Expr::InSubquery { expr: needle, subquery, .. } = test else { return Ok(()) };
    let Some(mut row) = fields(needle) else { return Ok(()) };
    if !matches!(row.first(), Some(Expr::Identifier(_) | Expr::CompoundIdentifier(_))) {
        row.insert(0, number(1));
        let source = derived(subquery.clone(), Some(alias(quoted("\0row"), [])));
        let one = SelectItem::UnnamedExpr(number(1));
        *subquery = select_from(source, |select| select.projection.insert(0, one))?;
    }
    **needle = Expr::Tuple(row);
    Ok(())
}
