//! Text. A value is a view of bytes that stay where they are: in a slab, a row, the constants or
//! a private array. Its type says which, so each operation is wired to the right memory.

use super::reads::load_words;
use super::scalar::compare;
use super::{Builder, Generator};
use crate::layout::{LENGTH_BITS, PIECE_BYTES};
use crate::link::{Block, Instance};
use crate::text_table::words_of;
use crate::tree::{Operator, Statement, Symbol, Term, Type};
use crate::{Class, Comparison, Expr, Op, TextOp, TextTable};

pub(super) fn loop_turns(expr: &Expr) -> u32 {
    if let (Op::Case, Class::Text(words)) = (&expr.op, expr.class) {
        return u32::from(words) * expr.args.len().div_ceil(2) as u32;
    }
    let words = match expr.args.first().map(|arg| arg.class) {
        Some(Class::Text(words)) => u32::from(words),
        _ => return 0,
    };
    match &expr.op {
        Op::Text(TextOp::InList(texts)) => words.min(8) * (texts.count.max(1).ilog2() + 1),
        Op::Text(TextOp::Like(pattern)) if pattern.ignores_case => 4 * words,
        Op::Text(TextOp::Like(_) | TextOp::Characters | TextOp::Substring { .. }) => words + 1,
        Op::Compare(_) => words,
        _ => 0,
    }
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

    pub(super) fn heap(&self, text: &Term) -> Symbol {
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

    /// The first `bytes` of `words`, which go into a private array.
    fn private_text(&mut self, bytes: &Term, mut words: Vec<Term>) -> Term {
        let bytes =
            Term::call(Type::U32, "min", [bytes.to(Type::U32), (4 * words.len() as u32).into()]);
        words.resize(words.len().max(1), 0.into());
        let ty = Type::Words(words.len() as u32);
        let array = self.private_memory("text", ty);
        self.push(Statement::Assign(Term::named(ty, array.clone()), Term::construct(ty, words)));
        self.view(&array, 0.into(), bytes)
    }

    /// The first of `choices` whose condition holds; the last one's does. They are views of
    /// different memories, so the one that is chosen is copied to a private array.
    pub(super) fn copy_chosen(&mut self, choices: Vec<(Term, Term)>, class: Class) -> Term {
        let array = self.private_memory("text", Type::Words(class.words() + 1));
        let mut open = Term::from(true);
        for (holds, text) in choices {
            self.when(open.and(&holds), |code| code.store_text(text, &array, 0.into()));
            open = self.bind("open", open.and(&holds.not()));
        }
        let text = self.load_text(&array, &0.into(), class.words() as u16 - 1);
        self.evaluate("chosen", text)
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
                let name = if pattern.ignores_case { "like_any_case" } else { "like" };
                Term::call(Type::Bool, within(self, name), [args, &automaton].concat())
            }
            TextOp::InList(texts) => {
                let (constants, list) = self.text_table(expr, texts);
                let listed = self.code.pair_item(&args[0], &constants, "listed");
                Term::call(Type::Bool, listed, [args, &list].concat())
            }
            TextOp::FromPieces => self.assemble(expr.class.words() - 1, &args[0], &args[1..]),
            TextOp::FromOrderedWords => {
                let word = |word: &Term| Term::call(Type::U32, "swap_bytes", [word.to(Type::U32)]);
                self.code.private_text(&args[0], args[1..].iter().rev().map(word).collect())
            }
            TextOp::Entry(texts) => {
                let (constants, list) = self.text_table(expr, texts);
                // Under a NULL the index may be anything.
                let index = args[0].to(Type::U32);
                let args = [list[0].clone(), index.less(&list[1]).choose(&index, &0.into())];
                let ty = self.code.view(&constants, 0.into(), 0.into()).ty;
                Term::call(ty, constants.within("entry"), args)
            }
        }
    }

    /// The constants, and where `texts` start in them and how many they are.
    fn text_table(&mut self, expr: &Expr, texts: &TextTable) -> (Symbol, Vec<Term>) {
        let list = self.declare(expr, |g| {
            let start = g.code.add_constants(texts.words.iter().copied());
            vec![start, g.code.parameter("count", Type::U32, texts.count.into())]
        });
        let constants = self.code.constants();
        self.code.instantiate(Instance::new(Block::Text, &constants));
        (constants, list)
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
        self.code.private_text(bytes, (0..words).map(word).collect())
    }
}
