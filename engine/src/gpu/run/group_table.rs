//! The sink that folds rows into groups.
//!
//! A hashed table starts at an estimate. Rows that meet it empty are simply tried, and again in
//! a larger one if it fills. Once it holds groups that cannot be undone, room is made first.

use std::sync::Arc;

use penstock_shaders::abi::{self, TILE_TABLE_WORDS};
use penstock_shaders::layout::{Argument, Call, GroupLayout};
use penstock_shaders::{self as shaders, Memory, Step};

use super::Run;
use super::feed::{Booking, Sink, Stage};
use super::launch::Outcome;
use super::part::{self, Part};
use crate::Result;
use crate::monitor::Counters;

/// A direct table this small costs too little to clear and scan for the estimates to matter.
const ALWAYS_DIRECT_SLOTS: u64 = 1 << 18;
const ALWAYS_DIRECT_WORDS: u64 = 1 << 23;
/// Clearing and scanning this many slots costs about what hashing one row does.
const DIRECT_SLOTS_PER_ROW: f64 = 8.0;
/// Groups count as few if they are about this many at most, each of many rows.
const FEW_GROUPS: f64 = 1024.0;
const MIN_HASHED_SLOTS: u64 = 1 << 14;
const MAX_GROWTH: u64 = 16;
/// The fewest rows to make room for at once, since each lot ends in a wait.
const MIN_LOT_ROWS: u64 = 1 << 20;
/// Those minima are for slots of up to this many words, and shrink as slots grow past it.
const COMMON_STRIDE: u32 = 16;

pub struct GroupTable {
    layout: GroupLayout,
    hashed: bool,
    few_groups: bool,
    memory: Memory,
    slots: u64,
    groups: u64,
    /// Computes the keys and the arguments.
    pub step: Step,
    counters: Arc<Counters>,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub rows: f64,
    pub groups: f64,
    /// Known only while it runs, so it sizes a table and never picks its kind, which would change kernels.
    pub most_rows: u64,
}

fn for_stride(slots: u64, stride: u32) -> u64 {
    slots.div_ceil(stride.div_ceil(COMMON_STRIDE).into())
}

fn new_groups(outcome: &Outcome) -> u64 {
    outcome.status(abi::STATUS_NEW_KEYS).into()
}

impl GroupTable {
    pub(super) fn new(
        run: &Run,
        keys: &[Argument],
        calls: &[Call],
        Estimate { rows, groups, most_rows }: Estimate,
        counters: &Arc<Counters>,
    ) -> Result<GroupTable> {
        let few_groups = groups <= FEW_GROUPS.min(rows / 64.0);
        let (mut layout, mut slots) =
            (GroupLayout::new(keys, calls, false), GroupLayout::direct_slots(keys));
        let words = slots.saturating_mul(layout.stride.into());
        let dense = slots <= ALWAYS_DIRECT_SLOTS && words <= ALWAYS_DIRECT_WORDS
            || slots as f64 <= DIRECT_SLOTS_PER_ROW * rows;
        let room_words = run.limits().max_table_words().min(run.gpu.room_bytes() / 4);
        // Few groups in a large direct table would contend for its words.
        let hashed = !keys.is_empty()
            && words > TILE_TABLE_WORDS.into()
            && (!dense || few_groups || words > room_words);
        if hashed {
            layout = GroupLayout::new(keys, calls, true);
            slots = ((2.0 * groups.min(most_rows as f64)) as u64)
                .max(for_stride(MIN_HASHED_SLOTS, layout.stride))
                .min(room_words / u64::from(layout.stride));
        }
        let (step, counters) = (Step::new("Reduce"), counters.clone());
        counters.note(if hashed { "hashed" } else { "direct" });
        let memory = run.zeroed("groups", slots * u64::from(layout.stride), &counters)?;
        Ok(GroupTable { layout, hashed, few_groups, memory, slots, groups: 0, step, counters })
    }

    /// Follows the last row, and comes before [`Self::read`].
    pub(super) fn finish(&self, run: &Run) -> Result<()> {
        let dispatches = self.layout.finish(&self.memory, self.slots as u32);
        if !dispatches.is_empty() {
            run.defer(run.launch_kernels(dispatches, None, &self.counters)?);
        }
        Ok(())
    }

    /// The step that keeps the slots with a group, and defines their keys and results.
    pub fn read(&self) -> Step {
        self.layout.read(&self.memory)
    }

    /// The slots, under a stage that starts from [`Self::read`].
    pub fn part(&self, stage: Stage) -> Part {
        Part::ready(stage, self.slots, 1.0)
    }

    /// The stage that the sink needs before it, and the sink.
    fn ending(&self) -> (Stage, shaders::Sink) {
        let mut stage = self.stage(self.step.clone());
        let sink =
            self.layout.sink(&mut stage.step, &self.memory, self.slots as u32, self.few_groups);
        (stage, sink)
    }

    fn stage(&self, step: Step) -> Stage {
        Stage { booking: Booking::within(&self.counters), ..Stage::new(step, Vec::new(), 0.0) }
    }

    /// Runs `parts` into the table, until `done` says false.
    fn fold(
        &self,
        run: &Run,
        parts: &[Part],
        stages: &[&Stage],
        done: &mut dyn FnMut(Outcome) -> Result<bool>,
    ) -> Result<()> {
        let (last, sink) = self.ending();
        run.launch_each(parts, &[stages, &[&last]].concat(), &sink, done)
    }

    /// Folds `parts` into the empty table. False if that proved too small, and was replaced.
    fn try_whole(&mut self, run: &Run, parts: &[Part], stages: &[&Stage]) -> Result<bool> {
        let rows: u64 = parts.iter().map(Part::rows).sum();
        let (mut outcomes, mut accepted, mut full) = (Vec::new(), 0, false);
        self.fold(run, parts, stages, &mut |outcome| {
            // The long searches of a nearly full table can also exhaust a driver's loops.
            let gave_up = [abi::STATUS_TABLE_FULL, abi::STATUS_CUT_SHORT]
                .map(|word| outcome.status(word))
                != [0, 0];
            full |= gave_up && self.slots < 2 * rows;
            // Counted at once, so that those who watch see a long scan advance.
            if !full {
                outcome.accept()?;
                accepted += 1;
            }
            outcomes.push(outcome);
            Ok(!full)
        })?;
        if !full {
            self.groups = outcomes.iter().map(new_groups).sum();
            return Ok(true);
        }
        outcomes[..accepted].iter().for_each(Outcome::retract);
        let total = |count: fn(&Outcome) -> u64| outcomes.iter().map(count).sum::<u64>() as f64;
        let arriving = rows as f64 * total(Outcome::rows_out) / total(Outcome::rows_in);
        let slots = ((2.0 * arriving) as u64).clamp(2 * self.slots, MAX_GROWTH * self.slots);
        run.blame(&self.counters.clone(), self.replace(run, self.slots + 1, slots))?;
        Ok(false)
    }

    /// Puts an empty table in this one's place, of `wanted` slots or at least `needed`.
    fn replace(&mut self, run: &Run, needed: u64, wanted: u64) -> Result<()> {
        let stride = u64::from(self.layout.stride);
        self.slots = wanted.min(run.limits().max_table_words() / stride);
        if self.slots < needed {
            return Err(run.limits().too_large("the table of these groups").into());
        }
        self.memory = run.zeroed("groups", self.slots * stride, &self.counters)?;
        Ok(())
    }

    /// Moves the groups to a table that `groups` would fill at most half of.
    fn grow(&mut self, run: &Run, groups: u64) -> Result<()> {
        let (old, old_slots) = (self.memory.clone(), self.slots);
        run.blame(&self.counters.clone(), self.replace(run, 2 * groups, 4 * groups))?;
        let (step, sink) = self.layout.rehash(&old, &self.memory, self.slots as u32);
        let part = Part::ready(self.stage(step), old_slots, 1.0);
        run.launch_all(&[part], &[], &sink)
    }
}

impl Sink for GroupTable {
    fn bindings(&self) -> usize {
        self.memory.pieces()
    }

    fn works(&self) -> bool {
        true
    }

    // A larger table may take more bindings, so after one the rows are fed anew.
    fn absorb(&mut self, run: &Run, parts: &[Part], stages: &[&Stage]) -> Result<()> {
        if !self.hashed {
            let (last, sink) = self.ending();
            return run.launch_all(parts, &[stages, &[&last]].concat(), &sink);
        }
        if self.groups == 0 {
            return if self.try_whole(run, parts, stages)? {
                Ok(())
            } else {
                run.feed(parts, stages, self)
            };
        }
        let spare = (run.limits().max_table_words() / u64::from(self.layout.stride) / 2)
            .saturating_sub(self.groups);
        let lots = part::split(
            parts,
            self.groups.max(for_stride(MIN_LOT_ROWS, self.layout.stride)).min(spare / 2),
        );
        for (index, lot) in lots.iter().enumerate() {
            if 2 * (self.groups + lot.rows()) > self.slots {
                self.grow(run, self.groups + lot.rows())?;
                return run.feed(&lots[index..], stages, self);
            }
            let mut groups = self.groups;
            self.fold(run, &lots[index..=index], stages, &mut |outcome| {
                groups += new_groups(&outcome);
                outcome.accept().map(|()| true)
            })?;
            self.groups = groups;
        }
        Ok(())
    }
}
