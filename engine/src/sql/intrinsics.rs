//! Functions that stand in DataFusion's plan for what only our own plan computes.
//!
//! Arithmetic is among them so that DataFusion neither refuses a product whose scale we would
//! cap, nor wraps a sum when it evaluates a subquery's value for no rows.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    self as logical, ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::convert::literal;
use super::semantics::arithmetic::{arithmetic, negative};
use super::semantics::cast::cast;
use super::semantics::constant;
use crate::Error;
use crate::borrowed::call::scalar;
use crate::plan::{Arithmetic, Expr, ExprOp, Value, Var, types};

pub const NEGATIVE: &str = "negative";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intrinsic {
    Arithmetic(Arithmetic),
    Negative,
    LastStatementId,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: &'static str,
    intrinsic: Intrinsic,
    signature: Signature,
}

static FUNCTIONS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
    let operators = [("+", Add), ("-", Subtract), ("*", Multiply), ("/", Divide), ("%", Remainder)];
    let operators = operators.map(|(name, op)| {
        let signature = Signature::any(2, Volatility::Immutable);
        Function { name, intrinsic: Intrinsic::Arithmetic(op), signature }
    });
    let last_statement_id = Function {
        name: "last_statement_id",
        intrinsic: Intrinsic::LastStatementId,
        signature: Signature::nullary(Volatility::Volatile),
    };
    let signature = Signature::any(1, Volatility::Immutable);
    let negative = Function { name: NEGATIVE, intrinsic: Intrinsic::Negative, signature };
    operators.into_iter().chain([negative, last_statement_id]).map(|function| Arc::new(function.into())).collect()
});

impl Intrinsic {
    pub fn apply(self, args: Vec<Expr>, last_statement_id: Option<u64>) -> crate::Result<Expr> {
        let mut args = args.into_iter();
        match (self, args.next(), args.next()) {
            (Intrinsic::Arithmetic(op), Some(left), Some(right)) => arithmetic(op, left, right),
            (Intrinsic::Negative, Some(operand), None) => negative(operand),
            (Intrinsic::LastStatementId, None, _) => {
                let id = last_statement_id.map_or(Value::Null, |id| Value::Int(id.into()));
                Ok(Expr::literal(id, DataType::Int64))
            }
            _ => Err(Error::invalid("a function has the wrong number of arguments")),
        }
    }
}

pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
    FUNCTIONS.iter().find(|function| function.name() == name).cloned()
}

pub fn identify(function: &ScalarUDF) -> Option<Intrinsic> {
    function.inner().downcast_ref::<Function>().map(|function| function.intrinsic)
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn schema_name(&self, args: &[logical::Expr]) -> Result<String> {
        Ok(match args {
            [left, right] => format!("({} {} {})", left.schema_name(), self.name, right.schema_name()),
            [operand] => format!("(- {})", operand.schema_name()),
            _ => format!("{}()", self.name),
        })
    }

    /// Close enough for DataFusion to resolve the enclosing call. Errors wait for our own typing.
    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        let column = |data_type| Expr::new(ExprOp::Column(Var(0)), Vec::new(), types::canonical(data_type));
        let typed = self.intrinsic.apply(arg_types.iter().map(column).collect(), None);
        let plausible = arg_types.iter().find(|known| known.is_numeric() || known.is_temporal());
        Ok(typed.map_or_else(|_| plausible.cloned().unwrap_or(DataType::Int64), |result| result.data_type))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        use ColumnarValue::Scalar;
        let argument = |arg: &ColumnarValue| match arg {
            Scalar(value) => literal(value),
            ColumnarValue::Array(_) => Err(Error::internal("only our own plan computes this on rows")),
        };
        let args = call.args.iter().map(argument).collect::<crate::Result<_>>()?;
        let result = cast(self.intrinsic.apply(args, None)?, call.return_type())?;
        let value = constant(&result)?.unwrap_or(Value::Null);
        Ok(Scalar(scalar(&Expr::literal(value, result.data_type))?))
    }
}

/// Plans the arithmetic operators as our functions.
#[derive(Debug)]
pub struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, expr: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
        let is_arithmetic = matches!(expr.op, Plus | Minus | Multiply | Divide | Modulo);
        Ok(match is_arithmetic.then(|| named(&expr.op.to_string())).flatten() {
            Some(function) => PlannerResult::Planned(logical::Expr::ScalarFunction(
                logical::expr::ScalarFunction::new_udf(function, vec![expr.left, expr.right]),
            )),
            None => PlannerResult::Original(expr),
        })
    }
}
