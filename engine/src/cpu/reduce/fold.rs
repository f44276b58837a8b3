//! The running values that aggregates are made of, one column of them for all groups.
//!
//! Invariant: no integer sum wraps. There are fewer than 2 to the 63 rows, so 128 bits hold any
//! sum of 64-bit values; wider values are summed in halves, and narrower sums rest on a proof.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringViewArray};
use datafusion::logical_expr::GroupsAccumulator;

use crate::Result;
use crate::borrowed::aggregate::Hosted;
use crate::cpu::data::{Buffer, Lane, Values, Vector, loops, with_lane, with_lanes};
use crate::plan::Class;

/// All but `Hosted` skip NULLs.
#[derive(Clone, PartialEq)]
pub enum Fold {
    /// Of rows, if it has no argument.
    Count,
    /// Wrapping, in `I64` or `I128`; or in `F64`.
    Sum(Class),
    /// Of the signed high 64 bits of 128-bit integers, or of their unsigned low 64.
    SumOfHalf {
        high: bool,
    },
    /// The least or the greatest integer or text.
    Extreme {
        class: Class,
        is_min: bool,
    },
    Hosted(Arc<Hosted>),
}

/// One fold's value for each group.
pub enum State {
    /// A group without rows holds a value that changes no other.
    Numbers(Values),
    Texts(Vec<Option<String>>),
    Hosted(Box<dyn GroupsAccumulator>),
}

/// Some rows, and the group of each; `None` if there is only one group.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub len: usize,
    pub groups: Option<&'a [u32]>,
    pub total_groups: usize,
}

impl Fold {
    fn class(&self) -> Class {
        match self {
            Fold::Count => Class::I64,
            Fold::Sum(class) | Fold::Extreme { class, .. } => *class,
            Fold::SumOfHalf { .. } => Class::I128,
            Fold::Hosted(_) => Class::Opaque,
        }
    }

    /// The size of one group's state, if it is a number.
    pub fn state_bytes(&self) -> Option<usize> {
        let is_number = !matches!(self.class(), Class::Text | Class::Opaque);
        is_number.then(|| with_lane!(self.class(), T => size_of::<T>()))
    }

    /// Whether one group's state grows with its rows.
    pub fn keeps_rows(&self) -> bool {
        matches!(self, Fold::Hosted(hosted) if hosted.keeps_rows)
    }

    /// How many vectors [`Self::save`] returns.
    pub fn saved_vectors(&self) -> usize {
        if let Fold::Hosted(hosted) = self { hosted.state_columns() } else { 1 }
    }

    pub fn start(&self) -> Result<State> {
        Ok(match (self, self.class()) {
            (Fold::Hosted(hosted), _) => State::Hosted(hosted.start()?),
            (_, Class::Text) => State::Texts(Vec::new()),
            (_, class) => State::Numbers(with_lane!(class, T => T::wrap(Buffer::default()))),
        })
    }

    /// Makes room for that many groups.
    fn grow(&self, state: &mut State, groups: usize) {
        let neutral = match self {
            Fold::Extreme { is_min: true, .. } => i128::MAX,
            Fold::Extreme { is_min: false, .. } => i128::MIN,
            _ => 0,
        };
        match state {
            State::Numbers(values) => {
                with_lanes!(values, all => all.grow(groups, Lane::saturate(neutral)))
            }
            State::Texts(texts) => texts.resize(groups, None),
            State::Hosted(_) => {}
        }
    }

    pub fn update(&self, state: &mut State, rows: Rows, args: &[Arc<Vector>]) -> Result<()> {
        self.grow(state, rows.total_groups);
        if let (Fold::Hosted(hosted), State::Hosted(state)) = (self, &mut *state) {
            let arrays =
                args.iter().zip(hosted.classes()).map(|(arg, &class)| arg.clone().to_array(class));
            return hosted.update(
                &mut **state,
                arrays.collect(),
                &rows.indexes(),
                rows.total_groups,
            );
        }
        let Some(valid) = args.first().and_then(|arg| arg.valid.as_ref()) else {
            self.update_without_nulls(state, rows, args.first().map(|arg| &**arg));
            return Ok(());
        };
        let picks = valid.rows();
        let groups = rows.groups.map(|groups| loops::take(groups, &picks));
        let values = (*self != Fold::Count).then(|| args[0].take(&picks)).transpose()?;
        let rows = Rows { len: picks.len(), groups: groups.as_deref(), ..rows };
        self.update_without_nulls(state, rows, values.as_ref());
        Ok(())
    }

    fn update_without_nulls(&self, state: &mut State, rows: Rows, values: Option<&Vector>) {
        let groups = rows.groups;
        match (self, state, values) {
            (Fold::Count, State::Numbers(Values::I64(counts)), _) => match groups {
                Some(groups) => fold_rows(counts, Some(groups), groups, |count, _| count + 1),
                None => counts[0] += rows.len as i64,
            },
            (Fold::Sum(Class::F64), State::Numbers(Values::I64(sums)), Some(values)) => {
                let values = bytemuck::cast_slice::<i64, f64>(values.lanes());
                fold_rows(bytemuck::cast_slice_mut(sums), groups, values, |sum: f64, value| {
                    sum + value
                });
            }
            (Fold::Sum(_), State::Numbers(Values::I64(sums)), Some(values)) => {
                add(sums, groups, values)
            }
            (Fold::Sum(_), State::Numbers(Values::I128(sums)), Some(values)) => {
                add(sums, groups, values)
            }
            (&Fold::SumOfHalf { high }, State::Numbers(Values::I128(sums)), Some(values)) => {
                let half =
                    move |value: i128| if high { value >> 64 } else { (value as u64).into() };
                with_lanes!(&values.values, values => {
                    fold_rows(sums, groups, values, |sum, value| sum + half(value.cast()));
                });
            }
            (&Fold::Extreme { is_min, .. }, State::Numbers(extremes), Some(values)) => {
                with_lanes!(extremes, extremes => match is_min {
                    true => fold_rows(extremes, groups, values.lanes(), Ord::min),
                    false => fold_rows(extremes, groups, values.lanes(), Ord::max),
                });
            }
            (&Fold::Extreme { is_min, .. }, State::Texts(extremes), Some(values)) => {
                for (row, text) in values.arrow().as_string_view().iter().flatten().enumerate() {
                    let extreme = &mut extremes[groups.map_or(0, |groups| groups[row] as usize)];
                    if extreme
                        .as_deref()
                        .is_none_or(|old| if is_min { text < old } else { text > old })
                    {
                        text.clone_into(extreme.get_or_insert_default());
                    }
                }
            }
            _ => unreachable!("a fold has another's state"),
        }
    }

    /// Takes in what [`Self::save`] returned.
    pub fn merge(&self, state: &mut State, rows: Rows, saved: &[Arc<Vector>]) -> Result<()> {
        match (self, state) {
            (Fold::Hosted(_), State::Hosted(state)) => {
                let arrays: Vec<_> = saved.iter().map(|vector| vector.arrow().clone()).collect();
                Ok(state.merge_batch(&arrays, &rows.indexes(), rows.total_groups)?)
            }
            (Fold::Count | Fold::SumOfHalf { .. }, state) => {
                Fold::Sum(self.class()).update(state, rows, saved)
            }
            (_, state) => self.update(state, rows, saved),
        }
    }

    /// Merges into each of the `extending` groups, in turn, the one before it. Only for a state
    /// that is a number.
    pub fn extend(&self, state: &mut State, groups: usize, extending: &[u32]) {
        fn each<T: Copy>(all: &mut [T], extending: &[u32], merge: impl Fn(T, T) -> T) {
            for group in extending.iter().map(|&group| group as usize) {
                all[group] = merge(all[group - 1], all[group]);
            }
        }
        self.grow(state, groups);
        match (self, state) {
            (Fold::Sum(Class::F64), State::Numbers(Values::I64(sums))) => {
                each(bytemuck::cast_slice_mut(sums), extending, |a: f64, b| a + b)
            }
            (_, State::Numbers(values)) => with_lanes!(values, all => match self {
                Fold::Extreme { is_min: true, .. } => each(all, extending, Ord::min),
                Fold::Extreme { is_min: false, .. } => each(all, extending, Ord::max),
                _ => each(all, extending, Lane::wrapping_add),
            }),
            _ => debug_assert!(extending.is_empty()),
        }
    }

    /// The state of `groups` groups, to be merged.
    pub fn save(&self, state: State, groups: usize) -> Result<Vec<Vector>> {
        match (self, state) {
            (Fold::Hosted(hosted), State::Hosted(mut state)) => {
                Ok(hosted.save(&mut *state, groups)?.into_iter().map(Vector::of_arrow).collect())
            }
            (_, state) => Ok(vec![self.finish(state, groups)?]),
        }
    }

    /// The value for each of `groups` groups.
    pub fn finish(&self, mut state: State, groups: usize) -> Result<Vector> {
        self.grow(&mut state, groups);
        Ok(match (self, state) {
            (_, State::Numbers(values)) => Vector { values, valid: None },
            (_, State::Texts(texts)) => Vector::of_arrow(Arc::new(StringViewArray::from(texts))),
            (Fold::Hosted(hosted), State::Hosted(mut state)) => {
                Vector::from_carrier(&hosted.finish(&mut *state, groups)?)
            }
            _ => unreachable!("a fold has another's state"),
        })
    }
}

impl State {
    /// This may take time in proportion to the groups.
    pub fn size_bytes(&self) -> usize {
        match self {
            State::Numbers(values) => with_lanes!(values, all => all.size_bytes()),
            State::Texts(texts) => {
                size_of_val(&texts[..])
                    + texts.iter().flatten().map(String::capacity).sum::<usize>()
            }
            State::Hosted(state) => state.size(),
        }
    }

    /// The state of a [`Fold::Count`].
    pub fn counts(&self) -> Option<&[i64]> {
        if let State::Numbers(Values::I64(counts)) = self { Some(counts) } else { None }
    }
}

impl Rows<'_> {
    fn indexes(&self) -> Vec<usize> {
        let widened = |groups: &[u32]| groups.iter().map(|&group| group as usize).collect();
        self.groups.map_or_else(|| vec![0; self.len], widened)
    }
}

fn add<S: Lane>(sums: &mut [S], groups: Option<&[u32]>, values: &Vector) {
    with_lanes!(&values.values, values => {
        fold_rows(sums, groups, values, |sum, value| sum.wrapping_add(value.cast()));
    });
}

loops::vectorized! {
    fn fold_rows<S: Copy, V: Copy>(
        states: &mut [S],
        groups: Option<&[u32]>,
        values: &[V],
        step: impl Fn(S, V) -> S,
    ) {
        let Some(groups) = groups else {
            let mut state = states[0];
            for &value in values {
                state = step(state, value);
            }
            states[0] = state;
            return;
        };
        let mut update = |(&group, &value): (&u32, &V)| {
            let state = &mut states[group as usize];
            *state = step(*state, value);
        };
        let (groups, last_groups) = groups.as_chunks::<{ loops::UNROLL }>();
        let (values, last_values) = values.as_chunks::<{ loops::UNROLL }>();
        for (groups, values) in groups.iter().zip(values) {
            for turn in 0..loops::UNROLL {
                update((&groups[turn], &values[turn]));
            }
        }
        last_groups.iter().zip(last_values).for_each(update);
    }
}
