//! Functions that stand in DataFusion's plan for what only our own plan computes.
//!
//! Arithmetic and the library's functions are among them, so that DataFusion neither refuses types
//! that we take, nor wraps a sum when it evaluates a subquery's value for no rows.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, ScalarValue, TableReference};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{
    self as logical, Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, GetFieldAccess,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use hashbrown::HashMap;

use super::convert::literal;
use super::semantics::aggregate::average_type;
use super::semantics::builtins::{BUILTINS, UNTYPED};
use super::semantics::cast::cast;
use super::semantics::{constant, function};
use crate::Error;
use crate::borrowed::call::scalar;
use crate::borrowed::library::LIBRARY;
use crate::plan::{Expr, ExprOp, Range, Value, Var, types};
use datafusion::logical_expr::function::AccumulatorArgs;

/// One of [`BUILTINS`], or a function of the library whose arguments only we may judge.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Intrinsic {
    body: Body,
    signature: Signature,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Body {
    Builtin(usize),
    Library(Arc<ScalarUDF>),
}

static FUNCTIONS: LazyLock<HashMap<&str, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let function = |body| {
        let arguments = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        let signature = Signature::one_of(arguments, Volatility::Immutable);
        Arc::new(ScalarUDF::from(Intrinsic { body, signature }))
    };
    let mut functions = HashMap::new();
    for (name, known) in &LIBRARY.scalars {
        // DataFusion looks into the calls that make and read structs.
        let is_structural = ["struct", "named_struct", "get_field"].contains(&known.name());
        if known.signature().volatility == Volatility::Immutable && !is_structural {
            functions.insert(name.as_str(), function(Body::Library(known.clone())));
        }
    }
    for (index, builtin) in BUILTINS.iter().enumerate() {
        let function = function(Body::Builtin(index));
        functions.extend(builtin.names.iter().map(|name| (*name, function.clone())));
    }
    functions
});

pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
    FUNCTIONS.get(name).cloned()
}

pub fn call(name: &str, args: Vec<logical::Expr>) -> Result<logical::Expr> {
    let function = named(name).ok_or_else(|| Error::internal(format!("{name} is missing")))?;
    Ok(logical::Expr::ScalarFunction(logical::expr::ScalarFunction::new_udf(function, args)))
}

/// The arguments of `expr`, if it calls the function `name`.
pub fn arguments_of<'e>(name: &str, expr: &'e logical::Expr) -> Option<&'e [logical::Expr]> {
    match expr {
        logical::Expr::ScalarFunction(call) if call.name() == name => Some(&call.args),
        _ => None,
    }
}

impl Intrinsic {
    pub fn of(function: &ScalarUDF) -> Option<&Intrinsic> {
        function.inner().downcast_ref()
    }

    pub fn apply(&self, args: Vec<Expr>) -> crate::Result<Expr> {
        match &self.body {
            Body::Builtin(index) => BUILTINS[*index].apply(&args),
            Body::Library(known) => function::call(known, args),
        }
    }
}

impl ScalarUDFImpl for Intrinsic {
    fn name(&self) -> &str {
        match &self.body {
            Body::Builtin(index) => BUILTINS[*index].names[0],
            Body::Library(known) => known.name(),
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// DataFusion takes a value of no type anywhere.
    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Null)
    }

    /// Close enough for DataFusion to resolve the enclosing call. Errors wait for our own typing.
    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let argument = |(field, known): (&FieldRef, &Option<&ScalarValue>)| match known {
            Some(value) => literal(value),
            None if field.data_type().is_null() => Ok(Expr::null(DataType::Null)),
            None => {
                let data_type = types::canonical(field.data_type());
                let mut column = Expr::new(ExprOp::Column(Var(0)), Vec::new(), data_type);
                // No type depends on a range, and a narrow one keeps tables of months small.
                column.facts.range = column.facts.range.map(|_| Range::new(0, 1));
                Ok(column)
            }
        };
        let args: crate::Result<Vec<Expr>> =
            call.arg_fields.iter().zip(call.scalar_arguments).map(argument).collect();
        let data_type = match args.and_then(|args| self.apply(args)) {
            Ok(result) if self.name() != UNTYPED => result.data_type,
            _ => DataType::Null,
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
        let result = cast(self.apply(args)?, call.return_type())?;
        let value = constant(&result)?.unwrap_or(Value::Null);
        Ok(ColumnarValue::Scalar(scalar(&Expr::literal(value, result.data_type))?))
    }
}

/// `avg`, under a name that takes any argument. DataFusion's takes no INTERVAL.
pub const ANY_AVERAGE: &str = "any_average";

#[derive(Debug, PartialEq, Eq, Hash)]
struct AnyAverage(Signature);

pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    let signature = || Signature::any(1, Volatility::Immutable);
    (name == ANY_AVERAGE).then(|| Arc::new(AggregateUDF::from(AnyAverage(signature()))))
}

impl AggregateUDFImpl for AnyAverage {
    fn name(&self) -> &str {
        "avg"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(average_type(&arg_types[0]).unwrap_or_else(|| arg_types[0].clone()))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Err(Error::internal("only our own plan computes this").into())
    }
}

/// Plans operators, and the functions that have a syntax of their own, as intrinsics.
#[derive(Debug)]
pub struct Operators;

type Planned = Result<PlannerResult<Vec<logical::Expr>>>;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus, StringConcat};
        if !matches!(expr.op, Plus | Minus | Multiply | Divide | Modulo | StringConcat) {
            return Ok(PlannerResult::Original(expr));
        }
        call(&expr.op.to_string(), vec![expr.left, expr.right]).map(PlannerResult::Planned)
    }

    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        Ok(PlannerResult::Planned(match access.field_access {
            GetFieldAccess::NamedStructField { name } => get_field(access.expr, name),
            GetFieldAccess::ListIndex { key } => call("list_item", vec![access.expr, *key])?,
            GetFieldAccess::ListRange { start, stop, stride } => {
                if *stride != logical::lit(1_i64) {
                    return Err(Error::unsupported("a slice of an array with a step").into());
                }
                call("list_slice", vec![access.expr, *start, *stop])?
            }
        }))
    }

    /// In `customer.id`, DataFusion takes a column `customer` before an outer table of that name,
    /// even if the column has no fields.
    fn plan_compound_identifier(
        &self,
        field: &Field,
        _: Option<&TableReference>,
        nested_names: &[String],
    ) -> Planned {
        Ok(match nested_names {
            [name] if !field.data_type().is_nested() => {
                let column = Column::new(Some(TableReference::bare(field.name().as_str())), name);
                let unknown = Arc::new(Field::new(name, DataType::Null, true));
                PlannerResult::Planned(logical::Expr::OuterReferenceColumn(unknown, column))
            }
            _ => PlannerResult::Original(Vec::new()),
        })
    }

    fn plan_position(&self, args: Vec<logical::Expr>) -> Planned {
        call("strpos", args).map(PlannerResult::Planned)
    }

    fn plan_extract(&self, args: Vec<logical::Expr>) -> Planned {
        call("date_part", args).map(PlannerResult::Planned)
    }

    fn plan_substring(&self, args: Vec<logical::Expr>) -> Planned {
        call("substr", args).map(PlannerResult::Planned)
    }

    fn plan_overlay(&self, args: Vec<logical::Expr>) -> Planned {
        call("overlay", args).map(PlannerResult::Planned)
    }
}
