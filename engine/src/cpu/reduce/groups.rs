//! A table of groups: a way to number keys, and every fold's state for each number.

use std::sync::Arc;

use super::Grouping;
use super::fold::{Fold, Rows, State};
use super::partial::Partial;
use crate::Result;
use crate::cpu::data::{Buffer, Lane, Mask, Vector, loops};
use crate::cpu::keys::{KeyList, KeyTable, with_keys};

pub struct Groups {
    grouping: Arc<Grouping>,
    numbering: Numbering,
    states: Vec<State>,
    /// The fold that counts every row added, if there is one.
    row_count: Option<usize>,
    /// The size of the states that take long to measure, and the rows added since they were.
    measured_bytes: usize,
    unmeasured_rows: usize,
}

/// Only `Single`, `Hashed` and a `Direct` without copies give a key just one number.
pub enum Numbering {
    /// There are no keys.
    Single,
    Direct(Direct),
    /// A new number whenever the key changes.
    Runs(KeyList),
    Hashed(KeyTable),
}

/// Numbers a key by its offset from `min`.
pub struct Direct {
    min: i64,
    /// Each key has 2 to the power of this many numbers, which rows take in turn, so that an
    /// update need not wait for the one before it.
    copy_bits: u32,
    /// The numbers that keys have. The one after them takes the rows that do not count.
    slots: usize,
    is_used: Buffer<u8>,
}

impl Direct {
    fn assign(&mut self, keys: &Vector, kept: Option<&Mask>) -> Buffer<u32> {
        let (min, copy_bits) = (self.min as i32, self.copy_bits);
        let mut numbers = with_keys!(keys, keys => {
            loops::map(keys, move |key| (key.cast::<i32>().wrapping_sub(min) as u32) << copy_bits)
        });
        let (all, turns) = (&mut *numbers, (1 << copy_bits) - 1);
        if turns > 0 {
            all.iter_mut().enumerate().for_each(|(row, number)| *number |= row as u32 & turns);
        }
        if let Some(kept) = kept {
            self.is_used.grow(self.slots + 1, 0);
            kept.not().rows().iter().for_each(|&row| all[row as usize] = self.slots as u32);
        }
        numbers
    }

    /// The keys of the numbers in use, and those numbers unless they are all. `row_counts` tell
    /// which they are, where [`Self::is_used`] was not kept.
    fn finish(self, row_counts: Option<&[i64]>) -> (Vector, Option<Buffer<u32>>) {
        let Direct { min, copy_bits, slots, is_used } = self;
        let used = match row_counts {
            Some(counts) => loops::test(&counts[..slots], |count| count > 0).rows(),
            None => loops::test(&is_used[..slots], |is_used| is_used != 0).rows(),
        };
        let keys = loops::map(&used, move |number| min + i64::from(number >> copy_bits));
        (Vector::of(keys, None), (used.len() < is_used.len()).then_some(used))
    }
}

impl Numbering {
    pub fn direct(min: i64, span: usize, copy_bits: u32) -> Numbering {
        let slots = span << copy_bits;
        Numbering::Direct(Direct { min, copy_bits, slots, is_used: Buffer::filled(slots, 0) })
    }

    fn len(&self) -> usize {
        match self {
            Numbering::Single => 1,
            Numbering::Direct(direct) => direct.is_used.len(),
            Numbering::Runs(keys) => keys.len(),
            Numbering::Hashed(table) => table.len(),
        }
    }
}

impl Groups {
    pub fn new(grouping: &Arc<Grouping>, numbering: Numbering) -> Result<Groups> {
        let states = grouping.folds.iter().map(|fold| fold.start()).collect::<Result<_>>()?;
        Ok(Groups {
            grouping: grouping.clone(),
            numbering,
            states,
            row_count: None,
            measured_bytes: 0,
            unmeasured_rows: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.numbering.len()
    }

    /// A little out of date where a state is not a number.
    pub fn size_bytes(&mut self) -> u64 {
        let size_of_states = |are_numbers: bool| -> usize {
            let states = self.states.iter();
            let own = states.filter(|state| matches!(state, State::Numbers(_)) == are_numbers);
            own.map(State::size_bytes).sum()
        };
        if self.unmeasured_rows >= self.len() / 4 {
            (self.measured_bytes, self.unmeasured_rows) = (size_of_states(false), 0);
        }
        let numbering_bytes = match &self.numbering {
            Numbering::Single => 0,
            Numbering::Direct(direct) => direct.is_used.size_bytes(),
            Numbering::Runs(keys) => keys.size_bytes(),
            Numbering::Hashed(table) => table.size_bytes(),
        };
        (numbering_bytes + size_of_states(true) + self.measured_bytes) as u64
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.numbering, Numbering::Hashed(_))
    }

    /// Only a direct-indexed table can be told which rows are `kept`.
    fn assign(&mut self, keys: &Vector, kept: Option<&Mask>) -> Option<Buffer<u32>> {
        debug_assert!(kept.is_none() || matches!(self.numbering, Numbering::Direct(_)));
        self.unmeasured_rows += keys.len();
        Some(match &mut self.numbering {
            Numbering::Single => return None,
            Numbering::Runs(list) => list.add_runs(keys),
            Numbering::Hashed(table) => table.add(keys),
            Numbering::Direct(direct) => {
                let numbers = direct.assign(keys, kept);
                if self.row_count.is_none() {
                    let is_used = &mut *direct.is_used;
                    numbers.iter().for_each(|&number| is_used[number as usize] = 1);
                }
                numbers
            }
        })
    }

    /// Adds rows. `folds` has each fold to update, with its arguments' places among `values`,
    /// and is the same at every call.
    pub fn update(
        &mut self,
        keys: &Vector,
        kept: Option<&Mask>,
        folds: &[(usize, Vec<usize>)],
        values: &[Arc<Vector>],
    ) -> Result<()> {
        let counts_rows = |fold: usize, args: &[usize]| {
            self.grouping.folds[fold] == Fold::Count && args.is_empty()
        };
        self.row_count =
            folds.iter().find(|(fold, args)| counts_rows(*fold, args)).map(|(fold, _)| *fold);
        let numbers = self.assign(keys, kept);
        let rows = Rows { len: keys.len(), groups: numbers.as_deref(), total_groups: self.len() };
        for (fold, places) in folds {
            let args: Vec<_> = places.iter().map(|&place| values[place].clone()).collect();
            self.grouping.folds[*fold].update(&mut self.states[*fold], rows, &args)?;
        }
        Ok(())
    }

    pub fn merge(&mut self, partial: &Partial) -> Result<()> {
        let (keys, mut saved) = (&partial[0], &partial[1..]);
        let numbers = self.assign(keys, None);
        let rows = Rows { len: keys.len(), groups: numbers.as_deref(), total_groups: self.len() };
        for (fold, state) in self.grouping.folds.iter().zip(&mut self.states) {
            let (own, later) = saved.split_at(fold.saved_vectors());
            fold.merge(state, rows, own)?;
            saved = later;
        }
        Ok(())
    }

    pub fn into_partial(self) -> Result<Partial> {
        self.emit(false)
    }

    /// The keys, then each fold's value.
    pub fn into_values(self) -> Result<Vec<Arc<Vector>>> {
        self.emit(true)
    }

    fn emit(self, is_final: bool) -> Result<Vec<Arc<Vector>>> {
        let numbers = self.len();
        let (keys, used) = match self.numbering {
            Numbering::Single => (Vector::of(Buffer::filled(1, 0_i64), None), None),
            Numbering::Runs(keys) => (keys.finish(), None),
            Numbering::Hashed(table) => (table.into_keys().finish(), None),
            Numbering::Direct(direct) => {
                direct.finish(self.row_count.and_then(|fold| self.states[fold].counts()))
            }
        };
        let mut vectors = vec![Arc::new(keys)];
        for (fold, state) in self.grouping.folds.iter().zip(self.states) {
            let own = if is_final {
                vec![fold.finish(state, numbers)?]
            } else {
                fold.save(state, numbers)?
            };
            for vector in own {
                vectors.push(Arc::new(if let Some(used) = &used {
                    vector.take(used)?
                } else {
                    vector
                }));
            }
        }
        Ok(vectors)
    }
}
