//! Expressions.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{self as logical, Operator, Volatility};

use super::{Converter, Scope};
use crate::borrowed::library::LIBRARY;
use crate::exec::carrier;
use crate::plan::types::{self, MAX_PRECISION, power_of_ten};
use crate::plan::{Comparison, Expr, Facts, Field, Value};
use crate::sql::intrinsics::{Intrinsic, arguments_of};
use crate::sql::semantics::arithmetic::{self, borrowed_operator, negative};
use crate::sql::semantics::builtins::{HIGH_SELECTIVITY, UNTYPED};
use crate::sql::semantics::cast::{
    cast, condition, lenient_cast, limit_fraction, limit_length, limit_unsigned, unify,
};
use crate::sql::semantics::compare::{self, compare, in_list, not_distinct};
use crate::sql::semantics::{constant, fold, function, patterns};
use crate::sql::{postgres, type_names};
use crate::{Error, Result};

/// Lowering repeats some arguments, so that deep nesting would otherwise grow without bound.
const MAX_OPERATIONS: usize = 200_000;

fn size(expr: &Expr) -> usize {
    1 + expr.args.iter().map(size).sum::<usize>()
}

pub fn literal(scalar: &ScalarValue) -> Result<Expr> {
    Ok(match scalar {
        _ if scalar.is_null() => Expr::null(DataType::Null),
        ScalarValue::Int64(Some(whole)) => Expr::integer((*whole).into()),
        ScalarValue::UInt64(Some(whole)) => Expr::integer((*whole).into()),
        ScalarValue::Decimal128(Some(digits), _, scale @ ..0) => {
            let whole = digits * power_of_ten(scale.unsigned_abs());
            Expr::literal(Value::Int(whole), DataType::Decimal128(MAX_PRECISION, 0))
        }
        _ if let Some(Some(text)) = scalar.try_as_str() => {
            Expr::literal(Value::Text(text.to_owned()), types::TEXT)
        }
        _ => {
            let data_type = types::canonical(&scalar.data_type());
            let array = crate::borrowed::cast::cast(&scalar.to_array()?, &data_type, false)?;
            let class = Facts::of_type(&data_type, false).class(&data_type);
            let value = Value::from_array(&carrier::from_sql(&array, class)?, 0);
            let unsupported = || Error::unsupported(format!("a constant of type {data_type}"));
            Expr::literal(value.ok_or_else(unsupported)?, data_type)
        }
    })
}

impl Converter<'_> {
    pub(super) fn expr(&mut self, expr: &logical::Expr, scope: Scope) -> Result<Expr> {
        self.part(expr, scope).map(fold)
    }

    pub(super) fn exprs(&mut self, exprs: &[logical::Expr], scope: Scope) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr, scope)).collect()
    }

    /// An expression that has no columns to mention.
    pub(super) fn closed_expr(&mut self, expr: &logical::Expr) -> Result<Expr> {
        let earlier = self.draws.len();
        let mut value = self.expr(
            expr,
            Scope { schema: &DFSchema::empty(), columns: &[], domain: &[], rows: None },
        )?;
        for (drawn, call) in self.draws.split_off(earlier) {
            let once = constant(&call)?.map(|constant| Expr::literal(constant, drawn.data_type));
            value = fold(value.substitute(&|var| once.clone().filter(|_| var == drawn.var)));
        }
        Ok(value)
    }

    /// Folds only what is constant as a whole, since folding walks all that it is given.
    fn part(&mut self, expr: &logical::Expr, scope: Scope) -> Result<Expr> {
        self.binder.cancellation.check()?;
        let converted = self.operation(expr, scope)?;
        if matches!(expr, logical::Expr::ScalarFunction(call) if call.name() == HIGH_SELECTIVITY) {
            converted.for_each_var(&mut |var| self.sparse.push(var));
        }
        if size(&converted) > MAX_OPERATIONS {
            return Err(Error::PastLimit {
                what: "the number of operations that an expression lowers to",
                limit: MAX_OPERATIONS,
            });
        }
        Ok(if converted.mentions_columns() { converted } else { fold(converted) })
    }

    fn operation(&mut self, expr: &logical::Expr, scope: Scope) -> Result<Expr> {
        use logical::Expr as Sql;
        if let Some((_, value)) = self.settled.iter().find(|(known, _)| known == expr) {
            return Ok(value.clone());
        }
        let mut part = |expr: &logical::Expr| self.part(expr, scope);
        let is = |value: bool, operand: Expr| {
            let operand = condition(operand)?;
            let test = if value { operand } else { operand.negate() };
            Ok::<_, Error>(Expr::case([(test, Expr::boolean(true))], Expr::boolean(false)))
        };
        let negated_if = |negated: bool, test: Expr| if negated { test.negate() } else { test };
        Ok(match expr {
            // DataFusion's own cast, which `untyped` is there to ward off.
            Sql::Cast(own) if let Some([value]) = arguments_of(UNTYPED, &own.expr) => part(value)?,
            Sql::Alias(alias) => part(&alias.expr)?,
            Sql::Column(column) => scope.columns[scope.schema.index_of_column(column)?].expr(),
            Sql::Literal(scalar, _) => literal(scalar)?,
            Sql::BinaryExpr(binary) => {
                operator(binary.op, part(&binary.left)?, part(&binary.right)?)?
            }
            Sql::Not(operand) => condition(part(operand)?)?.negate(),
            Sql::Negative(operand) => negative(part(operand)?)?,
            Sql::IsNull(operand) | Sql::IsUnknown(operand) => is_null(part(operand)?),
            Sql::IsNotNull(operand) | Sql::IsNotUnknown(operand) => {
                is_null(part(operand)?).negate()
            }
            Sql::IsTrue(operand) => is(true, part(operand)?)?,
            Sql::IsFalse(operand) => is(false, part(operand)?)?,
            Sql::IsNotTrue(operand) => is(true, part(operand)?)?.negate(),
            Sql::IsNotFalse(operand) => is(false, part(operand)?)?.negate(),
            Sql::Between(between) => {
                let value = part(&between.expr)?;
                let low = compare(Comparison::GreaterOrEqual, value.clone(), part(&between.low)?)?;
                let high = compare(Comparison::LessOrEqual, value, part(&between.high)?)?;
                negated_if(between.negated, Expr::all_of([low, high]))
            }
            Sql::InList(list) => {
                let needle = part(&list.expr)?;
                let items = list.list.iter().map(part).collect::<Result<_>>()?;
                negated_if(list.negated, in_list(needle, items)?)
            }
            Sql::Like(like) => {
                let (text, pattern) = (part(&like.expr)?, part(&like.pattern)?);
                let test = function::like(text, pattern, like.escape_char, like.case_insensitive)?;
                negated_if(like.negated, test)
            }
            Sql::Case(case) => {
                let operand = case.expr.as_deref().map(&mut part).transpose()?;
                let (mut tests, mut results) = (Vec::new(), Vec::new());
                for (when, then) in &case.when_then_expr {
                    tests.push(match &operand {
                        Some(operand) => compare(Comparison::Equal, operand.clone(), part(when)?)?,
                        None => condition(part(when)?)?,
                    });
                    results.push(part(then)?);
                }
                results
                    .push(case.else_expr.as_deref().map_or(Ok(Expr::null(DataType::Null)), part)?);
                let mut results = unify(results)?;
                let otherwise = results.swap_remove(tests.len());
                Expr::case(tests.into_iter().zip(results), otherwise)
            }
            Sql::Cast(written) => {
                let to = types::canonical(written.field.data_type());
                let value = cast(part(&written.expr)?, &to)?;
                let value = limit_unsigned(value, type_names::unsigned_of(&written.field), false);
                let value = limit_length(value, type_names::max_chars(&written.field));
                limit_fraction(value, type_names::fraction_digits(&written.field))
            }
            Sql::TryCast(written) if type_names::max_chars(&written.field).is_none() => {
                let to = types::canonical(written.field.data_type());
                let value = lenient_cast(part(&written.expr)?, &to)?;
                let value = limit_unsigned(value, type_names::unsigned_of(&written.field), true);
                limit_fraction(value, type_names::fraction_digits(&written.field))
            }
            Sql::TryCast(written) => {
                let text = cast(part(&written.expr)?, &types::TEXT)?;
                let most = Expr::integer(type_names::max_chars(&written.field).unwrap_or(0).into());
                let chars = function::library_call("character_length", vec![text.clone()])?;
                Expr::case(
                    [(chars.compare(Comparison::LessOrEqual, most), text)],
                    Expr::null(types::TEXT),
                )
            }
            Sql::ScalarFunction(call) => {
                let args = call.args.iter().map(part).collect::<Result<_>>()?;
                self.call(&call.func, args)?
            }
            Sql::ScalarSubquery(subquery) => self.scalar_subquery(subquery, scope)?,
            Sql::Exists(exists) => {
                negated_if(exists.negated, self.has_match(&exists.subquery, Vec::new(), scope)?)
            }
            Sql::InSubquery(test) => {
                let is_row = test.subquery.subquery.schema().fields().len() > 1;
                let row = arguments_of("struct", &test.expr).filter(|_| is_row);
                let needles = row.unwrap_or(std::slice::from_ref(&test.expr));
                let needles = needles.iter().map(part).collect::<Result<_>>()?;
                negated_if(test.negated, self.has_match(&test.subquery, needles, scope)?)
            }
            Sql::OuterReferenceColumn(_, column)
                if let Some(outer) = self.outer_column(column, scope) =>
            {
                outer.expr()
            }
            other => return Err(Error::unsupported(describe(other))),
        })
    }

    fn call(&mut self, function: &logical::ScalarUDF, args: Vec<Expr>) -> Result<Expr> {
        if let Some(intrinsic) = Intrinsic::of(function) {
            return intrinsic.apply(args);
        }
        if let Some(function) = postgres::Function::of(function) {
            return function.apply(self.objects()?, &args);
        }
        // `now` and its kin have no body: they become the statement's start.
        if args.is_empty() && function.signature().volatility == Volatility::Stable {
            self.binder.activity.reliance.on_the_moment();
            let context = SimplifyContext::builder()
                .with_config_options(LIBRARY.options.clone())
                .with_query_execution_start_time(Some(self.binder.started_at));
            if let ExprSimplifyResult::Simplified(value) =
                function.simplify(Vec::new(), &context.build())?
            {
                return self.closed_expr(&value);
            }
        }
        let call = function::call(function, args)?;
        // Lowering may mention an argument several times, and each must see the same draw.
        if function.signature().volatility == Volatility::Volatile {
            let drawn = Field::of(self.vars.fresh(), function.name(), &call);
            self.draws.push((drawn.clone(), call));
            return Ok(drawn.expr());
        }
        Ok(call)
    }
}

fn is_null(operand: Expr) -> Expr {
    if operand.data_type.is_null() { Expr::boolean(true) } else { operand.is_null() }
}

fn operator(operator: Operator, left: Expr, right: Expr) -> Result<Expr> {
    if let Some((_, op)) = arithmetic::OPERATORS.iter().find(|(known, _)| *known == operator) {
        return arithmetic::arithmetic(*op, left, right);
    }
    if let Some((_, comparison)) = compare::OPERATORS.iter().find(|(known, _)| *known == operator) {
        return compare(*comparison, left, right);
    }
    match operator {
        Operator::And => Ok(Expr::all_of([condition(left)?, condition(right)?])),
        Operator::Or => Ok(Expr::any_of([condition(left)?, condition(right)?])),
        Operator::IsNotDistinctFrom => not_distinct(left, right),
        Operator::IsDistinctFrom => Ok(not_distinct(left, right)?.negate()),
        Operator::LikeMatch => function::like(left, right, None, false),
        Operator::ILikeMatch => function::like(left, right, None, true),
        Operator::NotLikeMatch => Ok(function::like(left, right, None, false)?.negate()),
        Operator::NotILikeMatch => Ok(function::like(left, right, None, true)?.negate()),
        Operator::RegexMatch
        | Operator::RegexIMatch
        | Operator::RegexNotMatch
        | Operator::RegexNotIMatch => {
            borrowed_operator(operator, left, patterns::regex(&right, None)?)
        }
        _ => borrowed_operator(operator, left, right),
    }
}

fn describe(expr: &logical::Expr) -> String {
    use logical::Expr as Sql;
    match expr {
        Sql::OuterReferenceColumn(_, column) => {
            return format!("reading \"{}\" in this place", column.flat_name());
        }
        Sql::SetComparison(_) => "ANY or ALL in this place",
        Sql::Unnest(_) => "UNNEST or generate_series in this place",
        Sql::Placeholder(_) => "a parameter such as $1",
        Sql::AggregateFunction(_) => "an aggregate function in this place",
        Sql::WindowFunction(_) => "a window function in this place",
        other => return format!("the expression {other}"),
    }
    .to_owned()
}
