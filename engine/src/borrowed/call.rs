//! Scalar calls that the executors leave to Arrow and DataFusion.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, LikeExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::cast::cast;
use super::library::{self, LIBRARY};
use crate::exec::{self, carrier};
use crate::plan::{Callee, Class, Expr, ExprOp, Value};
use crate::{Error, Result};

/// One `ExprOp::Call`, ready to run on any thread.
pub struct Call {
    callee: Callee,
    /// The arguments that are not literals, in their SQL types.
    schema: SchemaRef,
    /// Whether the arguments that are literals are all finite.
    has_finite_literals: bool,
    /// Computes the call, or for the callees that are ours, its one argument.
    physical: Option<Arc<dyn PhysicalExpr>>,
    data_type: DataType,
    class: Class,
}

/// The operators that `Callee::Operator` can name.
const OPERATORS: [Operator; 15] = {
    use Operator::*;
    [
        Plus,
        Minus,
        Multiply,
        Divide,
        Eq,
        NotEq,
        Lt,
        LtEq,
        Gt,
        GtEq,
        StringConcat,
        RegexMatch,
        RegexIMatch,
        RegexNotMatch,
        RegexNotIMatch,
    ]
};
const BIT_OPERATORS: [Operator; 5] = {
    use Operator::*;
    [BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseShiftLeft, BitwiseShiftRight]
};

impl Call {
    pub fn new(expr: &Expr) -> Result<Call> {
        let ExprOp::Call(callee) = &expr.op else { return Err(Error::internal("not a call")) };
        let mut fields = Vec::new();
        let mut args: Vec<Arc<dyn PhysicalExpr>> = Vec::new();
        for arg in &expr.args {
            if arg.as_literal().is_some() {
                args.push(Arc::new(Literal::new(scalar(arg)?)));
            } else {
                let name = format!("argument{}", fields.len());
                args.push(Arc::new(Column::new(&name, fields.len())));
                fields.push(Field::new(name, arg.data_type.clone(), true));
            }
        }
        let physical: Option<Arc<dyn PhysicalExpr>> =
            match (callee, args.as_slice()) {
                (Callee::Function { name, .. }, _) => {
                    let result = Arc::new(Field::new(name, expr.data_type.clone(), true));
                    let (function, options) =
                        (library::scalar(name)?.clone(), LIBRARY.options.clone());
                    Some(Arc::new(ScalarFunctionExpr::new(name, function, args, result, options)))
                }
                (Callee::Operator(symbol), [left, right]) => {
                    let mut known = OPERATORS.into_iter().chain(BIT_OPERATORS);
                    let operator = known
                        .find(|operator| operator.to_string() == *symbol)
                        .ok_or_else(|| Error::unsupported(format!("the operator {symbol}")))?;
                    let binary = BinaryExpr::new(left.clone(), operator, right.clone());
                    Some(Arc::new(binary.with_fail_on_overflow(true)))
                }
                (Callee::Like { case_insensitive }, [text, pattern]) => Some(Arc::new(
                    LikeExpr::new(false, *case_insensitive, text.clone(), pattern.clone()),
                )),
                _ => args.pop(),
            };
        Ok(Call {
            callee: callee.clone(),
            schema: Arc::new(Schema::new(fields)),
            has_finite_literals: expr.args.iter().all(|arg| match arg.as_literal() {
                Some(Value::Float(bits)) => f64::from_bits(*bits).is_finite(),
                _ => true,
            }),
            physical,
            data_type: expr.data_type.clone(),
            class: expr.class(),
        })
    }

    /// `args` are the arguments that are not literals, in their carrier types, for exactly the
    /// rows that reach the call. The result is in its carrier type.
    pub fn evaluate(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        if rows == 0 {
            return Ok(new_empty_array(&self.class.carrier(&self.data_type)));
        }
        let physical = match (&self.callee, &self.physical) {
            (Callee::Fail(message), _) => return Err(Error::BadValue { message: message.clone() }),
            (_, Some(physical)) => physical,
            (_, None) => return Err(Error::internal("a call lacks its argument")),
        };
        let typed = args.iter().zip(self.schema.fields());
        let columns = typed.map(|(arg, field)| carrier::to_sql(arg, field.data_type()));
        let batch = exec::batch(&self.schema, columns.collect::<Result<_>>()?, rows)?;
        let mut result = physical.evaluate(&batch)?.into_array(rows)?;
        if let (Callee::Function { name, .. }, true) = (&self.callee, self.has_finite_literals) {
            check_domain(name, batch.columns(), &result)?;
        }
        match self.callee {
            Callee::Cast { lenient } => result = cast(&result, &self.data_type, lenient)?,
            Callee::LimitLength(max_chars) => check_length(&result, max_chars)?,
            _ if self.class != Class::Text && *result.data_type() != self.data_type => {
                result = carrier::strict_cast(&result, &self.data_type)?;
            }
            _ => {}
        }
        carrier::from_sql(&result, self.class)
    }
}

/// A literal, as DataFusion holds one of its SQL type.
pub fn scalar(literal: &Expr) -> Result<ScalarValue> {
    let value = literal.as_literal().ok_or_else(|| Error::internal("not a literal"))?;
    let array = Value::to_array([value].into_iter(), &literal.class().carrier(&literal.data_type))?;
    Ok(ScalarValue::try_from_array(&carrier::to_sql(&array, &literal.data_type)?, 0)?)
}

/// DataFusion's `ln(0)`, `asin(2)` and `exp(1000)` are infinite or NaN. In SQL they are errors.
fn check_domain(function: &str, args: &[ArrayRef], result: &ArrayRef) -> Result<()> {
    let has_poles = ["cot", "atanh"].contains(&function);
    if has_poles || !result.data_type().is_floating() {
        return Ok(());
    }
    let is_finite = |array: &ArrayRef, row: usize| match array.data_type() {
        DataType::Float32 => {
            array.is_null(row) || array.as_primitive::<Float32Type>().value(row).is_finite()
        }
        DataType::Float64 => {
            array.is_null(row) || array.as_primitive::<Float64Type>().value(row).is_finite()
        }
        _ => true,
    };
    if (0..result.len())
        .any(|row| !is_finite(result, row) && args.iter().all(|arg| is_finite(arg, row)))
    {
        return Err(Error::BadValue {
            message: format!("an argument of {function} is out of range: it has no finite result"),
        });
    }
    Ok(())
}

fn check_length(texts: &ArrayRef, max_chars: u32) -> Result<()> {
    let long =
        texts.as_string_view().iter().flatten().filter(|text| text.len() > max_chars as usize);
    match long.map(|text| text.chars().count()).find(|chars| *chars > max_chars as usize) {
        Some(chars) => Err(Error::TextTooLong { chars, max_chars }),
        None => Ok(()),
    }
}
