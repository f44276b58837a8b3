//! What happens to a row that survives every step.

use super::reads::hash_key;
use super::{Builder, Generator, Value};
use crate::abi::STATUS_NEW_KEYS;
use crate::link::Block;
use crate::tree::{Statement, Symbol, Term, Type};
use crate::{Access, Class, Expr, Mark, Sink, Store};

/// What the slowest lane of a subgroup commonly needs for each digit of a key, in a full table.
const INSERT_TURNS: u32 = 24;

impl<'a> Generator<'a> {
    pub(super) fn sink(&mut self) {
        match self.pipeline.sink {
            Sink::Discard => {}
            Sink::Append { store, capacity } => {
                let words = self.stored_words(store);
                let capacity = self.code.parameter("capacity", Type::U32, (*capacity).into());
                let row = self.code.evaluate("row", Term::call(Type::U32, "take_output_row", []));
                self.code.when(row.less(capacity), |code| write(code, store, &row, words));
            }
            Sink::Scatter { store, row } => {
                let words = self.stored_words(store);
                let row = self.index(row);
                write(&mut self.code, store, &row, words);
            }
            Sink::Insert { memory, slots, digits } => {
                let key = self.key(digits);
                let memory = self.code.memory(memory, Access::Atomic);
                let insert = self.open_hash_table(&memory, digits.len());
                let slots = self.code.parameter("slots", Type::U32, (*slots).into());
                self.code.call(insert, [key, slots, (digits.len() as u32).into()]);
            }
            Sink::Move { old, new, slots, stride, digits } => {
                let (key, first) = (self.key(digits), digits.len() as u32);
                let (old, new) =
                    (self.code.memory(old, Access::Read), self.code.memory(new, Access::Atomic));
                let insert = self.open_hash_table(&new, digits.len());
                let args = [
                    key,
                    self.code.parameter("slots", Type::U32, (*slots).into()),
                    (*stride).into(),
                ];
                let to = self.code.evaluate("group", Term::call(Type::U32, insert, args));
                let from = Term::call(Type::U64, "row_position", [super::slot()]).to(Type::U32);
                let [at, source] = [&to, &from].map(|slot| slot.times(*stride).plus(first));
                let copy = self.code.transfer_item(&old, &new, "copy");
                self.code.turns_per_row += stride;
                let found = to.equals(Term::named(Type::U32, "NO_SLOT")).not();
                self.code
                    .when(found, |code| code.call(copy, [at, source, (stride - first).into()]));
            }
            Sink::Aggregate(aggregate) => self.aggregate(aggregate),
        }
    }

    pub(super) fn mark(&mut self, mark: &'a Mark) {
        let Value { term, valid } = self.value(&mark.member, &true.into());
        let memory = self.code.memory(&mark.memory, Access::Atomic);
        let add = self.code.item(Block::Bitmap, &memory, "add_member");
        self.code.when(valid, |code| code.call(add, [term.to(Type::U32)]));
        if mark.counted {
            self.report(STATUS_NEW_KEYS, Term::named(Type::U32, memory.within("new_members")));
        }
    }

    pub(super) fn index(&mut self, expr: &'a Expr) -> Term {
        self.value(expr, &true.into()).term.to(Type::U32)
    }

    pub(super) fn key(&mut self, digits: &'a [Expr]) -> Term {
        let digits: Vec<Term> = digits.iter().map(|digit| self.index(digit)).collect();
        self.code.bind("key", hash_key(&digits))
    }

    /// Prepares to add keys to the table in `memory`, and returns the function that does it.
    pub(super) fn open_hash_table(&mut self, memory: &Symbol, digits: usize) -> Symbol {
        self.code.turns_per_row += INSERT_TURNS * digits as u32;
        self.open_tile.push(Statement::Call("notice_full_table".into(), Vec::new()));
        self.report(STATUS_NEW_KEYS, Term::named(Type::U32, memory.within("new_keys")));
        self.code.hash_item(memory, digits, "insert")
    }

    /// Each word or text of a row, with its offset.
    fn stored_words(&mut self, store: &'a Store) -> Vec<(u32, Term)> {
        let mut words = Vec::new();
        for (offset, value) in &store.values {
            let term = self.value(value, &true.into()).term;
            if let Class::Text(length) = value.class {
                self.code.turns_per_row += u32::from(length);
                words.push((*offset, term));
            } else {
                words.extend((*offset..).zip(term.words()));
            }
        }
        words
    }
}

fn write(code: &mut Builder, store: &Store, row: &Term, words: Vec<(u32, Term)>) {
    let memory = code.memory(&store.memory, Access::Write);
    let row_word = code.bind("row_word", row.times(store.stride));
    for (offset, word) in words {
        match word.ty {
            Type::Text(_) => code.store_text(word, &memory, row_word.plus(offset)),
            _ => code.call(memory.within("store"), [row_word.plus(offset), word]),
        }
    }
}
