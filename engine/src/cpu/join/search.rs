//! The pairs of one probe batch with the build rows that share their keys, a batch at a time.

use std::sync::Arc;

use super::directory::Found;
use super::index::Index;
use crate::cpu::data::{BATCH_ROWS, Buffer, Mask, Picks, loops};

pub enum Search {
    Finished,
    /// Every probe row has at most one partner.
    Unique(Pairs),
    Expanding(Vec<Partners>),
}

pub struct Pairs {
    /// Never descending; `None` stands for every row, once.
    pub probe: Option<Arc<Picks>>,
    pub build: Arc<Picks>,
}

/// The places of the build rows that one probe row has yet to meet.
#[derive(Clone, Copy)]
pub struct Partners {
    row: u32,
    next: u32,
    end: u32,
}

/// Pairs are written this many at a time, so that short lists of partners cost no branches.
const STRIDE: usize = 8;

impl Search {
    pub fn new(index: &Index, Found { rows, numbers }: Found) -> Search {
        if numbers.is_empty() {
            return Search::Finished;
        }
        if index.is_unique() {
            let build = Picks::new(index.rows_at(numbers));
            return Search::Unique(Pairs { probe: rows.map(Picks::new), build });
        }
        let rows = rows.unwrap_or_else(|| loops::count_from(0, numbers.len()));
        let partners = rows.iter().zip(numbers.iter()).map(|(&row, &number)| {
            let places = index.places(number);
            Partners { row, next: places.start, end: places.end }
        });
        Search::Expanding(partners.collect())
    }

    pub fn is_finished(&self) -> bool {
        matches!(self, Search::Finished)
    }

    /// The next pairs. Where one match is enough, `settled` has the probe rows that need no more,
    /// and the others take turns, so that none meets many partners in vain.
    pub fn next(&mut self, index: &Index, settled: Option<&Mask>) -> Option<Pairs> {
        let mut open = match std::mem::replace(self, Search::Finished) {
            Search::Finished => return None,
            Search::Unique(pairs) => return Some(pairs),
            Search::Expanding(open) => open,
        };
        let mut quota = BATCH_ROWS;
        if let Some(settled) = settled {
            open.retain(|partners| !settled.get(partners.row as usize));
            quota = BATCH_ROWS.checked_div(open.len())?.max(1);
        }
        let (rows, places) = expand(&mut open, quota);
        if !open.is_empty() {
            *self = Search::Expanding(open);
        }
        Some(Pairs { probe: Some(Picks::new(rows)), build: Picks::new(index.rows_at(places)) })
    }
}

/// Takes up to `quota` partners from each probe row in turn, until a batch is full.
fn expand(open: &mut Vec<Partners>, quota: usize) -> (Buffer<u32>, Buffer<u32>) {
    let mut pairs = [(); 2].map(|()| Buffer::<u32>::stale(BATCH_ROWS + STRIDE));
    let [rows, places] = pairs.each_mut().map(|list| &mut **list);
    let (mut len, mut visited, mut kept) = (0, 0, 0);
    while visited < open.len() && len < BATCH_ROWS {
        let Partners { row, next, end } = open[visited];
        let count = ((end - next) as usize).min(quota).min(BATCH_ROWS - len);
        for done in (0..count).step_by(STRIDE) {
            let run: [u32; STRIDE] =
                std::array::from_fn(|step| next.wrapping_add((done + step) as u32));
            rows[len + done..][..STRIDE].fill(row);
            places[len + done..][..STRIDE].copy_from_slice(&run);
        }
        let next = next + count as u32;
        open[kept] = Partners { row, next, end };
        (len, visited, kept) = (len + count, visited + 1, kept + usize::from(next < end));
    }
    open.drain(kept..visited);
    pairs.iter_mut().for_each(|list| list.set_len(len));
    pairs.into()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::cpu::join::Keys;
    use crate::cpu::keys::SLAB_ROWS;
    use crate::cpu::testing::{Random, integers};
    use crate::exec::Cancellation;
    use crate::plan::Class;

    fn keys(values: &[Option<i128>]) -> Keys {
        let values = integers(values, Class::I64);
        Keys { usable: values.valid.clone(), values }
    }

    /// Bitmaps with and without gaps and hash tables, sorted or not, unique or not, on one thread
    /// and on several.
    #[test]
    fn every_layout_finds_the_pairs_that_a_map_does() {
        let random = &mut Random::new(1);
        for shape in 0..96 {
            let rows = [1, 3 * SLAB_ROWS + 5][shape % 2];
            let (is_sorted, has_nulls) = (shape / 2 % 2 == 0, shape / 4 % 2 == 0);
            let (gap, repeats) = ([1, 5, 1 << 40][shape / 8 % 3], [1, 2, 9, 5000][shape / 24]);
            let key = |row: usize| ((row / repeats) as i128 - 3) * gap;
            let mut nulled = |key| (!has_nulls || random.below(9) > 0).then_some(key);
            let mut build: Vec<_> = (0..rows).map(key).map(&mut nulled).collect();
            let probe: Vec<_> =
                (0..300).map(|row| key(row * 7919 % (2 * rows))).map(nulled).collect();
            if !is_sorted {
                (1..rows).for_each(|row| build.swap(row, random.below(row + 1)));
            }
            let mut model: HashMap<i128, Vec<u32>> = HashMap::new();
            for (key, row) in build.iter().zip(0..).filter_map(|(key, row)| Some(((*key)?, row))) {
                model.entry(key).or_default().push(row);
            }
            let mut expected = Vec::new();
            for (key, row) in probe.iter().zip(0..) {
                let partners = key.and_then(|key| model.get(&key)).into_iter().flatten();
                expected.extend(partners.map(|&partner| (row, partner)));
            }
            let index = Index::new(keys(&build), true, 0.0, &Cancellation::default()).unwrap();
            let mut search = Search::new(&index, index.directory.find(&keys(&probe)));
            let mut found = Vec::new();
            while let Some(Pairs { probe, build }) = search.next(&index, None) {
                assert!(build.rows().len() <= BATCH_ROWS);
                let row =
                    |place: usize| probe.as_ref().map_or(place as u32, |rows| rows.rows()[place]);
                found.extend(
                    build.rows().iter().enumerate().map(|(place, &partner)| (row(place), partner)),
                );
            }
            assert!(found.is_sorted_by_key(|pair| pair.0));
            found.sort_unstable();
            assert!(found == expected, "shape {shape}");
        }
    }
}
