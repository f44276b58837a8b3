//! Functions that stand in DataFusion's plan for what only our own plan computes.
//!
//! Arithmetic is among them so that DataFusion neither refuses a product whose scale we would
//! cap, nor wraps a sum when it evaluates a subquery's value for no rows.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    self as logical, ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use hashbrown::HashMap;

use super::convert::literal;
use super::semantics::builtins::BUILTINS;
use super::semantics::cast::cast;
use super::semantics::constant;
use crate::Error;
use crate::borrowed::call::scalar;
use crate::plan::{Expr, ExprOp, Value, Var, types};

/// One of [`BUILTINS`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Intrinsic {
    index: usize,
    signature: Signature,
}

static FUNCTIONS: LazyLock<HashMap<&str, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let mut functions = HashMap::new();
    for (index, builtin) in BUILTINS.iter().enumerate() {
        let signature = Signature::variadic_any(Volatility::Immutable);
        let function = Arc::new(ScalarUDF::from(Intrinsic { index, signature }));
        functions.extend(builtin.names.iter().map(|name| (*name, function.clone())));
    }
    functions
});

pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
    FUNCTIONS.get(name).cloned()
}

impl Intrinsic {
    pub fn of(function: &ScalarUDF) -> Option<&Intrinsic> {
        function.inner().downcast_ref()
    }

    pub fn apply(&self, args: &[Expr]) -> crate::Result<Expr> {
        BUILTINS[self.index].apply(args)
    }
}

impl ScalarUDFImpl for Intrinsic {
    fn name(&self) -> &str {
        BUILTINS[self.index].names[0]
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        let plausible = arg_types.iter().find(|known| known.is_numeric() || known.is_temporal());
        Ok(plausible.cloned().unwrap_or(DataType::Null))
    }

    /// Close enough for DataFusion to resolve the enclosing call. Errors wait for our own typing.
    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let arg_types: Vec<DataType> =
            call.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let argument = |(data_type, known): (
            &DataType,
            &Option<&datafusion::common::ScalarValue>,
        )| match known {
            Some(value) => literal(value),
            None => Ok(Expr::new(ExprOp::Column(Var(0)), Vec::new(), types::canonical(data_type))),
        };
        let args: crate::Result<Vec<Expr>> =
            arg_types.iter().zip(call.scalar_arguments).map(argument).collect();
        let data_type = match args.and_then(|args| self.apply(&args)) {
            Ok(result) => result.data_type,
            Err(_) => self.return_type(&arg_types)?,
        };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |arg: &ColumnarValue| match arg {
            ColumnarValue::Scalar(value) => literal(value),
            ColumnarValue::Array(_) => {
                Err(Error::internal("only our own plan computes this on rows"))
            }
        };
        let args: Vec<Expr> = call.args.iter().map(argument).collect::<crate::Result<_>>()?;
        let result = cast(self.apply(&args)?, call.return_type())?;
        let value = constant(&result)?.unwrap_or(Value::Null);
        Ok(ColumnarValue::Scalar(scalar(&Expr::literal(value, result.data_type))?))
    }
}

/// Plans the arithmetic operators as our functions.
#[derive(Debug)]
pub struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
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
