//! The aggregating sink: from registers to workgroup memory to the table, or straight there.
//!
//! Every level folds in the same way, through [`fold_into`].

use super::reads::{hash_key, load_words};
use super::scalar::unsigned;
use super::{Builder, Generator};
use crate::abi::{DIGIT_TAKEN, STATUS_NEW_KEYS, TILE_TABLE_WORDS};
use crate::link::{Block, Instance};
use crate::tree::{Operator, Statement, Symbol, Term, Type};
use crate::{Access, Accumulator, Address, Aggregate, Class, Fold, Staging};

/// How far a key looks for room in the cache before it goes to the table.
const CACHE_PROBES: u32 = 4;

/// An accumulator, and what to fold into it.
type Addend<'a> = (&'a Accumulator, Operand);

enum Operand {
    Words(Vec<Term>),
    /// An exact sum that starts at this word of the tile's table.
    Staged(Symbol, Term),
}

/// Each accumulator's values in one row.
type Values = [Vec<Term>];

/// The digits that a product touches, and one for a carry.
const EXACT_TURNS: u32 = 6;

/// Whether only the table can fold it, since rounds compare with the table's settled words.
fn needs_rounds(accumulator: &Accumulator) -> bool {
    accumulator.fold == Fold::Greatest && accumulator.words > 1
}

impl<'a> Generator<'a> {
    pub(super) fn aggregate(&mut self, aggregate: &'a Aggregate) {
        let accumulators = &aggregate.accumulators;
        let rounds = accumulators.iter().filter(|a| needs_rounds(a)).map(|a| a.words).max();
        self.code.rounds = rounds.unwrap_or(1);
        self.code.turns_per_row += rounds.unwrap_or(0) * accumulators.len() as u32;
        let table = self.code.memory(&aggregate.memory, Access::Atomic);
        let mut values = Vec::new();
        for accumulator in accumulators {
            self.code.turns_per_row += u32::from(accumulator.fold == Fold::Exact) * EXACT_TURNS;
            let addend = |value| {
                let value = self.value(value, &true.into()).or_zero();
                self.code.bind("addend", value)
            };
            values.push(accumulator.values.iter().map(addend).collect());
        }
        match &aggregate.address {
            Address::Direct(slot) => {
                let slot = self.index(slot);
                self.aggregate_direct(aggregate, &table, &slot, &values);
            }
            Address::Hashed(digits) => {
                let key = self.key(digits);
                self.aggregate_hashed(aggregate, &table, (key, digits.len()), &values);
            }
        }
    }

    fn aggregate_direct(
        &mut self,
        aggregate: &Aggregate,
        table: &Symbol,
        slot: &Term,
        values: &Values,
    ) {
        let stride = aggregate.stride;
        if aggregate.staging == Staging::None {
            return fold_into(&mut self.code, table, slot, stride, addends(aggregate, values));
        }
        let in_registers = aggregate.staging == Staging::Registers;
        let (words, slots) = match in_registers {
            true => (aggregate.slots * stride, aggregate.slots.into()),
            false => {
                (TILE_TABLE_WORDS, self.code.parameter("slots", Type::U32, aggregate.slots.into()))
            }
        };
        let tile = self.open_tile_table(words, &slots, stride);
        let fold = |code: &mut Builder, slot: &Term, values: &Values| {
            let (late, staged) =
                addends(aggregate, values).into_iter().partition(|a| needs_rounds(a.0));
            fold_into(code, &tile, slot, stride, staged);
            fold_into(code, table, slot, stride, late);
        };
        if in_registers {
            let groups: Vec<_> = (0..aggregate.slots)
                .map(|group| self.fold_in_registers(aggregate, slot, group, values))
                .collect();
            let flush = self.code.fresh("flush_registers");
            self.code.procedure(flush.clone(), &[], |code| {
                (0..)
                    .zip(&groups)
                    .for_each(|(group, partials): (u32, _)| fold(code, &group.into(), partials));
            });
            self.close_invocation.push(Statement::Call(flush, Vec::new()));
        } else {
            fold(&mut self.code, slot, values);
        }
        self.flush_tile_table(slots, |code, slot| {
            let staged = staged(code, aggregate, &tile, slot);
            fold_into(code, table, slot, stride, staged);
        });
    }

    /// Folds the row into new variables for `group`, and returns them. Every group has its own
    /// statements, because registers cannot be indexed.
    fn fold_in_registers(
        &mut self,
        aggregate: &Aggregate,
        slot: &Term,
        group: u32,
        values: &Values,
    ) -> Vec<Vec<Term>> {
        let chosen = if aggregate.slots == 1 { true.into() } else { slot.equals(group) };
        let chosen = self.code.bind("chosen", chosen);
        let fold = |(accumulator, value): (&Accumulator, &Vec<Term>)| {
            let value = &value[0];
            let value = match accumulator.fold {
                Fold::Sum => self.code.bind("addend", value.to(accumulator.partial)),
                _ => unsigned(value),
            };
            let partial = self.code.private("partial", value.ty);
            let value = chosen.choose(&value, &Term::zero(value.ty));
            let folded = match (accumulator.fold, value.ty) {
                (Fold::Sum, _) => partial.plus(value),
                (Fold::Or, _) => partial.binary(Operator::Or, value),
                (Fold::Xor, _) => partial.binary(Operator::Xor, value),
                (Fold::Exact, _) => unreachable!("registers cannot hold an exact sum"),
                (Fold::Greatest, Type::Wide) => {
                    let args = [partial.clone(), value.clone()];
                    Term::call(Type::Bool, "wide_below", args).choose(&value, &partial)
                }
                (Fold::Greatest, ty) => Term::call(ty, "max", [partial.clone(), value]),
            };
            self.code.push(Statement::Assign(partial.clone(), folded));
            vec![partial]
        };
        aggregate.accumulators.iter().zip(values).map(fold).collect()
    }

    fn aggregate_hashed(
        &mut self,
        aggregate: &Aggregate,
        table: &Symbol,
        (key, digits): (Term, usize),
        values: &Values,
    ) {
        let stride = aggregate.stride;
        let insert = self.open_hash_table(table, digits);
        let slots = self.code.parameter("slots", Type::U32, aggregate.slots.into());
        let no_slot = Term::named(Type::U32, "NO_SLOT");
        let fold = |code: &mut Builder, key: Term, addends: Vec<Addend>| {
            let args = [key, slots.clone(), stride.into()];
            let slot = code.evaluate("group", Term::call(Type::U32, insert.clone(), args));
            code.when(slot.equals(&no_slot).not(), |code| {
                fold_into(code, table, &slot, stride, addends)
            });
        };
        if let Staging::Cache { used } = aggregate.staging
            && self.code.rounds == 1
        {
            let cache_slots = if used { TILE_TABLE_WORDS / stride } else { 0 };
            let cache_slots = self.code.parameter("cache_slots", Type::U32, cache_slots.into());
            let cache = self.open_tile_table(TILE_TABLE_WORDS, &cache_slots, stride);
            let claim = self.code.hash_item(&cache, digits, "claim");
            self.code.when(cache_slots.to(Type::Bool), |code| {
                let args = [key.clone(), cache_slots.clone(), stride.into(), CACHE_PROBES.into()];
                let slot = code.evaluate("cached", Term::call(Type::U32, claim, args));
                code.when(slot.equals(&no_slot).not(), |code| {
                    fold_into(code, &cache, &slot, stride, addends(aggregate, values));
                    code.push(Statement::Return(None));
                });
            });
            self.flush_tile_table(cache_slots, |code, slot| {
                let words = load_words(&cache, &slot.times(stride), digits as u32);
                let digit = |word: &Term| word.binary(Operator::And, !DIGIT_TAKEN);
                let key = hash_key(&words.iter().map(digit).collect::<Vec<_>>());
                code.when(words[0].to(Type::Bool), |code| {
                    let staged = staged(code, aggregate, &cache, slot);
                    fold(code, key, staged);
                });
            });
            // These keys come after the tile's counts were taken.
            let new_keys = Term::named(Type::U32, table.within("new_keys"));
            self.close_invocation.push(Statement::Assign(new_keys.clone(), 0.into()));
            let args = vec![STATUS_NEW_KEYS.into(), new_keys];
            self.close_tile.push(Statement::Call("add_late_count".into(), args));
        }
        fold(&mut self.code, key, addends(aggregate, values));
    }

    fn open_tile_table(&mut self, words: u32, slots: &Term, stride: u32) -> Symbol {
        let tile = self.code.tile_table(words);
        let clear = self.code.item(Block::Accumulate, &tile, "clear");
        self.open_tile.push(Statement::Call(clear, vec![invocation(), slots.times(stride)]));
        tile
    }

    /// Has the tile end by running what `flush` writes for each of its slots.
    fn flush_tile_table(&mut self, slots: Term, flush: impl FnOnce(&mut Builder, &Term)) {
        let name = self.code.fresh("flush_group");
        self.code.procedure(name.clone(), &["slot"], |code| flush(code, &super::slot()));
        let shared = self.code.item(Block::Slots, &name, "shared");
        self.close_tile.push(Statement::Call(shared, vec![invocation(), slots]));
    }
}

fn invocation() -> Term {
    Term::named(Type::U32, "invocation")
}

/// Each value as its accumulator's words.
fn addends<'a>(aggregate: &'a Aggregate, values: &Values) -> Vec<Addend<'a>> {
    let addend = |(accumulator, values): (&'a Accumulator, &Vec<Term>)| {
        let mut words: Vec<Term> = values.iter().flat_map(Term::words).collect();
        if accumulator.fold == Fold::Sum {
            let sign = words[words.len() - 1].to(Type::I32).binary(Operator::ShiftRight, 31);
            words.resize(accumulator.words as usize, sign.to(Type::U32));
        }
        (accumulator, Operand::Words(words))
    };
    aggregate.accumulators.iter().zip(values).map(addend).collect()
}

/// What one slot of the tile's table has gathered.
fn staged<'a>(
    code: &mut Builder,
    aggregate: &'a Aggregate,
    tile: &Symbol,
    slot: &Term,
) -> Vec<Addend<'a>> {
    let slot_word = code.bind("slot_word", slot.times(aggregate.stride));
    let accumulators = aggregate.accumulators.iter().filter(|a| !needs_rounds(a));
    let operand = |accumulator: &Accumulator| {
        let at = slot_word.plus(accumulator.offset);
        match accumulator.fold {
            Fold::Exact => Operand::Staged(tile.clone(), at),
            _ => Operand::Words(load_words(tile, &at, accumulator.words)),
        }
    };
    accumulators.map(|accumulator| (accumulator, operand(accumulator))).collect()
}

fn fold_into(code: &mut Builder, memory: &Symbol, slot: &Term, stride: u32, addends: Vec<Addend>) {
    let round = Term::named(Type::U32, "span").member(Type::U32, "round");
    let first_round = if code.rounds > 1 { round.equals(0) } else { true.into() };
    for (accumulator, operand) in addends {
        let at = code.bind("slot_word", slot.times(stride)).plus(accumulator.offset);
        match operand {
            Operand::Words(words) if needs_rounds(accumulator) => {
                // Past this accumulator's last round it wraps, and no word is contested.
                let contested =
                    code.bind("contested", Term::from(accumulator.words - 1).minus(&round));
                let contest = code.item(Block::Accumulate, memory, "contest");
                let mut tied = Term::from(true);
                for (index, word) in (0..accumulator.words).zip(words).rev() {
                    let args = [at.clone(), index.into(), word, contested.clone(), tied];
                    tied = code.evaluate("tied", Term::call(Type::Bool, contest.clone(), args));
                }
            }
            Operand::Words(words) => {
                code.when(first_round.clone(), |code| {
                    fold_words(code, memory, &at, accumulator, words)
                });
            }
            Operand::Staged(tile, source) => {
                code.instantiate(Instance::new(Block::ExactSum, memory));
                let merge = code.transfer_item(&tile, memory, "merge");
                let args = [at, source, accumulator.words.into()];
                code.when(first_round.clone(), |code| code.call(merge, args));
            }
        }
    }
}

fn fold_words(
    code: &mut Builder,
    memory: &Symbol,
    at: &Term,
    accumulator: &Accumulator,
    words: Vec<Term>,
) {
    let name = match accumulator.fold {
        Fold::Sum => "add_word",
        Fold::Greatest => "raise",
        Fold::Or => "set_bits",
        Fold::Xor => "flip_bits",
        Fold::Exact => {
            let double = |words| Term::from_words(Class::I64, words).to(Type::U64);
            let doubles: Vec<Term> = words.chunks(2).map(double).collect();
            let term = if doubles.len() == 1 { "exact_double" } else { "exact_product" };
            let add = code.item(Block::ExactSum, memory, "add_exact");
            let term = Term::call(Type::Exact, term, doubles);
            return code.call(add, [at.clone(), accumulator.words.into(), term]);
        }
    };
    let fold = code.item(Block::Accumulate, memory, name);
    let mut carry = (accumulator.fold == Fold::Sum).then(|| Term::from(0));
    for (index, word) in (0..).zip(words) {
        let args: Vec<Term> = [at.plus(index), word].into_iter().chain(carry.clone()).collect();
        match &mut carry {
            Some(carry) if index + 1 < accumulator.words => {
                *carry = code.evaluate("carry", Term::call(Type::U32, fold.clone(), args));
            }
            _ => code.call(fold.clone(), args),
        }
    }
}
