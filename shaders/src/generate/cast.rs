//! Casts to and from text, and from a float to NUMERIC.

use super::float::format;
use super::scalar::unsigned;
use super::{Generator, Value};
use crate::abi::{PRINTED_WORDS, UNDECIDED_FAILURE};
use crate::link::Block;
use crate::tree::{Term, Type};
use crate::{Class, Expr, Op, Spelling};

pub(super) fn loop_turns(expr: &Expr) -> u32 {
    const MAX_DIGITS: u32 = 40;
    match expr.op {
        Op::Read { .. } => 4 * expr.args[0].class.words() + MAX_DIGITS,
        Op::Print(_) => MAX_DIGITS,
        _ => 0,
    }
}

impl Generator<'_> {
    pub(super) fn print(&mut self, expr: &Expr, spelling: Spelling, value: &Term) -> Term {
        let (name, args) = match spelling {
            Spelling::Integer => ("print_number", vec![value.to(Type::Wide), 0.into()]),
            Spelling::Decimal(scale) => {
                let scale = self
                    .declare(expr, |g| vec![g.code.parameter("scale", Type::U32, scale.into())]);
                ("print_number", vec![value.to(Type::Wide), scale[0].clone()])
            }
            Spelling::Date => ("print_date", vec![value.to(Type::I32)]),
            Spelling::Timestamp => ("print_timestamp", vec![value.to(Type::I64)]),
            Spelling::Bool => ("print_bool", vec![value.clone()]),
        };
        let array = self.code.private_memory("printed", Type::Words(PRINTED_WORDS));
        let (ty, print) = (
            self.code.view(&array, 0.into(), 0.into()).ty,
            self.code.item(Block::TextPrint, &array, name),
        );
        let text = self.code.evaluate("printed", Term::call(ty, print, args));
        // Under a NULL the value may be anything, and its text longer than its class.
        let bytes = [text.member(Type::U32, "y"), (4 * (expr.class.words() - 1)).into()];
        self.code.view(&array, text.member(Type::U32, "x"), Term::call(Type::U32, "min", bytes))
    }

    /// `guard` says whether a failure counts.
    pub(super) fn reading(
        &mut self,
        expr: &Expr,
        (spelling, is_lenient): (Spelling, bool),
        written: Value,
        guard: &Term,
    ) -> Value {
        let limit = expr.check.expect("a reading has a limit").limit;
        let scale = if let Spelling::Decimal(scale) = spelling { scale } else { 0 };
        let declared = self.declare(expr, |g| {
            let [min, max] =
                [limit.min, limit.max].map(|end| g.code.parameter("limit", Type::Wide, end));
            vec![min, max, g.code.parameter("scale", Type::U32, scale.into())]
        });
        let (given, scale) = (written.term, declared[2].clone());
        let reading = if let Class::Text(_) = expr.args[0].class {
            let heap = self.code.heap(&given);
            let (name, args) = match spelling {
                Spelling::Integer => ("read_number", vec![given, scale, false.into()]),
                Spelling::Decimal(_) => ("read_number", vec![given, scale, true.into()]),
                Spelling::Date => ("read_moment", vec![given, true.into()]),
                Spelling::Timestamp => ("read_moment", vec![given, false.into()]),
                Spelling::Bool => ("read_bool", vec![given]),
            };
            Term::call(Type::Wide, self.code.item(Block::TextRead, &heap, name), args)
        } else {
            let args = [unsigned(&given).to(Type::U64), format(expr.args[0].class), scale];
            Term::call(Type::Wide, "float_to_decimal", args)
        };
        let reading = self.code.bind("reading", reading);
        let is_wrong = reading.less(&declared[0]).or(&declared[1].less(&reading));
        let is_wrong = self.code.bind("wrong", is_wrong);
        let (fails, valid) = match is_lenient {
            true => (
                reading.equals(Term::named(Type::Wide, "UNDECIDED")),
                written.valid.and(&is_wrong.not()),
            ),
            false => (is_wrong.clone(), written.valid.clone()),
        };
        self.code
            .call("fail_if", [guard.and(&written.valid).and(&fails), UNDECIDED_FAILURE.into()]);
        // Later steps count on the limit, even for a row whose failure is on its way to the host.
        Value { term: is_wrong.choose(&Term::zero(Type::Wide), &reading), valid }
    }
}
