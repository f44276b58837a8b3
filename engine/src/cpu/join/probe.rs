//! Probing a join table: what each kind of join makes of the pairs that a search finds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::build::JoinTable;
use super::index::Index;
use super::search::{Pairs, Search};
use crate::Result;
use crate::cpu::data::{BATCH_ROWS, Batch, Marked, Mask, Picks, Vector, loops};
use crate::cpu::expr::Effort;
use crate::cpu::pipeline::{Operator, Step};
use crate::plan::{Field, JoinKind};

impl Operator for JoinTable {
    fn start(self: Arc<Self>) -> Box<dyn Step> {
        Box::new(Prober { table: self, probing: None })
    }

    fn has_remainder(&self) -> bool {
        self.plan.remainder_matched().is_some()
    }

    fn remainder(&self) -> Option<Batch> {
        let wanted = self.plan.remainder_matched()?;
        let first = self.next_remaining.fetch_add(BATCH_ROWS, Relaxed);
        let matched = self.matched.get(first..).filter(|rest| !rest.is_empty())?;
        let emitted = Mask::from_fn(matched.len().min(BATCH_ROWS), |row| {
            matched[row].load(Relaxed) == wanted
        });
        let rows = loops::map(&emitted.rows(), move |row| first as u32 + row);
        let mut batch = Batch::new(rows.len());
        self.attach(&mut batch, &Picks::new(rows));
        Some(pad(batch, &self.plan.probe_output))
    }
}

struct Prober {
    table: Arc<JoinTable>,
    probing: Option<Probing>,
}

/// One probe batch, part of the way through.
struct Probing {
    batch: Batch,
    pass: usize,
    search: Search,
    /// The rows for which some pass has found a pair, where the kind of join asks.
    settled: Mask,
    /// Those for which the first pass has, once it is over.
    matched: Option<Mask>,
}

impl Step for Prober {
    fn push(&mut self, marked: Marked) -> Result<Marked> {
        let (plan, indexes) = (&self.table.plan, &self.table.indexes);
        // Where a row without a match leaves no trace, one that does not count is just such a row.
        let (mut batch, kept) = marked.select_if(|kept, rows| {
            let cost = indexes.first().map_or(0, |index| index.directory.cost());
            plan.emits_unmatched_probe_rows()
                || Effort::of(&plan.passes[0].probe.keys, cost).wants_selection(kept, rows)
        });
        if let (JoinKind::Inner, [], Some(index)) = (&plan.kind, &*plan.payload, indexes.first())
            && index.is_unique()
            && plan.passes[0].condition.is_none()
        {
            // It neither adds a column nor repeats a row.
            let keys =
                plan.passes[0].probe.keys(&plan.passes[0].codec, &mut batch, kept.as_ref())?;
            return Ok(Marked::new(batch, Some(index.directory.contains(&keys))));
        }
        let settled = Mask::filled(batch.rows(), false);
        let mut probing =
            Probing { batch, pass: 0, search: Search::Finished, settled, matched: None };
        probing.start_pass(&self.table, kept.as_ref())?;
        self.probing = Some(probing);
        self.resume()
    }

    fn is_busy(&self) -> bool {
        self.probing.is_some()
    }

    fn resume(&mut self) -> Result<Marked> {
        let (table, plan) = (&*self.table, &*self.table.plan);
        let Some(mut probing) = self.probing.take() else { return Ok(Marked::default()) };
        while let Some(index) = table.indexes.get(probing.pass) {
            let settled = plan.tests_existence().then_some(&probing.settled);
            if let Some(pairs) = probing.search.next(index, settled) {
                let is_last = probing.search.is_finished() && !plan.reports_probe_rows();
                let batch = if is_last {
                    std::mem::take(&mut probing.batch)
                } else {
                    probing.batch.clone()
                };
                let joined = probing.join(table, batch, pairs)?;
                self.probing = (!is_last).then_some(probing);
                return Ok(joined.into());
            }
            probing.matched.get_or_insert_with(|| probing.settled.clone());
            probing.pass += 1;
            probing.start_pass(table, None)?;
        }
        Ok(probing.finish(table))
    }
}

impl Probing {
    fn start_pass(&mut self, table: &JoinTable, kept: Option<&Mask>) -> Result<()> {
        let Some(index) = table.indexes.get(self.pass) else { return Ok(()) };
        let (plan, pass) = (&table.plan, &table.plan.passes[self.pass]);
        let keys = pass.probe.keys(&pass.codec, &mut self.batch, kept)?;
        if pass.condition.is_some() || plan.emits_pairs() {
            self.search = Search::new(index, index.directory.find(&keys));
        } else if plan.tests_existence() {
            self.settled = index.directory.contains(&keys).or(&self.settled);
        } else {
            mark_keys(table, index, &index.directory.find(&keys).numbers);
        }
        Ok(())
    }

    /// Notes which of `pairs` match, and returns them as rows if the join emits pairs.
    fn join(&mut self, table: &JoinTable, mut batch: Batch, mut pairs: Pairs) -> Result<Batch> {
        let plan = &table.plan;
        if let Some(rows) = &pairs.probe {
            batch = batch.select(rows);
        }
        table.attach(&mut batch, &pairs.build);
        if let Some(condition) = &plan.passes[self.pass].condition
            && let Some(met) = condition.holds(&mut batch)?.unless_full()
        {
            let met = Picks::new(met.rows());
            batch = batch.select(&met);
            pairs.build = pairs.build.at(&met);
            pairs.probe = Some(pairs.probe.map(|rows| rows.at(&met)).unwrap_or(met));
        }
        if plan.reports_probe_rows() {
            match &pairs.probe {
                Some(rows) => {
                    rows.rows().iter().for_each(|&row| self.settled.set(row as usize, true))
                }
                None => self.settled = Mask::filled(self.settled.len(), true),
            }
        }
        if table.has_remainder() {
            pairs.build.rows().iter().for_each(|&row| table.mark_matched(row));
        }
        Ok(if plan.emits_pairs() { batch } else { Batch::default() })
    }

    /// What the join emits of the probe rows by themselves.
    fn finish(self, table: &JoinTable) -> Marked {
        let Probing { mut batch, settled, matched, .. } = self;
        match table.plan.kind {
            JoinKind::Left | JoinKind::Full => {
                pad(batch.filter(&settled.not()), &table.plan.build_output).into()
            }
            JoinKind::Semi => Marked::new(batch, Some(settled)),
            JoinKind::Anti => Marked::new(batch, Some(settled.not())),
            JoinKind::Mark { mark, .. } => {
                let matched = matched.unwrap_or_else(|| settled.clone());
                let known = settled.and_not(&matched).not().unless_full();
                batch.add(mark, Arc::new(Vector::of_bools(matched, known)));
                batch.into()
            }
            _ => Marked::default(),
        }
    }
}

/// Marks every build row of these keys, each key once however often it is probed.
fn mark_keys(table: &JoinTable, index: &Index, numbers: &[u32]) {
    for places in numbers.iter().map(|&number| index.places(number)) {
        if !table.matched[index.row_at(places.start) as usize].load(Relaxed) {
            places.for_each(|place| table.mark_matched(index.row_at(place)));
        }
    }
}

fn pad(mut batch: Batch, fields: &[Field]) -> Batch {
    for field in fields {
        batch
            .add(field.var, Arc::new(Vector::nulls(field.class(), &field.data_type, batch.rows())));
    }
    batch
}
