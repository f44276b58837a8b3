//! Expressions, as straight-line code.
//!
//! Every argument is computed for every row. What SQL would have skipped is told by a *guard*,
//! which only decides whether a failure counts, so values computed under a false guard or a NULL
//! may be anything and must be harmless.

use super::{Generator, Value, phases, slot};
use crate::abi::{DIGIT_BITS, DIGIT_TAKEN};
use crate::layout::BitFold;
use crate::tree::{Operator, Term, Type};
use crate::{Class, Comparison, DatePart, Expr, Op, Var};

impl Value {
    pub fn known(term: Term) -> Value {
        Value { term, valid: true.into() }
    }

    /// Zero where it is NULL.
    pub fn or_zero(&self) -> Term {
        self.valid.choose(&self.term, &Term::zero(self.term.ty))
    }
}

impl<'a> Generator<'a> {
    pub(super) fn column(&mut self, var: Var) -> Value {
        if let Some(known) = self.values.get(&var) {
            return known.clone();
        }
        let (field, expr) = self.definitions[&var];
        // If it can fail, its step has computed it for all rows, so no guard applies.
        let value = self.named_value(&field.name, expr, &true.into());
        self.values.insert(var, value.clone());
        value
    }

    /// Whether a Bool is true, rather than false or NULL.
    pub(super) fn truth(&mut self, expr: &'a Expr, guard: &Term) -> Term {
        let value = self.value(expr, guard);
        value.valid.and(&value.term)
    }

    pub(super) fn value(&mut self, expr: &'a Expr, guard: &Term) -> Value {
        self.named_value(if expr.class == Class::Bool { "holds" } else { "value" }, expr, guard)
    }

    fn named_value(&mut self, hint: &str, expr: &'a Expr, guard: &Term) -> Value {
        self.code.turns_per_row += phases::loop_turns(expr);
        let Value { term, valid } = self.compute(expr, guard);
        let term = self.code.bind(hint, term.to(expr.class));
        let valid = if expr.nullable { self.code.bind("valid", valid) } else { true.into() };
        Value { term, valid }
    }

    fn compute(&mut self, expr: &'a Expr, guard: &Term) -> Value {
        match &expr.op {
            Op::Column(var) => self.column(*var),
            Op::Null | Op::Fail(_) => self.null(expr, guard),
            Op::Decode(slab) => self.decode(expr, slab),
            Op::And | Op::Or => self.connective(expr, guard),
            Op::Case => self.case(expr, guard),
            Op::IsNull => Value::known(self.value(&expr.args[0], guard).valid.not()),
            &Op::Read { spelling, is_lenient } => {
                let written = self.value(&expr.args[0], guard);
                self.reading(expr, (spelling, is_lenient), written, guard)
            }
            Op::OnlyIf => {
                let value = self.value(&expr.args[0], guard);
                Value { valid: value.valid.and(&self.truth(&expr.args[1], guard)), ..value }
            }
            _ => {
                let args: Vec<Value> = expr.args.iter().map(|arg| self.value(arg, guard)).collect();
                let valid = args.iter().fold(true.into(), |all: Term, arg| all.and(&arg.valid));
                let valid = self.code.bind("valid", valid);
                let terms: Vec<Term> = args.into_iter().map(|arg| arg.term).collect();
                self.strict(expr, &terms, valid, guard)
            }
        }
    }

    fn null(&mut self, expr: &Expr, guard: &Term) -> Value {
        let declared = self.declare(expr, |g| {
            let term = match expr.class {
                Class::Text(_) => g.code.constant_text(""),
                class => Term::zero(class.into()),
            };
            match expr.op {
                Op::Fail(code) => vec![term, g.code.parameter("code", Type::U32, code.into())],
                _ => vec![term],
            }
        });
        if let Some(code) = declared.get(1) {
            self.code.call("fail_if", [guard.clone(), code.clone()]);
        }
        Value { term: declared[0].clone(), valid: false.into() }
    }

    /// An operation that is NULL where an argument is.
    fn strict(&mut self, expr: &Expr, args: &[Term], valid: Term, guard: &Term) -> Value {
        let narrow = expr.class == Class::I32;
        let term = match &expr.op {
            Op::Literal(value) => {
                let ty = expr.class.into();
                self.declare(expr, |g| vec![g.code.parameter("literal", ty, *value)]).remove(0)
            }
            Op::Position => Term::call(Type::U64, "row_position", [slot()]),
            Op::Ordinal => Term::call(Type::U32, "row_ordinal", [slot()]),
            Op::Arithmetic(_) | Op::RoundedRatio { .. } | Op::Convert => {
                self.arithmetic(expr, args, &guard.and(&valid))
            }
            Op::WideMean => Term::call(Type::Wide, "wide_mean", args),
            Op::Bitwise(bits) => {
                let operator = match bits {
                    BitFold::And => Operator::And,
                    BitFold::Or => Operator::Or,
                    BitFold::Xor => Operator::Xor,
                };
                args[0].to(expr.class).binary(operator, args[1].to(expr.class))
            }
            Op::Shift { is_left } => {
                let count =
                    args[1].to(Type::U32).binary(Operator::And, 32 * expr.class.words() - 1);
                let value = args[0].to(expr.class);
                match is_left {
                    // A signed shift that overflows is undefined on some backends.
                    true => unsigned(&value).binary(Operator::ShiftLeft, count),
                    false => value.binary(Operator::ShiftRight, count),
                }
            }
            Op::Print(spelling) => self.print(expr, *spelling, &args[0]),
            Op::Words(first) => Term::from_words(expr.class, &args[0].words()[*first as usize..]),
            Op::Unsigned => unsigned(&args[0]),
            Op::Float(op) => self.float(expr, *op, args, &guard.and(&valid)),
            Op::FloatKey if narrow => Term::call(Type::I32, "float_key_32", args),
            Op::FloatKey => Term::call(Type::I64, "float_key_64", args),
            Op::FloatFromKey if narrow => {
                Term::call(Type::I32, "float_from_key_32", [args[0].to(Type::I32)])
            }
            Op::FloatFromKey => Term::call(Type::I64, "float_from_key_64", [args[0].to(Type::I64)]),
            Op::Text(op) => self.text(expr, op, args),
            Op::Compare(comparison) if matches!(args[0].ty, Type::Text(_)) => {
                self.code.compare_texts(*comparison, args)
            }
            Op::Compare(comparison) => {
                let class = expr.args[0].class.max(expr.args[1].class).max(Class::I32);
                compare(*comparison, &args[0].to(class), &args[1].to(class))
            }
            Op::Not => args[0].not(),
            Op::DatePart(part) => Term::call(Type::I32, date_part(*part), [args[0].to(Type::I32)]),
            Op::Bit(bit) => {
                Term::call(Type::Bool, "has_bit", [args[0].to(Type::U32), (*bit).into()])
            }
            Op::Bits => {
                let bit = |(at, truth): (u32, &Term)| truth.choose(&(1 << at).into(), &0.into());
                let bits = (0..).zip(args).map(bit);
                bits.reduce(|all, bit| all.binary(Operator::Or, bit)).unwrap_or(0.into())
            }
            Op::Digit(index) => digit(&args[0], *index),
            Op::FromDigits => from_digits(expr.class, args),
            _ => return self.read(expr, args, valid),
        };
        Value { term, valid }
    }

    fn connective(&mut self, expr: &'a Expr, guard: &Term) -> Value {
        // OR is AND with true and false swapped.
        let flip = |term: &Term| if matches!(expr.op, Op::Or) { term.not() } else { term.clone() };
        let (mut open, mut all_valid) = (Term::from(true), Term::from(true));
        for arg in &expr.args {
            let value = self.value(arg, &guard.and(&open));
            let so_far = match expr.op {
                Op::Or => flip(&open).or(&value.valid.and(&value.term)),
                _ => open.and(&value.term.or(&value.valid.not())),
            };
            open = flip(&self.code.bind("holds", so_far));
            all_valid = self.code.bind("valid", all_valid.and(&value.valid));
        }
        Value { term: flip(&open), valid: all_valid.or(&open.not()) }
    }

    fn case(&mut self, expr: &'a Expr, guard: &Term) -> Value {
        let (arms, otherwise) = expr.args.as_chunks::<2>();
        let mut open = guard.clone();
        let mut chosen = Vec::new();
        for [when, then] in arms {
            let holds = self.truth(when, &open);
            let holds = self.code.bind("holds", holds);
            chosen.push((holds.clone(), self.value(then, &open.and(&holds))));
            if expr.can_fail() {
                open = self.code.bind("open", open.and(&holds.not()));
            }
        }
        let mut result = self.value(&otherwise[0], &open);
        let is_copied = matches!(expr.class, Class::Text(_))
            && chosen.iter().any(|(_, then)| then.term.ty != result.term.ty);
        if is_copied {
            let choices = chosen.iter().map(|(holds, then)| (holds.clone(), then.term.clone()));
            let choices = choices.chain([(true.into(), result.term)]).collect();
            result.term = self.code.copy_chosen(choices, expr.class);
        }
        for (holds, then) in chosen.into_iter().rev() {
            if !is_copied {
                let rest = self.code.bind("value", result.term.to(expr.class));
                result.term = holds.choose(&then.term.to(expr.class), &rest);
            }
            if expr.nullable {
                result.valid = self.code.bind("valid", holds.choose(&then.valid, &result.valid));
            }
        }
        result
    }
}

pub(super) fn compare(comparison: Comparison, left: &Term, right: &Term) -> Term {
    match comparison {
        Comparison::Equal => left.equals(right),
        Comparison::NotEqual => left.equals(right).not(),
        Comparison::Less => left.less(right),
        Comparison::Greater => right.less(left),
        Comparison::LessOrEqual => right.less(left).not(),
        Comparison::GreaterOrEqual => left.less(right).not(),
    }
}

fn date_part(part: DatePart) -> &'static str {
    match part {
        DatePart::Year => "date_year",
        DatePart::Quarter => "date_quarter",
        DatePart::Month => "date_month",
        DatePart::Day => "date_day",
        DatePart::DayOfWeek => "date_day_of_week",
        DatePart::DayOfYear => "date_day_of_year",
    }
}

pub(super) fn unsigned(term: &Term) -> Term {
    match term.ty {
        Type::I64 => term.to(Type::U64),
        Type::Bool | Type::I32 => term.to(Type::U32),
        _ => term.clone(),
    }
}

fn digit(value: &Term, index: u32) -> Term {
    let (value, shift) = (unsigned(value), index * DIGIT_BITS);
    let shifted = match value.ty {
        _ if shift == 0 => value,
        Type::Wide => Term::call(Type::Wide, "wide_shift_right", [value, shift.into()]),
        _ => value.binary(Operator::ShiftRight, shift),
    };
    shifted.to(Type::U32).binary(Operator::And, !DIGIT_TAKEN)
}

fn from_digits(class: Class, words: &[Term]) -> Term {
    let ty = unsigned(&Term::zero(class.into())).ty;
    let placed = (0..).zip(words).map(|(index, word)| {
        let (value, shift) = (digit(word, 0).to(ty), index * DIGIT_BITS);
        match ty {
            _ if shift == 0 => value,
            Type::Wide => Term::call(ty, "wide_shift_left", [value, shift.into()]),
            _ => value.binary(Operator::ShiftLeft, shift),
        }
    });
    placed.reduce(|all, part| all.binary(Operator::Or, part)).unwrap_or(Term::zero(ty))
}
