//! A Reduce's table: a slot for each group, with its key's digits if hashed, then accumulators.
//!
//! Invariant: zeros are an empty slot, so clearing the memory is all that a table needs. For
//! that, minima and maxima are both kept as the greatest distance from one end of their range.

use super::order::ordered_words;
use super::{KeyCode, Total};
use crate::abi::{EXACT_PRODUCT_WORDS, EXACT_SUM_WORDS, LANES, MAX_TILE_DEPTH, TILE_TABLE_WORDS};
use crate::kernel::fixed;
use crate::link::Block;
use crate::{
    Access, Accumulator, Address, Aggregate, Arithmetic, Check, Class, Comparison, Dispatch, Expr,
    Field, Fold, Memory, Op, Range, Sink, Staging, Step, TextOp, Var,
};

/// Every row updates every group's registers, so they pay only for very few groups.
const MAX_REGISTER_GROUPS: u32 = 8;
/// Leaves the rest of the kernel room within the 128 registers that keep a card well occupied.
const MAX_REGISTER_WORDS: u32 = 96;

/// A key or an aggregate's argument.
#[derive(Clone, Debug)]
pub struct Argument {
    pub field: Field,
    pub range: Range,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub function: Function,
    pub result: Field,
}

#[derive(Clone, Debug)]
pub enum Function {
    /// The rows where this is not NULL.
    Count(Field),
    /// Without a check, the total fits the result's class.
    Sum(Argument, Option<Check>),
    /// The sum times `factor` over the count, rounded half away from zero.
    Mean {
        of: Argument,
        factor: i128,
        check: Option<Check>,
    },
    /// Of integers or text.
    Min(Argument),
    Max(Argument),
    Bits(BitFold, Field),
    /// The double that is nearest to the exact total.
    FloatSum(Field),
    /// Of two doubles that are NULL in the same rows, as of a sample or of the whole population.
    Covariance {
        x: Field,
        y: Field,
        sample: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BitFold {
    And,
    Or,
    Xor,
}

#[derive(Clone, Debug)]
pub struct GroupLayout {
    keys: Vec<Argument>,
    calls: Vec<Call>,
    hashed: bool,
    accumulators: Vec<Accumulator>,
    /// What each accumulator is of, so that equal ones are shared.
    subjects: Vec<Subject>,
    /// Where [`GroupLayout::finish`] leaves each call's double, if it has one.
    doubles: Vec<Option<u32>>,
    pub stride: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    /// The rows where this is not NULL, or all rows; and the count's class.
    Count(Option<Var>, Class),
    /// Whether there is any such row.
    Seen(Option<Var>),
    Sum(Var, u32),
    Min(Var),
    Max(Var),
    Bits(BitFold, Var),
    /// Of a double, or of its product with another.
    Exact(Var, Option<Var>),
}

impl Argument {
    fn code(&self) -> KeyCode {
        KeyCode::new(self.range, self.field.nullable)
    }

    /// How far the value is from the range's greatest, or else from its least, as unsigned words.
    fn distance(&self, from_greatest: bool) -> Vec<Expr> {
        let (low, high) = match (self.field.class, from_greatest) {
            (Class::Text(_), _) => return ordered_words(&self.field, from_greatest),
            (_, true) => (self.field.expr(), self.end(self.range.max)),
            (_, false) => (self.end(self.range.min), self.field.expr()),
        };
        vec![high.apply(Arithmetic::Subtract, low, KeyCode::new(self.range, false).class())]
    }

    fn end(&self, value: i128) -> Expr {
        Expr::literal(value, self.range.class())
    }
}

impl GroupLayout {
    /// The slots that a table indexed directly by `keys` has, saturating.
    pub fn direct_slots(keys: &[Argument]) -> u64 {
        keys.iter().fold(1, |slots, key| key.code().count().saturating_mul(slots))
    }

    /// Groups come out under the fields of `keys` and the calls' results.
    pub fn new(keys: &[Argument], calls: &[Call], hashed: bool) -> GroupLayout {
        let digits = keys.iter().map(|key| key.code().digit_count()).sum();
        let mut layout = GroupLayout {
            keys: keys.to_vec(),
            calls: calls.to_vec(),
            hashed,
            accumulators: Vec::new(),
            subjects: Vec::new(),
            doubles: Vec::new(),
            stride: if hashed { digits } else { 0 },
        };
        calls.iter().for_each(|call| layout.add_call(call));
        // Only now, because a count also says whether any row was seen.
        for call in calls {
            if let Some(field) = layout.null_unless_seen(call) {
                layout.add_seen(Some(field));
            }
        }
        if !hashed && !keys.is_empty() {
            layout.add_seen(None);
        }
        layout
    }

    /// What a call reads from a slot, and the values that are folded for each.
    fn needs(call: &Call) -> Vec<(Subject, Fold, Vec<Expr>)> {
        let count = |field: &Field, class| {
            (Subject::Count(nullable_var(field), class), Fold::Sum, vec![one_if_valid(Some(field))])
        };
        let sum = |of: &Argument, words| {
            (Subject::Sum(of.field.var, words), Fold::Sum, vec![of.field.expr()])
        };
        let exact = |x: &Field, y: Option<&Field>| {
            let values: Vec<Expr> = [x].into_iter().chain(y).map(Field::expr).collect();
            (Subject::Exact(x.var, y.map(|y| y.var)), Fold::Exact, values)
        };
        match &call.function {
            Function::Count(field) => vec![count(field, call.result.class)],
            Function::Sum(of, None) => vec![sum(of, call.result.class.words())],
            // Room for 2^64 rows.
            Function::Sum(of, _) => vec![sum(of, of.field.class.words().max(2) + 2)],
            Function::Mean { of, .. } => {
                vec![sum(of, Class::I128.words() + 2), count(&of.field, Class::I64)]
            }
            Function::Min(of) => {
                vec![(Subject::Min(of.field.var), Fold::Greatest, of.distance(true))]
            }
            Function::Max(of) => {
                vec![(Subject::Max(of.field.var), Fold::Greatest, of.distance(false))]
            }
            Function::Bits(bits, field) => {
                let (fold, value) = match bits {
                    BitFold::And => (Fold::Or, field.expr().complement()),
                    BitFold::Or => (Fold::Or, field.expr()),
                    BitFold::Xor => (Fold::Xor, field.expr()),
                };
                vec![(Subject::Bits(*bits, field.var), fold, vec![value])]
            }
            Function::FloatSum(field) => vec![exact(field, None)],
            Function::Covariance { x, y, .. } => {
                vec![exact(x, None), exact(y, None), exact(x, Some(y)), count(x, Class::I64)]
            }
        }
    }

    fn add_call(&mut self, call: &Call) {
        for (subject, fold, values) in GroupLayout::needs(call) {
            let partial = match (subject, &call.function) {
                (Subject::Sum(..), Function::Sum(of, _) | Function::Mean { of, .. }) => {
                    let rows = u128::from(LANES * MAX_TILE_DEPTH);
                    Class::holding(of.range.magnitude().saturating_mul(rows))
                }
                _ => values[0].class,
            };
            let words = match subject {
                Subject::Count(_, class) => class.words(),
                Subject::Sum(_, words) => words,
                Subject::Exact(_, None) => EXACT_SUM_WORDS,
                Subject::Exact(..) => EXACT_PRODUCT_WORDS,
                _ => values.iter().map(|value| value.class.words()).sum(),
            };
            self.add(subject, Accumulator { fold, values, offset: self.stride, words, partial });
        }
        let is_double =
            matches!(call.function, Function::FloatSum(_) | Function::Covariance { .. });
        self.doubles.push(is_double.then_some(self.stride));
        self.stride += if is_double { Class::I64.words() } else { 0 };
    }

    fn add_seen(&mut self, field: Option<&Field>) {
        if self.find_seen(field).is_none() {
            let (fold, values, offset) = (Fold::Greatest, vec![one_if_valid(field)], self.stride);
            let accumulator = Accumulator { fold, values, offset, words: 1, partial: Class::I32 };
            self.add(Subject::Seen(field.and_then(nullable_var)), accumulator);
        }
    }

    /// The accumulators of what [`Self::needs`] lists.
    fn held(&self, call: &Call) -> Vec<&Accumulator> {
        let find = |(subject, _, _): (Subject, Fold, Vec<Expr>)| {
            self.find(|other| other == subject).expect("every call has its accumulators")
        };
        GroupLayout::needs(call).into_iter().map(find).collect()
    }

    fn add(&mut self, subject: Subject, accumulator: Accumulator) {
        if !self.subjects.contains(&subject) {
            self.stride += accumulator.words;
            self.subjects.push(subject);
            self.accumulators.push(accumulator);
        }
    }

    fn find(&self, wanted: impl Fn(Subject) -> bool) -> Option<&Accumulator> {
        self.subjects.iter().position(|subject| wanted(*subject)).map(|at| &self.accumulators[at])
    }

    fn find_seen(&self, field: Option<&Field>) -> Option<&Accumulator> {
        let var = field.and_then(nullable_var);
        self.find(
            |subject| matches!(subject, Subject::Count(of, _) | Subject::Seen(of) if of == var),
        )
    }

    /// The argument of a call that some group may have no value of.
    fn null_unless_seen<'a>(&self, call: &'a Call) -> Option<&'a Field> {
        let field = match &call.function {
            Function::Count(_) => return None,
            Function::Sum(of, _)
            | Function::Mean { of, .. }
            | Function::Min(of)
            | Function::Max(of) => &of.field,
            Function::Bits(_, field)
            | Function::FloatSum(field)
            | Function::Covariance { x: field, .. } => field,
        };
        (field.nullable || self.keys.is_empty()).then_some(field)
    }

    /// The sink that folds rows into `memory`. `step` gets what it needs defined. `few_groups` is
    /// a guess, and changes no kernel.
    pub fn sink(&self, step: &mut Step, memory: &Memory, slots: u32, few_groups: bool) -> Sink {
        let mut codes = Vec::new();
        for key in &self.keys {
            codes.push((
                key.code(),
                step.define("code", key.code().encode(key.field.expr())).expr(),
            ));
        }
        let (address, staging) = if self.hashed {
            let digits = codes.into_iter().flat_map(|(key, code)| key.digits(code));
            (Address::Hashed(digits.collect()), Staging::Cache { used: few_groups })
        } else {
            let codes =
                codes.into_iter().map(|(key, code)| (key.count(), code.convert(Class::I32)));
            let slot = codes.reduce(|(_, slot), (count, code)| {
                let scaled = slot.apply(Arithmetic::Multiply, number(count), Class::I32);
                (count, scaled.apply(Arithmetic::Add, code, Class::I32))
            });
            (Address::Direct(slot.map_or(number(0), |(_, slot)| slot)), self.direct_staging(slots))
        };
        let (memory, accumulators) = (memory.clone(), self.accumulators.clone());
        Sink::Aggregate(Aggregate {
            memory,
            slots,
            stride: self.stride,
            address,
            staging,
            accumulators,
        })
    }

    fn direct_staging(&self, slots: u32) -> Staging {
        let partial_words: u32 = self.accumulators.iter().map(|a| a.partial.words()).sum();
        let registers_hold =
            self.accumulators.iter().all(|a| a.words <= Class::I128.words() && a.values.len() == 1);
        if self.stride == 0 || slots > TILE_TABLE_WORDS / self.stride {
            Staging::None
        } else if registers_hold
            && slots <= MAX_REGISTER_GROUPS
            && slots * partial_words <= MAX_REGISTER_WORDS
        {
            Staging::Registers
        } else {
            Staging::Workgroup
        }
    }

    /// The first step of a pipeline over the slots of `memory`: it keeps the groups, and defines
    /// their keys and results.
    pub fn read(&self, memory: &Memory) -> Step {
        let mut step = Step::new("The groups");
        let load = |offset, class| self.load(memory, offset, class);
        let any = |seen: &Accumulator| load(seen.offset, class_of(seen.words)).is_nonzero();
        if self.hashed {
            step.conditions.push(load(0, Class::I32).is_nonzero());
        } else if !self.keys.is_empty() {
            step.conditions.extend(self.find_seen(None).map(any));
        }

        let mut digits = 0..;
        let mut rest = Expr::position(Class::I64);
        let mut keys: Vec<&Argument> = self.keys.iter().collect();
        if !self.hashed {
            keys.reverse();
        }
        for (index, key) in keys.into_iter().enumerate() {
            let (code, count) = (key.code(), Expr::literal(key.code().count(), Class::I64));
            let value = if self.hashed {
                let words = digits.by_ref().take(code.digit_count() as usize);
                Expr::new(Op::FromDigits, words.map(|at| load(at, Class::I32)), code.class())
            } else if index + 1 == self.keys.len() {
                rest.clone()
            } else {
                let value = rest.clone().apply(Arithmetic::Remainder, count.clone(), Class::I64);
                rest =
                    step.define("rest", rest.apply(Arithmetic::Divide, count, Class::I64)).expr();
                value
            };
            let value = step.define("code", value).expr();
            step.defines.push((key.field.clone(), code.decode(value, key.field.class)));
        }

        for (call, double) in self.calls.iter().zip(&self.doubles) {
            let mut value = self.result(memory, call, *double);
            if let Some(seen) =
                self.null_unless_seen(call).and_then(|field| self.find_seen(Some(field)))
            {
                value = value.only_if(any(seen));
            }
            step.defines.push((call.result.clone(), value));
        }
        step
    }

    fn load(&self, memory: &Memory, offset: u32, class: Class) -> Expr {
        let load = Op::Load { memory: memory.clone(), stride: self.stride, offset };
        Expr::new(load, [Expr::position(Class::I32)], class)
    }

    /// What must run over the slots of `memory` after its last row, and before [`Self::read`].
    pub fn finish(&self, memory: &Memory, slots: u32) -> Vec<Dispatch> {
        let dispatch = |(call, double): (&Call, &Option<u32>)| {
            let held = self.held(call);
            let offset = |index: usize| held.get(index).map_or(0, |held| held.offset);
            let parameters = [
                ("slots", slots),
                ("stride", self.stride),
                ("hashed", self.hashed.into()),
                ("result", (*double)?),
                ("is_covariance", matches!(call.function, Function::Covariance { .. }).into()),
                ("lost", matches!(call.function, Function::Covariance { sample: true, .. }).into()),
                ("x", offset(0)),
                ("y", offset(1)),
                ("products", offset(2)),
                ("rows", offset(3)),
            ];
            Some(fixed(
                Block::ExactResult,
                &[("groups", memory, Access::Write)],
                &parameters,
                slots,
            ))
        };
        self.calls.iter().zip(&self.doubles).filter_map(dispatch).collect()
    }

    fn result(&self, memory: &Memory, call: &Call, double: Option<u32>) -> Expr {
        let (all, class) = (self.held(call), call.result.class);
        let (held, load) = (all[0], |offset, class| self.load(memory, offset, class));
        let value =
            double.map_or_else(|| load(held.offset, class_of(held.words)), |at| load(at, class));
        let total = |low| Total { low, high: load(held.offset + 4, Class::I64) };
        match &call.function {
            Function::Min(_) | Function::Max(_) if matches!(class, Class::Text(_)) => {
                let word = |index| match call.function {
                    Function::Min(_) => load(held.offset + index, Class::I32).complement(),
                    _ => load(held.offset + index, Class::I32),
                };
                Expr::new(Op::Text(TextOp::FromOrderedWords), (0..held.words).map(word), class)
            }
            Function::Bits(BitFold::And, _) => value.complement().convert(class),
            Function::Bits(..) => value.convert(class),
            Function::Covariance { sample: true, .. } => value
                .only_if(load(all[3].offset, Class::I64).compare(Comparison::Greater, number(1))),
            Function::Mean { factor, check, .. } => {
                total(value).mean(load(all[1].offset, Class::I64), *factor, *check, class)
            }
            Function::Min(of) => of
                .end(of.range.max)
                .apply(Arithmetic::Subtract, value, of.range.class())
                .convert(class),
            Function::Max(of) => {
                of.end(of.range.min).apply(Arithmetic::Add, value, of.range.class()).convert(class)
            }
            Function::Sum(_, check) if held.words > Class::I128.words() => {
                total(value).sum(*check, class)
            }
            Function::Sum(_, check @ Some(_)) => {
                Expr { check: *check, ..Expr::new(Op::Convert, [value], class) }
            }
            _ => value,
        }
    }

    /// The step and the sink that move a hashed table's groups from `old` to an empty `new`.
    pub fn rehash(&self, old: &Memory, new: &Memory, slots: u32) -> (Step, Sink) {
        let word = |offset| self.load(old, offset, Class::I32);
        let mut step = Step::new("The groups of the old table");
        step.conditions.push(word(0).is_nonzero());
        let digits: u32 = self.keys.iter().map(|key| key.code().digit_count()).sum();
        let key = (0..digits).map(|at| Expr::new(Op::Digit(0), [word(at)], Class::I32));
        let (old, new, stride) = (old.clone(), new.clone(), self.stride);
        (step, Sink::Move { old, new, slots, stride, digits: key.collect() })
    }
}

fn nullable_var(field: &Field) -> Option<Var> {
    field.nullable.then_some(field.var)
}

fn one_if_valid(field: Option<&Field>) -> Expr {
    match field.filter(|field| field.nullable) {
        Some(field) => field.expr().is_not_null().convert(Class::I32),
        None => number(1),
    }
}

fn number(value: u64) -> Expr {
    Expr::literal(value, Class::I32)
}

fn class_of(words: u32) -> Class {
    match words {
        1 => Class::I32,
        2 => Class::I64,
        _ => Class::I128,
    }
}
