//! Expressions as people read them. The text is close to SQL, and is not meant to be run.

use std::fmt::{self, Write};

use datafusion::arrow::datatypes::DataType;

use super::{Arithmetic, Callee, Comparison, Expr, ExprOp, Node, Value, Var, types};
use crate::TextColumn;
use crate::exec::carrier;
use crate::sql::names::shown;

/// A longer text is cut, so that describing a plan costs no more than a glance at it.
const MAX_BYTES: usize = 400;

/// What to call computed columns.
pub type Computed = hashbrown::HashMap<Var, String>;

/// Writes about the expressions of one node. It fails once it is full.
pub struct Printer<'a> {
    node: &'a Node,
    computed: &'a Computed,
    text: String,
}

/// What `write` makes of each item, between `gap`s.
pub fn listed<T>(
    (node, computed): (&Node, &Computed),
    items: impl IntoIterator<Item = T>,
    gap: &str,
    write: impl FnMut(&mut Printer, T) -> fmt::Result,
) -> String {
    let mut printer = Printer { node, computed, text: String::new() };
    let is_cut = printer.each(items, gap, write).is_err();
    printer.text + if is_cut { "..." } else { "" }
}

impl Write for Printer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = &text[..text.floor_char_boundary(MAX_BYTES - self.text.len())];
        self.text += fitting;
        if fitting.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// How tightly an operation binds.
fn precedence(expr: &Expr) -> u8 {
    match &expr.op {
        ExprOp::Or => 1,
        ExprOp::And => 2,
        ExprOp::Not | ExprOp::IsNull | ExprOp::Compare(_) | ExprOp::InList(_) | ExprOp::Like(_) => {
            3
        }
        ExprOp::Call(Callee::Operator(_) | Callee::Like { .. }) => 3,
        ExprOp::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => 4,
        ExprOp::Arithmetic(_) | ExprOp::RoundedRatio => 5,
        _ => 6,
    }
}

fn scale(data_type: &DataType) -> i8 {
    types::digits(data_type).map_or(0, |(_, scale)| scale)
}

/// `expr` without the steps that change only how its value is held.
fn plain(expr: &Expr) -> &Expr {
    let rescales = |factor: &Expr| {
        let places = u32::try_from(scale(&expr.data_type) - scale(&expr.args[0].data_type));
        scale(&factor.data_type) == 0
            && places.is_ok_and(|it| factor.as_integer() == 10_i128.checked_pow(it))
    };
    match (&expr.op, &expr.args[..]) {
        (
            ExprOp::Convert | ExprOp::ToFloat { .. } | ExprOp::FloatKey | ExprOp::FloatFromKey,
            [inner],
        ) => plain(inner),
        (ExprOp::Decode | ExprOp::Call(Callee::LimitLength(_)), [inner]) => plain(inner),
        (ExprOp::Arithmetic(Arithmetic::Multiply), [inner, factor]) if rescales(factor) => {
            plain(inner)
        }
        _ => expr,
    }
}

impl Printer<'_> {
    fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        gap: &str,
        mut write: impl FnMut(&mut Printer, T) -> fmt::Result,
    ) -> fmt::Result {
        items.into_iter().enumerate().try_for_each(|(index, item)| {
            self.write_str(if index > 0 { gap } else { "" }).and_then(|()| write(self, item))
        })
    }

    pub fn column(&mut self, var: Var) -> fmt::Result {
        let field = self.node.inputs.iter().chain([self.node]).find_map(|node| node.field(var));
        match self.computed.get(&var).cloned().or(field.map(|field| shown(&field.name))) {
            Some(name) if !name.is_empty() && name != "?column?" => self.write_str(&name),
            _ => write!(self, "column{}", var.0),
        }
    }

    pub fn call(&mut self, name: &str, args: &[Expr]) -> fmt::Result {
        write!(self, "{name}(")?;
        self.each(args, ", ", |own, arg| own.expr(arg))?;
        self.write_str(")")
    }

    /// One of several conditions that must all hold.
    pub fn condition(&mut self, expr: &Expr) -> fmt::Result {
        self.within(2, expr)
    }

    /// As it could stand for a column within another expression.
    pub fn operand(&mut self, expr: &Expr) -> fmt::Result {
        self.within(6, expr)
    }

    fn within(&mut self, outer: u8, expr: &Expr) -> fmt::Result {
        if precedence(plain(expr)) >= outer {
            self.expr(expr)
        } else {
            self.call("", std::slice::from_ref(expr))
        }
    }

    /// An operand. A bare integer stands for a value of `like`'s type and scale.
    fn beside(&mut self, like: &Expr, outer: u8, operand: &Expr) -> fmt::Result {
        match operand.as_literal() {
            Some(value) => self.value(value, like),
            None => self.within(outer, operand),
        }
    }

    fn value(&mut self, value: &Value, like: &Expr) -> fmt::Result {
        let typed = || {
            let (array, mut text) = (
                Value::to_array([value].into_iter(), &carrier_of(value, like)).ok()?,
                String::new(),
            );
            let array = carrier::to_sql(&array, &like.data_type).ok()?;
            TextColumn::new(array.as_ref()).ok()?.write(0, &mut text).ok().map(|_| text)
        };
        match (value, &like.op) {
            (Value::Null, _) => self.write_str("NULL"),
            (Value::Text(text), _) => {
                self.write_str("'")?;
                self.each(text.split('\''), "''", |own, part| own.write_str(part))?;
                self.write_str("'")
            }
            (Value::Bool(flag), _) => write!(self, "{flag}"),
            (Value::Float(bits), _) => write!(self, "{}", f64::from_bits(*bits)),
            (&Value::Int(key), ExprOp::FloatKey) => match like.args[0].data_type {
                DataType::Float32 => write!(
                    self,
                    "{}",
                    f32::from_bits((key as i32 ^ (key as i32 >> 31 & i32::MAX)) as u32)
                ),
                _ => write!(
                    self,
                    "{}",
                    f64::from_bits((key as i64 ^ (key as i64 >> 63 & i64::MAX)) as u64)
                ),
            },
            (Value::Int(number), _) if like.data_type.is_integer() => write!(self, "{number}"),
            _ => match typed() {
                Some(text) if like.data_type.is_numeric() => self.write_str(&text),
                Some(text) => write!(self, "'{text}'"),
                None => self.write_str("a constant"),
            },
        }
    }

    pub fn expr(&mut self, expr: &Expr) -> fmt::Result {
        let expr = plain(expr);
        let level = precedence(expr);
        match (&expr.op, &expr.args[..]) {
            (ExprOp::Column(var), _) => self.column(*var),
            (ExprOp::Literal(value), _) => self.value(value, expr),
            (ExprOp::Arithmetic(op), [left, right]) => {
                let sign = match op {
                    Arithmetic::Add => "+",
                    Arithmetic::Subtract => "-",
                    Arithmetic::Multiply => "*",
                    Arithmetic::Divide | Arithmetic::FloorDivide => "/",
                    Arithmetic::Remainder => "%",
                };
                // The terms of a sum have its scale, and the factors of a product their own.
                let like = |own| if level == 4 && expr.data_type.is_numeric() { expr } else { own };
                self.beside(like(left), level, left)?;
                write!(self, " {sign} ")?;
                self.beside(like(right), level + 1, right)
            }
            (ExprOp::RoundedRatio, [left, factor, divisor]) => {
                let is_shift = |it: &Expr| {
                    it.as_integer().is_some_and(|it| it > 0 && 10_i128.pow(it.ilog10()) == it)
                };
                self.each(
                    [left, factor]
                        .into_iter()
                        .filter(|it| !is_shift(it) || std::ptr::eq(*it, left)),
                    " * ",
                    |own, it| own.within(level, it),
                )?;
                self.write_str(" / ").and_then(|()| self.within(level + 1, divisor))
            }
            (ExprOp::Compare(comparison), [left, right]) => {
                let sign = match comparison {
                    Comparison::Equal => "=",
                    Comparison::NotEqual => "<>",
                    Comparison::Less => "<",
                    Comparison::LessOrEqual => "<=",
                    Comparison::Greater => ">",
                    Comparison::GreaterOrEqual => ">=",
                };
                self.beside(right, 4, left)?;
                write!(self, " {sign} ")?;
                self.beside(left, 4, right)
            }
            (ExprOp::InList(values), [subject]) => {
                self.within(4, subject).and_then(|()| self.write_str(" IN ("))?;
                self.each(values.iter(), ", ", |own, value| own.value(value, subject))?;
                self.write_str(")")
            }
            (ExprOp::And | ExprOp::Or, parts) => {
                self.each(parts, if level == 1 { " OR " } else { " AND " }, |own, part| {
                    own.within(3, part)
                })
            }
            (ExprOp::Not, [test]) if test.op == ExprOp::IsNull => {
                self.within(4, &test.args[0]).and_then(|()| self.write_str(" IS NOT NULL"))
            }
            (ExprOp::Not, [test]) => self.write_str("NOT ").and_then(|()| self.within(3, test)),
            (ExprOp::IsNull, [subject]) => {
                self.within(4, subject).and_then(|()| self.write_str(" IS NULL"))
            }
            (ExprOp::Case, [branches @ .., otherwise]) => {
                self.write_str("CASE")?;
                for (word, part) in [" WHEN ", " THEN "]
                    .into_iter()
                    .cycle()
                    .zip(branches)
                    .chain([(" ELSE ", otherwise)])
                {
                    self.write_str(word).and_then(|()| self.expr(part))?;
                }
                self.write_str(" END")
            }
            (ExprOp::Like(pattern), [subject]) => {
                self.within(4, subject).and_then(|()| self.write_str(" LIKE "))?;
                self.value(&Value::Text(pattern.clone()), subject)
            }
            (ExprOp::DatePart(part), args) => self.call(&format!("{part:?}").to_lowercase(), args),
            (ExprOp::Call(Callee::Function { name, .. }), args) => self.call(name, args),
            (ExprOp::Call(Callee::Operator(sign)), args) => {
                self.each(args, &format!(" {sign} "), |own, arg| own.within(4, arg))
            }
            (ExprOp::Call(Callee::Like { case_insensitive }), args) => {
                self.each(args, if *case_insensitive { " ILIKE " } else { " LIKE " }, |own, arg| {
                    own.within(4, arg)
                })
            }
            (ExprOp::Call(Callee::Cast { .. }), [subject]) => self
                .within(6, subject)
                .and_then(|()| write!(self, "::{}", types::name(&expr.data_type))),
            (ExprOp::Call(Callee::Fail(_)), _) => self.write_str("error()"),
            (_, args) => self.call("lookup", args),
        }
    }
}

fn carrier_of(value: &Value, like: &Expr) -> DataType {
    match value {
        Value::Int(number) => super::Range::point(*number).class().carrier(&like.data_type),
        _ => like.data_type.clone(),
    }
}
