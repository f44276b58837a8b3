//! The operations that read memory: stored columns, rows, tables, lists and lookups.
//!
//! Invariant: a NULL index reads word 0, so no read leaves its memory.

use super::{Generator, Value, slot};
use crate::abi::{BLOCK_ROWS, LANES};
use crate::layout::{BASE_WORDS, Slab};
use crate::link::Block;
use crate::tree::{Statement, Symbol, Term, Type};
use crate::{Access, Class, Expr, Op, Range, RangeFold};

/// Up to this many possible values, a set is the bits of one parameter.
const MAX_MASK_VALUES: u128 = 32;
/// Up to this many, it is a bitmap among the constants. Past it, a sorted list.
const MAX_BITMAP_VALUES: u128 = 1 << 18;
const SEARCH_TURNS: u32 = 32;
/// What the slowest lane of a subgroup commonly needs at half load.
const PROBE_TURNS: u32 = 16;

pub(super) fn loop_turns(expr: &Expr) -> u32 {
    match expr.op {
        Op::InList { range, .. } if range.width() >= MAX_BITMAP_VALUES => SEARCH_TURNS,
        Op::Search { .. } | Op::Bound { .. } | Op::FoldRange { .. } => SEARCH_TURNS,
        Op::Find { .. } => PROBE_TURNS * expr.args.len() as u32,
        _ => 0,
    }
}

/// `count` words from `at`.
pub(super) fn load_words(memory: &Symbol, at: &Term, count: u32) -> Vec<Term> {
    (0..count).map(|word| Term::call(Type::U32, memory.within("load"), [at.plus(word)])).collect()
}

fn load(memory: &Symbol, at: &Term, class: Class) -> Term {
    Term::from_words(class, &load_words(memory, at, class.words()))
}

/// The key that these digits make.
pub(super) fn hash_key(digits: &[Term]) -> Term {
    let words: Vec<Term> = digits.iter().map(|digit| digit.to(Type::U32)).collect();
    Term::construct(Type::Words(words.len() as u32), words)
}

impl Generator<'_> {
    pub(super) fn decode(&mut self, expr: &Expr, slab: &Slab) -> Value {
        let memory = self.code.memory(&slab.memory, Access::Read);
        let class = if slab.heap.is_some() { Class::I64 } else { expr.class.max(Class::I32) };
        let declared = self.declare(expr, |g| g.open_slab(&memory, slab, class, expr.nullable));
        let [lane_word, base, validity, heap_byte, widths @ ..] = &declared[..] else {
            unreachable!("open_slab gives four terms before the widths")
        };
        let unpack = self.code.item(Block::Unpack, &memory, "unpack");
        let plane = |(plane, width): (u32, &Term)| {
            let start = lane_word.plus(plane * BLOCK_ROWS);
            Term::call(Type::U32, unpack.clone(), [start, slot(), width.clone()])
        };
        let planes: Vec<Term> = (0..).zip(widths).map(plane).collect();
        let valid = match validity.ty {
            Type::Bool => validity.clone(),
            _ => Term::call(Type::Bool, "has_bit", [validity.clone(), slot()]),
        };
        let mut term = base.plus(Term::from_words(class, &planes));
        if slab.heap.is_some() {
            term = self.code.stored_text(&memory, term, heap_byte);
        }
        Value { term, valid }
    }

    /// Declares what is the same for all of a lane's slots: its first word, the block's base, its
    /// validity, where its texts start, and the width of each plane that `class` needs.
    fn open_slab(&mut self, memory: &Symbol, slab: &Slab, class: Class, nulls: bool) -> Vec<Term> {
        let format = slab.format;
        let (mut block, lane) = (Term::named(Type::U32, "block"), Term::named(Type::U32, "lane"));
        let mut heap_byte = 0.into();
        if let Some(heap) = slab.heap {
            block =
                block.plus(self.code.parameter("block_shift", Type::U32, heap.block_shift.into()));
            heap_byte = self.code.parameter("heap", Type::U32, heap.first_word.into()).times(4);
        }
        let mut size = |hint, value: u32| match self.pipeline.large_scan {
            true => Term::from(value),
            false => self.code.parameter(hint, Type::U32, value.into()),
        };
        let block_words = size("block_words", format.block_words());
        let planes = format.width.div_ceil(32).min(class.words());
        let widths: Vec<Term> =
            (0..planes).map(|plane| size("width", (format.width - 32 * plane).min(32))).collect();

        let bases = self.code.parameter("bases", Type::U32, slab.bases_word.into());
        let lane_word = self.per_block("lane_word", block.times(&block_words).plus(lane));
        let base =
            self.per_block("base", load(memory, &bases.plus(block.times(BASE_WORDS)), class));
        let mut validity = true.into();
        if nulls && format.nullable {
            let at = lane_word.plus(block_words).minus(LANES);
            validity = self.per_block("validity", load_words(memory, &at, 1).remove(0));
        }
        [vec![lane_word, base, validity, heap_byte], widths].concat()
    }

    fn per_block(&mut self, hint: &str, term: Term) -> Term {
        let variable = self.code.private(hint, term.ty);
        self.open_block.push(Statement::Assign(variable.clone(), term));
        variable
    }

    /// A parameter of `expr` that has no others.
    fn size(&mut self, expr: &Expr, hint: &str, value: u32) -> Term {
        self.declare(expr, |g| vec![g.code.parameter(hint, Type::U32, value.into())]).remove(0)
    }

    pub(super) fn read(&mut self, expr: &Expr, args: &[Term], mut valid: Term) -> Value {
        let index = Value { term: args[0].to(Type::U32), valid: valid.clone() }.or_zero();
        let term = match &expr.op {
            Op::InList { values, range } => self.in_list(expr, &args[0], values, *range),
            Op::Lookup(table) => self.lookup(expr, &index, table),
            Op::Load { memory, stride, offset } => {
                let memory = self.code.memory(memory, Access::Read);
                let row_word = self.code.bind("row_word", index.times(*stride));
                match expr.class {
                    Class::Text(words) => {
                        self.code.load_text(&memory, &row_word.plus(*offset), words)
                    }
                    class => load(&memory, &row_word.plus(*offset), class),
                }
            }
            Op::Take(memory) => {
                let add = self.code.memory(memory, Access::Atomic).within("add");
                self.code.evaluate("taken", Term::call(Type::U32, add, [index, 1.into()]))
            }
            Op::Contains(memory) => {
                let memory = self.code.memory(memory, Access::Read);
                let contains = self.code.item(Block::Bitmap, &memory, "contains");
                Term::call(Type::Bool, contains, [0.into(), index])
            }
            Op::Rank { memory, ranks_word } => {
                let memory = self.code.memory(memory, Access::Read);
                let rank = self.code.item(Block::Bitmap, &memory, "rank");
                Term::call(Type::U32, rank, [self.size(expr, "ranks", *ranks_word), index])
            }
            Op::Find { memory, slots } => {
                let memory = self.code.memory(memory, Access::Read);
                let find = self.code.hash_item(&memory, args.len(), "find");
                let args = [hash_key(args), self.size(expr, "slots", *slots), valid];
                let found = self.code.bind("found", Term::call(Type::U32, find, args));
                valid = found.equals(Term::named(Type::U32, "NO_SLOT")).not();
                found
            }
            Op::Search { memory, stride, offset, rows } => {
                let memory = self.code.memory(memory, Access::Read);
                let search = self.code.item(Block::Search, &memory, "last_at_most");
                let (rows, wanted) = (self.size(expr, "rows", *rows), args[0].to(Type::U64));
                Term::call(Type::U32, search, [(*offset).into(), (*stride).into(), rows, wanted])
            }
            Op::Bound { memory, past_equals } => {
                let memory = self.code.memory(memory, Access::Read);
                let bound = self.code.item(Block::Ranges, &memory, "bound");
                let [first, end] = [1, 2].map(|arg| args[arg].to(Type::U32));
                let words = expr.args[0].class.words().into();
                Term::call(
                    Type::U32,
                    bound,
                    [args[0].to(Type::Wide), first, end, words, (*past_equals).into()],
                )
            }
            Op::FoldRange { memory, leaves, fold } => {
                let memory = self.code.memory(memory, Access::Read);
                let fold_range = self.code.item(Block::Ranges, &memory, "fold_range");
                let leaves = self.size(expr, "leaves", *leaves);
                let [first, end] = [1, 2].map(|arg| leaves.plus(args[arg].to(Type::U32)));
                let (words, sums) =
                    (expr.class.words().into(), (*fold == RangeFold::FloatSum).into());
                Term::call(
                    Type::Wide,
                    fold_range,
                    [args[0].to(Type::Wide), first, end, words, sums],
                )
            }
            other => unreachable!("{other:?} reads no memory"),
        };
        Value { term, valid }
    }

    fn in_list(&mut self, expr: &Expr, value: &Term, values: &[i128], range: Range) -> Term {
        if range.width() < MAX_BITMAP_VALUES {
            let members = values.iter().map(|value| value.abs_diff(range.min) as usize);
            let set = self.declare(expr, |g| {
                let least = g.code.parameter("least", Type::U32, range.min);
                [vec![least], g.declare_set(range.width() as usize + 1, members)].concat()
            });
            return self.is_member(&set[1..], value.to(Type::U32).minus(&set[0]));
        }
        if values.is_empty() {
            return false.into();
        }
        let list = self.declare(expr, |g| {
            let words =
                values.iter().flat_map(|value| [0, 32, 64, 96].map(|at| (value >> at) as u32));
            let count = g.code.parameter("count", Type::U32, values.len() as i128);
            vec![g.code.add_constants(words), count]
        });
        let constants = self.code.constants();
        let lists = self.code.item(Block::Search, &constants, "lists");
        Term::call(Type::Bool, lists, [list[0].clone(), list[1].clone(), value.to(Type::Wide)])
    }

    fn lookup(&mut self, expr: &Expr, index: &Term, table: &[i64]) -> Term {
        if expr.class == Class::Bool {
            let members = (0..table.len()).filter(|&entry| table[entry] != 0);
            let set = self.declare(expr, |g| g.declare_set(table.len().max(1), members));
            return self.is_member(&set, index.clone());
        }
        let words = expr.class.words();
        let place = self.declare(expr, |g| {
            let entries = table.iter().chain(table.is_empty().then_some(&0));
            let split = |&entry| (0..words).map(move |at| (i128::from(entry) >> (32 * at)) as u32);
            let last = g.code.parameter("last", Type::U32, table.len().saturating_sub(1) as i128);
            vec![g.code.add_constants(entries.flat_map(split)), last]
        });
        let index = Term::call(Type::U32, "min", [index.clone(), place[1].clone()]);
        let at = self.code.bind("entry", place[0].plus(index.times(words)));
        load(&self.code.constants(), &at, expr.class)
    }

    /// A set of numbers below `count`: its mask, or else its start and its last number.
    fn declare_set(&mut self, count: usize, members: impl Iterator<Item = usize>) -> Vec<Term> {
        let mut words = vec![0u32; count.div_ceil(32)];
        members.filter(|&at| at < count).for_each(|at| words[at / 32] |= 1 << (at % 32));
        if count as u128 <= MAX_MASK_VALUES {
            return vec![self.code.parameter("members", Type::U32, words[0].into())];
        }
        let last = self.code.parameter("last", Type::U32, count as i128 - 1);
        vec![self.code.add_constants(words), last]
    }

    fn is_member(&mut self, set: &[Term], number: Term) -> Term {
        let [start, last] = set else {
            return Term::call(Type::Bool, "has_bit", [set[0].clone(), number]);
        };
        let constants = self.code.constants();
        let contains = self.code.item(Block::Bitmap, &constants, "contains");
        let number = Term::call(Type::U32, "min", [number, last.clone()]);
        Term::call(Type::Bool, contains, [start.clone(), number])
    }
}
