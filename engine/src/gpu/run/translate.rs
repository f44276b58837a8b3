//! From the plan's expressions to the generator's. A float becomes the integer of its bits.

use datafusion::arrow::datatypes::DataType;
use hashbrown::HashSet;
use parking_lot::Mutex;
use penstock_shaders::{
    self as shaders, Check, Class, FloatOp, Op, Pattern, Step, TextOp, TextTable, abi,
};

use crate::gpu::text::TextBounds;
use crate::gpu::{GpuError, calls, support};
use crate::plan::{self, Arithmetic, Callee, Comparison, DatePart, ExprOp, Value, types};
use crate::{Error, Result};

/// Also remembers what each failure code means.
pub struct Translator {
    bounds: TextBounds,
    failures: Mutex<Vec<Error>>,
}

const FIRST_FAILURE_CODE: u32 = abi::DIVISION_BY_ZERO + 1;

/// `bound` is asked only of text. Placement keeps the rest off the device.
fn class(class: plan::Class, bound: impl FnOnce() -> Option<u32>) -> Class {
    match class {
        plan::Class::Bool => Class::Bool,
        plan::Class::I32 | plan::Class::F32 => Class::I32,
        plan::Class::I64 | plan::Class::F64 => Class::I64,
        plan::Class::I128 => Class::I128,
        plan::Class::Text => {
            Class::Text(bound().expect("text on the GPU has a bound").div_ceil(4) as u16)
        }
        plan::Class::Opaque => unreachable!("opaque values on the GPU"),
    }
}

pub fn var(var: plan::Var) -> shaders::Var {
    shaders::Var::numbered(var.0)
}

pub fn range(range: plan::Range) -> shaders::Range {
    shaders::Range { min: range.min, max: range.max }
}

/// That of an integer or a Bool; of a float, all that its bits or its key can be.
pub fn range_of(expr: &plan::Expr) -> shaders::Range {
    match expr.class() {
        plan::Class::F32 => shaders::Range { min: i32::MIN.into(), max: i32::MAX.into() },
        plan::Class::F64 => shaders::Range { min: i64::MIN.into(), max: i64::MAX.into() },
        _ => range(expr.range()),
    }
}

/// `fields`, each once.
pub fn unique<'a>(fields: impl Iterator<Item = &'a shaders::Field>) -> Vec<shaders::Field> {
    let mut seen = HashSet::new();
    fields.filter(|field| seen.insert(field.var)).cloned().collect()
}

impl Translator {
    pub fn new(bounds: TextBounds) -> Translator {
        Translator { bounds, failures: Mutex::default() }
    }

    pub fn fields<'a>(
        &self,
        fields: impl IntoIterator<Item = &'a plan::Field>,
    ) -> Vec<shaders::Field> {
        fields.into_iter().map(|field| self.field(field)).collect()
    }

    pub fn field(&self, field: &plan::Field) -> shaders::Field {
        let (name, nullable) = (field.name.as_str().into(), field.facts.nullable);
        let class = class(field.class(), || self.bounds.var(field.var));
        shaders::Field { var: var(field.var), name, class, nullable }
    }

    pub fn class(&self, expr: &plan::Expr) -> Class {
        class(expr.class(), || self.bounds.expr(expr))
    }

    pub fn check(&self, data_type: &DataType, limit: plan::Range) -> Check {
        Check { limit: range(limit), code: self.code(Error::overflow(data_type)) }
    }

    pub fn result_check(&self, aggregate: &plan::Aggregate) -> Option<Check> {
        let data_type = &aggregate.result.data_type;
        types::limit(data_type)
            .filter(|_| aggregate.checked)
            .map(|limit| self.check(data_type, limit))
    }

    /// What a kernel raises for `error`.
    fn code(&self, error: Error) -> u32 {
        let (mut failures, message) = (self.failures.lock(), error.to_string());
        let index = failures.iter().position(|known| known.to_string() == message);
        let index = index.unwrap_or_else(|| {
            failures.push(error);
            failures.len() - 1
        });
        FIRST_FAILURE_CODE + index as u32
    }

    /// The error that a kernel raised as `code`.
    pub fn failure(&self, code: u32) -> Error {
        match code.checked_sub(FIRST_FAILURE_CODE) {
            _ if code == abi::UNDECIDED_FAILURE => GpuError::Undecided.into(),
            Some(index) => self.failures.lock()[index as usize].clone(),
            None => Error::DivisionByZero,
        }
    }

    /// Has `step` compute `expr` as the plan's column `column`.
    pub fn define(
        &self,
        step: &mut Step,
        column: plan::Var,
        name: &str,
        expr: &plan::Expr,
    ) -> Result<shaders::Field> {
        let expr = self.expr(expr)?;
        let field = shaders::Field { var: var(column), ..shaders::Field::of(name, &expr) };
        step.defines.push((field.clone(), expr));
        Ok(field)
    }

    /// A column that holds `expr`: the one that it is, or a new one that `step` computes.
    pub fn column(&self, step: &mut Step, name: &str, expr: &plan::Expr) -> Result<shaders::Field> {
        let translated = self.expr(expr)?;
        Ok(match expr.as_var() {
            Some(column) => {
                shaders::Field { var: var(column), ..shaders::Field::of(name, &translated) }
            }
            None => step.define(name, translated),
        })
    }

    pub fn expr(&self, expr: &plan::Expr) -> Result<shaders::Expr> {
        let (op, args) = match (&expr.op, calls::scalar(expr)) {
            (ExprOp::Call(Callee::Fail(message)), _) => {
                (Op::Fail(self.code(Error::BadValue { message: message.clone() })), &[][..])
            }
            (_, Some(call)) => call,
            (_, None) => (op(expr)?, &expr.args[..]),
        };
        let args = args.iter().map(|arg| self.expr(arg)).collect::<Result<_>>()?;
        let mut result = shaders::Expr {
            op,
            args,
            class: self.class(expr),
            nullable: expr.facts.nullable,
            check: None,
            checks_divisor: expr.may_divide_by_zero(),
        };
        if let Op::Float(op) = result.op {
            match (op, &expr.op) {
                (FloatOp::FromRatio, ExprOp::ToFloat { scale }) => {
                    let unit = types::power_of_ten(scale.unsigned_abs());
                    result.args.push(shaders::Expr::literal(unit, Class::I128));
                }
                (FloatOp::Convert, _) if result.class == Class::I64 => {}
                (FloatOp::Absolute | FloatOp::Whole(_) | FloatOp::Remainder, _) => {}
                (FloatOp::SquareRoot, _) => {
                    let message = "cannot take square root of a negative number".to_owned();
                    let code = self.code(Error::BadValue { message });
                    result.check = Some(Check { limit: range(expr.limit()), code });
                }
                (FloatOp::ToInteger, _) => {
                    let exact = shaders::Expr { class: Class::I128, ..result };
                    result = shaders::Expr::new(Op::Convert, [exact], self.class(expr));
                    result.check = Some(self.check(&expr.data_type, expr.limit()));
                }
                _ => result.check = Some(self.check(&expr.data_type, expr.limit())),
            }
            result.checks_divisor = matches!(op, FloatOp::Divide | FloatOp::Remainder);
        } else if let Op::Read { .. } = result.op {
            let limit = types::limit(&expr.data_type).unwrap_or(plan::Range::new(0, 1));
            result.check = Some(Check { limit: range(limit), code: abi::UNDECIDED_FAILURE });
        } else if expr.checked {
            if !matches!(result.op, Op::Arithmetic(_) | Op::RoundedRatio { .. } | Op::Convert) {
                let exact = shaders::Expr { class: Class::I128, ..result };
                result = shaders::Expr::new(Op::Convert, [exact], self.class(expr));
            }
            result.check = Some(self.check(&expr.data_type, expr.limit()));
        }
        Ok(result)
    }
}

fn op(expr: &plan::Expr) -> Result<Op> {
    Ok(match &expr.op {
        ExprOp::Column(column) => Op::Column(var(*column)),
        ExprOp::Literal(Value::Null) => Op::Null,
        ExprOp::Literal(Value::Text(text)) => Op::Text(TextOp::Literal(text.clone())),
        ExprOp::Literal(value) => Op::Literal(bits(value, expr.class())?),
        ExprOp::Arithmetic(_) | ExprOp::ToFloat { .. } if expr.class().is_float() => {
            Op::Float(support::float_op(expr).ok_or_else(misplaced)?)
        }
        ExprOp::Arithmetic(operation) => Op::Arithmetic(match operation {
            Arithmetic::Add => shaders::Arithmetic::Add,
            Arithmetic::Subtract => shaders::Arithmetic::Subtract,
            Arithmetic::Multiply => shaders::Arithmetic::Multiply,
            Arithmetic::Divide => shaders::Arithmetic::Divide,
            Arithmetic::Remainder => shaders::Arithmetic::Remainder,
            Arithmetic::FloorDivide => shaders::Arithmetic::FloorDivide,
        }),
        ExprOp::RoundedRatio => Op::RoundedRatio {
            wide: expr.product_class().is_none_or(|class| class == plan::Class::I128),
        },
        ExprOp::Convert => Op::Convert,
        ExprOp::FloatKey => Op::FloatKey,
        ExprOp::FloatFromKey => Op::FloatFromKey,
        ExprOp::Compare(comparison) => Op::Compare(match comparison {
            Comparison::Equal => shaders::Comparison::Equal,
            Comparison::NotEqual => shaders::Comparison::NotEqual,
            Comparison::Less => shaders::Comparison::Less,
            Comparison::LessOrEqual => shaders::Comparison::LessOrEqual,
            Comparison::Greater => shaders::Comparison::Greater,
            Comparison::GreaterOrEqual => shaders::Comparison::GreaterOrEqual,
        }),
        ExprOp::InList(values) if expr.args[0].class() == plan::Class::Text => {
            let texts = values.iter().filter_map(|value| match value {
                Value::Text(text) => Some(text.as_str()),
                _ => None,
            });
            Op::Text(TextOp::InList(TextTable::new(texts).into()))
        }
        ExprOp::InList(values) => Op::InList {
            values: values
                .iter()
                .map(|value| bits(value, expr.args[0].class()))
                .collect::<Result<_>>()?,
            range: range(expr.args[0].range()),
        },
        ExprOp::And => Op::And,
        ExprOp::Or => Op::Or,
        ExprOp::Not => Op::Not,
        ExprOp::IsNull => Op::IsNull,
        ExprOp::Case => Op::Case,
        ExprOp::DatePart(part) => Op::DatePart(match part {
            DatePart::Year => shaders::DatePart::Year,
            DatePart::Quarter => shaders::DatePart::Quarter,
            DatePart::Month => shaders::DatePart::Month,
            DatePart::Day => shaders::DatePart::Day,
            DatePart::DayOfWeek => shaders::DatePart::DayOfWeek,
            DatePart::DayOfYear => shaders::DatePart::DayOfYear,
        }),
        ExprOp::Lookup(table) => Op::Lookup(table.clone()),
        ExprOp::Like(pattern) => {
            Op::Text(TextOp::Like(Pattern::new(pattern).ok_or_else(misplaced)?.into()))
        }
        ExprOp::Decode => {
            let dictionary = expr.args[0].facts.dictionary.as_ref().ok_or_else(misplaced)?;
            Op::Text(TextOp::Entry(TextTable::new(dictionary.iter()).into()))
        }
        ExprOp::ToFloat { .. } | ExprOp::Call(_) => return Err(misplaced()),
    })
}

pub fn misplaced() -> Error {
    Error::internal("something was placed on the GPU that cannot run there")
}

fn bits(value: &Value, class: plan::Class) -> Result<i128> {
    Ok(match *value {
        Value::Bool(truth) => truth.into(),
        Value::Int(integer) => integer,
        Value::Float(bits) if class == plan::Class::F32 => {
            (f64::from_bits(bits) as f32).to_bits().into()
        }
        Value::Float(bits) => bits.into(),
        _ => return Err(misplaced()),
    })
}
