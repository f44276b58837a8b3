//! A Reduce's table: a slot for each group, with its key's digits if hashed, then accumulators.
//!
//! Invariant: zeros are an empty slot, so clearing the memory is all that a table needs. For
//! that, minima and maxima are both kept as the greatest distance from one end of their range.

use super::KeyCode;
use crate::abi::{LANES, MAX_TILE_DEPTH, TILE_TABLE_WORDS};
use crate::{
    Accumulator, Address, Aggregate, Arithmetic, Check, Class, Comparison, Expr, Field, Fold,
    Memory, Op, Range, Sink, Staging, Step, Var,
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
    Min(Argument),
    Max(Argument),
}

#[derive(Clone, Debug)]
pub struct GroupLayout {
    keys: Vec<Argument>,
    calls: Vec<Call>,
    hashed: bool,
    accumulators: Vec<Accumulator>,
    /// What each accumulator is of, so that equal ones are shared.
    subjects: Vec<Subject>,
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
}

impl Argument {
    fn code(&self) -> KeyCode {
        KeyCode::new(self.range, self.field.nullable)
    }

    /// The class of a distance within the range.
    fn distance_class(&self) -> Class {
        KeyCode::new(self.range, false).class()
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

    fn subject(call: &Call) -> Subject {
        match &call.function {
            Function::Count(field) => Subject::Count(nullable_var(field), call.result.class),
            Function::Sum(of, None) => Subject::Sum(of.field.var, call.result.class.words()),
            // Room for 2^64 rows.
            Function::Sum(of, _) => Subject::Sum(of.field.var, of.field.class.words().max(2) + 2),
            Function::Min(of) => Subject::Min(of.field.var),
            Function::Max(of) => Subject::Max(of.field.var),
        }
    }

    fn add_call(&mut self, call: &Call) {
        let subject = GroupLayout::subject(call);
        let (fold, value, partial) = match &call.function {
            Function::Count(field) => (Fold::Sum, one_if_valid(Some(field)), Class::I32),
            Function::Sum(of, _) => {
                let rows = u128::from(LANES * MAX_TILE_DEPTH);
                (
                    Fold::Sum,
                    of.field.expr(),
                    Class::holding(of.range.magnitude().saturating_mul(rows)),
                )
            }
            Function::Min(of) | Function::Max(of) => {
                let (low, high) = match call.function {
                    Function::Min(_) => (of.field.expr(), of.end(of.range.max)),
                    _ => (of.end(of.range.min), of.field.expr()),
                };
                let class = of.distance_class();
                (Fold::Greatest, high.apply(Arithmetic::Subtract, low, class), class)
            }
        };
        let words = match subject {
            Subject::Count(_, class) => class.words(),
            Subject::Sum(_, words) => words,
            _ => partial.words(),
        };
        self.add(subject, Accumulator { fold, value, offset: self.stride, words, partial });
    }

    fn add_seen(&mut self, field: Option<&Field>) {
        if self.find_seen(field).is_none() {
            let (fold, value, offset) = (Fold::Greatest, one_if_valid(field), self.stride);
            let accumulator = Accumulator { fold, value, offset, words: 1, partial: Class::I32 };
            self.add(Subject::Seen(field.and_then(nullable_var)), accumulator);
        }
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
        let (Function::Sum(of, _) | Function::Min(of) | Function::Max(of)) = &call.function else {
            return None;
        };
        (of.field.nullable || self.keys.is_empty()).then_some(&of.field)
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
        let registers_hold = self.accumulators.iter().all(|a| a.words <= Class::I128.words());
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

        for call in &self.calls {
            let mut value = self.result(memory, call);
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

    fn result(&self, memory: &Memory, call: &Call) -> Expr {
        let subject = GroupLayout::subject(call);
        let held = self.find(|other| other == subject).expect("every call has an accumulator");
        let (value, class) =
            (self.load(memory, held.offset, class_of(held.words)), call.result.class);
        match &call.function {
            Function::Min(of) => of
                .end(of.range.max)
                .apply(Arithmetic::Subtract, value, of.range.class())
                .convert(class),
            Function::Max(of) => {
                of.end(of.range.min).apply(Arithmetic::Add, value, of.range.class()).convert(class)
            }
            Function::Sum(_, check @ Some(_)) => {
                let mut total = value.clone();
                if held.words > Class::I128.words() {
                    // It fits 128 bits if the rest only repeats the sign.
                    let negative = value.compare(Comparison::Less, number(0));
                    let sign = negative.choose(Expr::literal(-1, Class::I64), number(0));
                    let fits = self
                        .load(memory, held.offset + 4, Class::I64)
                        .compare(Comparison::Equal, sign);
                    total = fits.choose(total, Expr::literal(i128::MAX, Class::I128));
                }
                Expr { check: *check, ..Expr::new(Op::Convert, [total], class) }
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
        // No two groups meet, so adding each word to zero copies it.
        let copy = |offset| Accumulator {
            fold: Fold::Sum,
            value: word(offset),
            offset,
            words: 1,
            partial: Class::I32,
        };
        let aggregate = Aggregate {
            memory: new.clone(),
            slots,
            stride: self.stride,
            address: Address::Hashed(key.collect()),
            staging: Staging::None,
            accumulators: (digits..self.stride).map(copy).collect(),
        };
        (step, Sink::Aggregate(aggregate))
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
