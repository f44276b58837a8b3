//! Text. A value is a view of bytes that stay where they are: in a slab, a row, the constants or
//! a private array. Its type says which, so each operation is wired to the right memory.

use super::reads::load_words;
use super::scalar::compare;
use super::{Builder, Generator};
use crate::layout::{LENGTH_BITS, PIECE_BYTES};
use crate::link::{Block, Instance};
use crate::tree::{Operator, Statement, Symbol, Term, Type};
use crate::{Class, Comparison, Expr, Op, TextOp};

pub(super) fn loop_turns(expr: &Expr) -> u32 {
    let words = match expr.args.first().map(|arg| arg.class) {
        Some(Class::Text(words)) => u32::from(words),
        _ => return 0,
    };
    match &expr.op {
        Op::Text(TextOp::InList(texts)) => words.min(8) * (texts.len().max(1).ilog2() + 1),
        Op::Text(TextOp::Like(_) | TextOp::Characters | TextOp::Substring { .. }) => words + 1,
        Op::Compare(_) => words,
        _ => 0,
    }
}

fn words_of(text: &str) -> impl Iterator<Item = u32> {
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    text.as_bytes().chunks(4).map(word)
}

impl Builder {
    /// The text of `bytes` bytes from byte `start` of `memory`.
    pub(super) fn view(&mut self, memory: &Symbol, start: Term, bytes: Term) -> Term {
        self.instantiate(Instance::new(Block::Text, memory));
        let known = self.heaps.iter().position(|heap| heap == memory);
        let heap = known.unwrap_or_else(|| {
            self.heaps.push(memory.clone());
            self.heaps.len() - 1
        });
        Term::construct(Type::Text(heap), [start, bytes])
    }

    fn heap(&self, text: &Term) -> Symbol {
        let Type::Text(heap) = text.ty else { unreachable!("{:?} is not text", text.ty) };
        self.heaps[heap].clone()
    }

    /// The item `name` of the block for a text in `left` and the memory `right`.
    fn pair_item(&mut self, left: &Term, right: &Symbol, name: &'static str) -> Symbol {
        let (owner, names) =
            (self.fresh("texts"), vec![("LEFT", self.heap(left)), ("RIGHT", right.clone())]);
        self.instantiate(Instance { names, ..Instance::new(Block::TextPair, &owner) });
        owner.within(name)
    }

    pub(super) fn store_text(&mut self, text: Term, memory: &Symbol, at: Term) {
        let copy = self.pair_item(&text, memory, "copy");
        self.call(copy, [text, at]);
    }

    /// The text that a row holds at word `at`. A row that was never written may hold anything.
    pub(super) fn load_text(&mut self, memory: &Symbol, at: &Term, words: u16) -> Term {
        let bytes = [load_words(memory, at, 1).remove(0), (4 * u32::from(words)).into()];
        self.view(memory, at.plus(1).times(4), Term::call(Type::U32, "min", bytes))
    }

    /// The text that a slab's `place` stands for, given where its bytes start.
    pub(super) fn stored_text(&mut self, memory: &Symbol, place: Term, heap_byte: &Term) -> Term {
        let place = self.bind("place", place);
        let start = place.binary(Operator::ShiftRight, LENGTH_BITS).to(Type::U32);
        let bytes = place.to(Type::U32).binary(Operator::And, (1 << LENGTH_BITS) - 1);
        self.view(memory, heap_byte.plus(start), bytes)
    }

    pub(super) fn compare_texts(&mut self, comparison: Comparison, args: &[Term]) -> Term {
        let order = self.pair_item(&args[0], &self.heap(&args[1]), "compare");
        compare(comparison, &Term::call(Type::I32, order, args), &Term::zero(Type::I32))
    }

    /// A view of `text`, which travels among the constants.
    pub(super) fn constant_text(&mut self, text: &str) -> Term {
        let start = self.add_constants(words_of(text).chain([0])).times(4);
        let (constants, bytes) =
            (self.constants(), self.parameter("bytes", Type::U32, text.len() as i128));
        self.view(&constants, start, bytes)
    }
}

impl Generator<'_> {
    pub(super) fn text(&mut self, expr: &Expr, op: &TextOp, args: &[Term]) -> Term {
        let number =
            |g: &mut Self, hint, value: u32| g.code.parameter(hint, Type::U32, value.into());
        let within = |g: &Self, name| g.code.heap(&args[0]).within(name);
        match op {
            TextOp::Literal(text) => {
                self.declare(expr, |g| vec![g.code.constant_text(text)]).remove(0)
            }
            TextOp::Bytes => args[0].member(Type::U32, "y"),
            TextOp::Characters => Term::call(Type::U32, within(self, "characters"), args),
            TextOp::Piece(index) => {
                let args = [args[0].clone(), (index * PIECE_BYTES).into(), PIECE_BYTES.into()];
                Term::call(Type::U64, within(self, "text_piece"), args)
            }
            TextOp::OrderedWord(index) => {
                let word = Term::call(
                    Type::U32,
                    within(self, "text_word"),
                    [args[0].clone(), (*index).into()],
                );
                Term::call(Type::U32, "swap_bytes", [word])
            }
            TextOp::Substring { skip, take } => {
                let ends = self
                    .declare(expr, |g| vec![number(g, "skip", *skip), number(g, "take", *take)]);
                Term::call(args[0].ty, within(self, "substring"), [args, &ends].concat())
            }
            TextOp::Like(pattern) => {
                let automaton = self.declare(expr, |g| {
                    let shape = [pattern.before_any, pattern.within_character, pattern.matched];
                    let shape = shape.map(|states| number(g, "states", states));
                    let shape = Term::construct(Type::Quad, [&shape[..], &[0.into()]].concat());
                    g.code.constants();
                    vec![g.code.add_constants(pattern.takes.iter().copied()), shape]
                });
                Term::call(Type::Bool, within(self, "like"), [args, &automaton].concat())
            }
            TextOp::InList(texts) => {
                let list = self.declare(expr, |g| {
                    let mut word = g.code.constant_words() + 2 * texts.len() as u32;
                    let mut place = |text: &String| {
                        let start = word;
                        word += text.len().div_ceil(4) as u32;
                        [4 * start, text.len() as u32]
                    };
                    let places: Vec<u32> = texts.iter().flat_map(&mut place).collect();
                    let bytes = texts.iter().flat_map(|text| words_of(text));
                    let list = g.code.add_constants(places.into_iter().chain(bytes).chain([0]));
                    vec![list, number(g, "count", texts.len() as u32)]
                });
                let constants = self.code.constants();
                self.code.instantiate(Instance::new(Block::Text, &constants));
                let listed = self.code.pair_item(&args[0], &constants, "listed");
                Term::call(Type::Bool, listed, [args, &list].concat())
            }
            TextOp::FromPieces => self.assemble(expr.class.words() - 1, &args[0], &args[1..]),
        }
    }

    /// Lays `pieces` end to end in a private array.
    fn assemble(&mut self, words: u32, bytes: &Term, pieces: &[Term]) -> Term {
        let piece = |index: u32| pieces.get(index as usize).map(|piece| piece.to(Type::U64));
        let word = |index: u32| {
            let (first, shift) = (4 * index / PIECE_BYTES, 4 * index % PIECE_BYTES * 8);
            let low = piece(first).map(|low| low.binary(Operator::ShiftRight, shift));
            let high = piece(first + 1)
                .map(|high| high.binary(Operator::ShiftLeft, 8 * PIECE_BYTES - shift));
            let both =
                low.into_iter().chain(high).reduce(|low, high| low.binary(Operator::Or, high));
            both.map_or(0.into(), |both| both.to(Type::U32))
        };
        let ty = Type::Words(words.max(1));
        let array = self.code.private_memory("text", ty);
        let value = Term::construct(ty, (0..words.max(1)).map(word).collect::<Vec<_>>());
        self.code.push(Statement::Assign(Term::named(ty, array.clone()), value));
        let bytes = Term::call(Type::U32, "min", [bytes.to(Type::U32), (4 * words).into()]);
        self.code.view(&array, 0.into(), bytes)
    }
}
