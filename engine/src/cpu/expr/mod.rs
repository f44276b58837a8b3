//! Expressions, compiled to a tree of vector operations.
//!
//! Invariant: an operation that can fail sees only the rows that reach it, because whatever
//! guards it hands it a batch of those rows alone. One that cannot fail may see any rows.

mod arithmetic;
mod calendar;
mod compare;
mod float;
mod like;
mod logic;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;

pub use arithmetic::{check_range, rounded_quotient};
pub use calendar::civil;
pub use logic::conjuncts;

use self::compare::Set;
use self::like::Pattern;
use super::data::{Batch, Buffer, Lane, Mask, Values, Vector, loops, with_lane};
use crate::borrowed::call::Call;
use crate::plan::{Arithmetic, Class, Comparison, DatePart, Expr, ExprOp, Range, Value, Var};
use crate::{Error, Result};

/// An expression that is ready to run on any thread.
pub struct Program {
    kernel: Kernel,
    args: Vec<Program>,
    class: Class,
    data_type: DataType,
    /// What the result must lie within, if the plan has not proved that it does.
    limit: Option<Range>,
    effort: Effort,
}

/// What some work on a batch takes.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    /// A guess at the work for one row, in comparisons of integers.
    pub cost: usize,
    pub can_fail: bool,
}

impl Effort {
    /// What it costs to fetch one selected row.
    const SELECTED_ROW_COST: usize = 12;

    /// That of running `programs`, and then work of `own_cost` that cannot fail.
    pub fn of<'a>(programs: impl IntoIterator<Item = &'a Program>, own_cost: usize) -> Effort {
        programs.into_iter().fold(Effort { cost: own_cost, can_fail: false }, |sum, program| {
            Effort {
                cost: sum.cost + program.effort.cost,
                can_fail: sum.can_fail || program.effort.can_fail,
            }
        })
    }

    /// Whether to select the `wanted` rows of a batch first, rather than work on all its `rows`.
    pub fn wants_selection(self, wanted: usize, rows: usize) -> bool {
        let is_cheaper = wanted * (self.cost + Effort::SELECTED_ROW_COST) < rows * self.cost;
        wanted < rows && (self.can_fail || is_cheaper)
    }
}

enum Kernel {
    Column(Var),
    Null,
    Bool(bool),
    /// An integer, or the bits of a float.
    Number(i128),
    /// An array of one text or opaque value.
    Entry(ArrayRef),
    Arithmetic(Arithmetic),
    RoundedRatio,
    Convert,
    ToFloat {
        scale: i8,
    },
    FloatKey,
    FloatFromKey,
    Compare(Comparison),
    /// Whether an integer is in a range, or with `inside` false, outside it. `None` is empty.
    Within {
        range: Option<Range>,
        inside: bool,
    },
    In(Set),
    /// `And` if one false argument settles it, `Or` if a true one does.
    Connective {
        settled_by: bool,
    },
    Not,
    IsNull,
    Case,
    DatePart(DatePart),
    Like(Box<Pattern>),
    /// The entry at an index.
    Lookup(Vector),
    Call(Call),
}

impl Program {
    pub fn new(expr: &Expr) -> Result<Program> {
        if let Some((subject, range, inside)) = compare::as_range_test(expr) {
            return Program::within(subject, range, inside);
        }
        let args = match expr.op {
            ExprOp::And => conjuncts(&expr.args)?,
            // A call holds its literals itself.
            ExprOp::Call(_) => Program::all(expr.args.iter().filter(|a| a.as_literal().is_none()))?,
            _ => Program::all(&expr.args)?,
        };
        let mut program =
            Program::assemble(Kernel::new(expr)?, args, expr.class(), &expr.data_type);
        program.limit = expr.checked.then(|| expr.limit());
        program.effort.can_fail = expr.can_fail();
        Ok(program)
    }

    pub fn all<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Program>> {
        exprs.into_iter().map(Program::new).collect()
    }

    fn within(subject: &Expr, range: Option<Range>, inside: bool) -> Result<Program> {
        let (kernel, args) = (Kernel::Within { range, inside }, vec![Program::new(subject)?]);
        Ok(Program::assemble(kernel, args, Class::Bool, &DataType::Boolean))
    }

    fn assemble(kernel: Kernel, args: Vec<Program>, class: Class, data_type: &DataType) -> Program {
        let own_cost = match kernel {
            Kernel::Column(_) | Kernel::Entry(_)
                if !matches!(class, Class::Text | Class::Opaque) =>
            {
                0
            }
            Kernel::Null | Kernel::Bool(_) | Kernel::Number(_) | Kernel::Connective { .. } => 0,
            Kernel::Call(_) => 200,
            Kernel::Like(_) => 100,
            Kernel::Column(_) | Kernel::Entry(_) | Kernel::RoundedRatio => 30,
            Kernel::Arithmetic(Arithmetic::Add | Arithmetic::Subtract | Arithmetic::Multiply) => 2,
            Kernel::Arithmetic(_) | Kernel::ToFloat { .. } => 20,
            Kernel::Case | Kernel::DatePart(_) | Kernel::Lookup(_) => 8,
            Kernel::In(_) | Kernel::Compare(_) => 2,
            _ => 1,
        };
        Program {
            effort: Effort::of(&args, own_cost),
            kernel,
            args,
            class,
            data_type: data_type.clone(),
            limit: None,
        }
    }

    pub fn effort(&self) -> Effort {
        self.effort
    }

    /// The rows for which a condition is true.
    pub fn holds(&self, batch: &mut Batch) -> Result<Mask> {
        Ok(self.run(batch)?.rows_equal_to(true))
    }

    pub fn run_all(programs: &[Program], batch: &mut Batch) -> Result<Vec<Arc<Vector>>> {
        programs.iter().map(|program| program.run(batch)).collect()
    }

    /// The value for every row of `batch`, in the expression's class.
    pub fn run(&self, batch: &mut Batch) -> Result<Arc<Vector>> {
        let rows = batch.rows();
        let mut arg = |index: usize| self.args[index].run(batch);
        let result = match &self.kernel {
            Kernel::Column(var) => return Ok(batch.column(*var)?.into_class(self.class)),
            Kernel::Null => Vector::nulls(self.class, &self.data_type, rows),
            Kernel::Bool(value) => Vector::of_bools(Mask::filled(rows, *value), None),
            Kernel::Number(value) => {
                with_lane!(self.class, T => Vector::of(Buffer::filled(rows, value.cast::<T>()), None))
            }
            Kernel::Entry(entry) => {
                Vector::of_arrow(entry.clone()).take(&Buffer::filled(rows, 0))?
            }
            Kernel::Arithmetic(op) if self.class.is_float() => {
                float::arithmetic(*op, &*arg(0)?, &*arg(1)?, &self.data_type)?
            }
            Kernel::Arithmetic(op) => arithmetic::binary(self, *op, batch)?,
            Kernel::RoundedRatio => arithmetic::rounded_ratio(self, [arg(0)?, arg(1)?, arg(2)?])?,
            Kernel::Convert => {
                let value = arg(0)?;
                if let Some(limit) = self.limit {
                    check_range(&value, limit, &self.data_type)?;
                }
                return Ok(value.into_class(self.class));
            }
            Kernel::ToFloat { scale } => float::convert(self, arg(0)?, *scale)?,
            Kernel::FloatKey => float::key(&*arg(0)?),
            Kernel::FloatFromKey => float::from_key(arg(0)?, self.class),
            Kernel::Compare(comparison) => compare::pair(*comparison, &self.args, batch)?,
            Kernel::Within { range, inside } => {
                compare::within(&self.args[0], *range, *inside, batch)?
            }
            Kernel::In(set) => set.test(arg(0)?),
            Kernel::Connective { settled_by } => logic::connect(&self.args, *settled_by, batch)?,
            Kernel::Not => {
                let value = arg(0)?;
                Vector::of_bools(value.bools().not(), value.valid.clone())
            }
            Kernel::IsNull => {
                let nulls = arg(0)?.valid.as_ref().map(Mask::not);
                Vector::of_bools(nulls.unwrap_or_else(|| Mask::filled(rows, false)), None)
            }
            Kernel::Case => return logic::case(self, batch),
            Kernel::DatePart(part) => calendar::extract(*part, &arg(0)?.into_class(Class::I32)),
            Kernel::Like(pattern) => pattern.test(&self.args[0], batch)?,
            Kernel::Lookup(table) => look_up(table, &arg(0)?.into_class(Class::I32), self)?,
            Kernel::Call(call) => {
                let array = |arg: &Program| Ok(arg.run(batch)?.to_array(arg.class));
                let arrays = self.args.iter().map(array).collect::<Result<Vec<_>>>()?;
                Vector::from_carrier(&call.evaluate(&arrays, rows)?)
            }
        };
        Ok(Arc::new(result).into_class(self.class))
    }

    fn as_column(&self) -> Option<Var> {
        if let Kernel::Column(var) = self.kernel { Some(var) } else { None }
    }

    fn as_number(&self) -> Option<i128> {
        if let Kernel::Number(number) = self.kernel { Some(number) } else { None }
    }
}

impl Kernel {
    fn new(expr: &Expr) -> Result<Kernel> {
        let class = expr.class();
        Ok(match &expr.op {
            ExprOp::Column(var) => Kernel::Column(*var),
            ExprOp::Literal(Value::Null) => Kernel::Null,
            ExprOp::Literal(Value::Bool(value)) => Kernel::Bool(*value),
            ExprOp::Literal(Value::Int(value)) => Kernel::Number(*value),
            ExprOp::Literal(Value::Float(bits)) if class == Class::F32 => {
                Kernel::Number((f64::from_bits(*bits) as f32).to_bits().into())
            }
            ExprOp::Literal(Value::Float(bits)) => Kernel::Number((*bits).into()),
            ExprOp::Literal(value) => Kernel::Entry(Value::to_array(
                [value].into_iter(),
                &class.carrier(&expr.data_type),
            )?),
            ExprOp::Arithmetic(op) => Kernel::Arithmetic(*op),
            ExprOp::RoundedRatio => Kernel::RoundedRatio,
            ExprOp::Convert => Kernel::Convert,
            ExprOp::ToFloat { scale } => Kernel::ToFloat { scale: *scale },
            ExprOp::FloatKey => Kernel::FloatKey,
            ExprOp::FloatFromKey => Kernel::FloatFromKey,
            ExprOp::Compare(comparison) => Kernel::Compare(*comparison),
            ExprOp::InList(values) => Kernel::In(Set::new(values, expr.args[0].class())),
            ExprOp::And => Kernel::Connective { settled_by: false },
            ExprOp::Or => Kernel::Connective { settled_by: true },
            ExprOp::Not => Kernel::Not,
            ExprOp::IsNull => Kernel::IsNull,
            ExprOp::Case => Kernel::Case,
            ExprOp::DatePart(part) => Kernel::DatePart(*part),
            ExprOp::Like(pattern) => Kernel::Like(Box::new(Pattern::new(pattern))),
            ExprOp::Lookup(table) if class == Class::Bool => {
                let members = (0..).zip(table.iter()).filter(|(_, entry)| **entry != 0);
                Kernel::In(Set::of_integers(members.map(|(index, _)| index).collect()))
            }
            ExprOp::Lookup(table) => Kernel::Lookup(
                with_lane!(class, T => Vector::of(loops::map(table, Lane::cast::<T>), None)),
            ),
            ExprOp::Decode => {
                let dictionary = expr.args[0].facts.dictionary.as_ref();
                let dictionary = dictionary.ok_or_else(|| Error::internal("a code has no text"))?;
                Kernel::Lookup(Vector::of_arrow(Arc::new(dictionary.entries().clone())))
            }
            ExprOp::Call(_) => Kernel::Call(Call::new(expr)?),
        })
    }
}

fn look_up(table: &Vector, indexes: &Arc<Vector>, program: &Program) -> Result<Vector> {
    let Some(last) = (table.len() as u32).checked_sub(1) else {
        return Ok(Vector::nulls(program.class, &program.data_type, indexes.len()));
    };
    if let Values::Arrow(entries) = &table.values {
        let indexes = indexes.clone().to_array(Class::I32);
        return Ok(Vector::of_arrow(datafusion::arrow::compute::take(entries, &indexes, None)?));
    }
    let Some(valid) = &indexes.valid else {
        return table.take(bytemuck::cast_slice(indexes.lanes::<i32>()));
    };
    let within = loops::map(indexes.lanes::<i32>(), move |index| last.min(index as u32));
    Ok(Vector { values: table.take(&within)?.values, valid: Some(valid.clone()) })
}
