//! A table of groups: a way to number keys, and every fold's state for each number.

use std::sync::Arc;

use super::Grouping;
use super::fold::{Rows, State};
use super::partial::Partial;
use crate::Result;
use crate::cpu::data::{Buffer, Lane, Vector, loops};
use crate::cpu::keys::{KeyList, KeyTable, with_keys};

pub struct Groups {
    grouping: Arc<Grouping>,
    numbering: Numbering,
    states: Vec<State>,
}

/// Only `Single`, `Hashed` and a `Direct` without copies give a key just one number.
pub enum Numbering {
    /// There are no keys.
    Single,
    /// By the key's offset from `min`. Each key has 2 to the power of `copy_bits` numbers, which
    /// rows take in turn, so that an update need not wait for the one before it.
    Direct {
        min: i64,
        copy_bits: u32,
        is_used: Buffer<u8>,
    },
    /// A new number whenever the key changes.
    Runs(KeyList),
    Hashed(KeyTable),
}

impl Numbering {
    pub fn direct(min: i64, span: usize, copy_bits: u32) -> Numbering {
        Numbering::Direct { min, copy_bits, is_used: Buffer::filled(span << copy_bits, 0) }
    }

    fn len(&self) -> usize {
        match self {
            Numbering::Single => 1,
            Numbering::Direct { is_used, .. } => is_used.len(),
            Numbering::Runs(keys) => keys.len(),
            Numbering::Hashed(table) => table.len(),
        }
    }

    fn assign(&mut self, keys: &Vector) -> Option<Buffer<u32>> {
        Some(match self {
            Numbering::Single => return None,
            Numbering::Runs(list) => list.add_runs(keys),
            Numbering::Hashed(table) => table.add(keys),
            &mut Numbering::Direct { min, copy_bits, ref mut is_used } => {
                let (rows, turns) = (loops::count_from(0, keys.len()), (1 << copy_bits) - 1);
                let numbers = with_keys!(keys, keys => loops::zip(keys, &rows, move |key, row| {
                    (key.cast::<i32>().wrapping_sub(min as i32) as u32) << copy_bits | row & turns
                }));
                let is_used = &mut **is_used;
                numbers.iter().for_each(|&number| is_used[number as usize] = 1);
                numbers
            }
        })
    }

    /// The keys of the numbers in use, and those numbers unless they are all.
    fn finish(self) -> (Vector, Option<Buffer<u32>>) {
        match self {
            Numbering::Single => (Vector::of(Buffer::filled(1, 0_i64), None), None),
            Numbering::Runs(keys) => (keys.finish(), None),
            Numbering::Hashed(table) => (table.into_keys().finish(), None),
            Numbering::Direct { min, copy_bits, is_used } => {
                let used = loops::test(&is_used, |is_used| is_used != 0).rows();
                let keys = loops::map(&used, move |number| min + i64::from(number >> copy_bits));
                (Vector::of(keys, None), (used.len() < is_used.len()).then_some(used))
            }
        }
    }
}

impl Groups {
    pub fn new(grouping: &Arc<Grouping>, numbering: Numbering) -> Result<Groups> {
        let states = grouping.folds.iter().map(|fold| fold.start()).collect::<Result<_>>()?;
        Ok(Groups { grouping: grouping.clone(), numbering, states })
    }

    pub fn len(&self) -> usize {
        self.numbering.len()
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.numbering, Numbering::Hashed(_))
    }

    /// Adds rows. `folds` has each fold to update, with its arguments' places among `values`.
    pub fn update(
        &mut self,
        keys: &Vector,
        folds: &[(usize, Vec<usize>)],
        values: &[Arc<Vector>],
    ) -> Result<()> {
        let numbers = self.numbering.assign(keys);
        let rows = Rows { len: keys.len(), groups: numbers.as_deref(), total_groups: self.len() };
        for (fold, places) in folds {
            let args: Vec<_> = places.iter().map(|&place| values[place].clone()).collect();
            self.grouping.folds[*fold].update(&mut self.states[*fold], rows, &args)?;
        }
        Ok(())
    }

    pub fn merge(&mut self, partial: &Partial) -> Result<()> {
        let (keys, mut saved) = (&partial[0], &partial[1..]);
        let numbers = self.numbering.assign(keys);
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
        let (keys, used) = self.numbering.finish();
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
