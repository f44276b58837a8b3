//! A function of `pg_catalog`, as it stands in DataFusion's plan.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};

use super::functions::{DECLARED, Declared};
use super::objects::Objects;
use super::types as pg_types;
use crate::plan::{Expr, types};
use crate::sql::semantics::cast::cast;
use crate::{Error, Result};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Function {
    name: &'static str,
    at: usize,
}

impl Function {
    pub fn named(wanted: &str) -> Option<Arc<ScalarUDF>> {
        DECLARED.iter().enumerate().find_map(|(at, declared)| {
            let name = declared.names.split(' ').find(|name| *name == wanted)?;
            Some(Arc::new(Function { name, at }.into()))
        })
    }

    pub fn of(function: &ScalarUDF) -> Option<&Function> {
        function.inner().downcast_ref()
    }

    fn result(&self) -> DataType {
        pg_types::data_type(DECLARED[self.at].result).unwrap_or(types::TEXT)
    }

    pub fn apply(&self, objects: &Objects, args: &[Expr]) -> Result<Expr> {
        let Declared { arguments, build, .. } = &DECLARED[self.at];
        if !arguments.contains(&args.len()) {
            return Err(Error::invalid(format!(
                "{} does not take {} arguments",
                self.name,
                args.len()
            )));
        }
        cast(build(objects, args)?, &self.result())
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| {
            Signature::one_of(
                vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
                Volatility::Stable,
            )
        });
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.result())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        Err(Error::internal("only our own plan computes this").into())
    }
}
