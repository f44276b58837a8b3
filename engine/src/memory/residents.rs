//! Which columns a cache keeps, on the host and on the device alike.
//!
//! The least recently used goes first, but a newcomer pushes it out only if the newcomer was wanted
//! twice since it last was. So one large scan leaves hot columns alone, and a scan that is repeated
//! keeps as much as fits instead of always evicting what it needs next.

use std::collections::BTreeMap;
use std::hash::Hash;

use hashbrown::HashMap;

pub struct Residents<K, V> {
    /// Also of keys that are not resident, until they are forgotten.
    uses: HashMap<K, Uses>,
    /// By the time of their last use.
    residents: BTreeMap<u64, Resident<K, V>>,
    size_bytes: u64,
    clock: u64,
}

#[derive(Default)]
struct Uses {
    last: u64,
    before_last: u64,
}

struct Resident<K, V> {
    key: K,
    value: V,
    size_bytes: u64,
}

impl<K, V> Default for Residents<K, V> {
    fn default() -> Self {
        Residents { uses: HashMap::new(), residents: BTreeMap::new(), size_bytes: 0, clock: 0 }
    }
}

impl<K: Clone + Eq + Hash, V> Residents<K, V> {
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn contains(&self, key: &K) -> bool {
        self.peek(key).is_some()
    }

    /// Notes a use of `key`, and returns its value if that is resident.
    pub fn touch(&mut self, key: &K) -> Option<&V> {
        self.clock += 1;
        let uses = self.uses.entry(key.clone()).or_default();
        *uses = Uses { last: self.clock, before_last: uses.last };
        let resident = self.residents.remove(&uses.before_last)?;
        Some(&self.residents.entry(self.clock).or_insert(resident).value)
    }

    /// Keeps the value of a key that was just touched, if it fits or deserves another's place. A
    /// resident is judged anew.
    pub fn offer(&mut self, key: K, value: V, size_bytes: u64, budget_bytes: u64) {
        let Some(&Uses { last, before_last }) = self.uses.get(&key) else { return };
        self.remove(last);
        let mut lacking_bytes = (self.size_bytes + size_bytes).saturating_sub(budget_bytes);
        for (_, stale) in self.residents.range(..before_last) {
            if lacking_bytes == 0 {
                break;
            }
            lacking_bytes = lacking_bytes.saturating_sub(stale.size_bytes);
        }
        if lacking_bytes == 0 {
            self.shrink_to(budget_bytes - size_bytes);
            self.size_bytes += size_bytes;
            self.residents.insert(last, Resident { key, value, size_bytes });
        }
    }

    /// The value of a resident key, without noting a use.
    pub fn peek(&self, key: &K) -> Option<&V> {
        Some(&self.residents.get(&self.uses.get(key)?.last)?.value)
    }

    /// Gives up the idle resident whose use before last is the oldest. So what one scan has
    /// brought goes before what was wanted twice.
    pub fn evict(&mut self, is_idle: impl Fn(&V) -> bool) -> Option<V> {
        let idle = self.residents.iter().filter(|(_, resident)| is_idle(&resident.value));
        let (&last, _) = idle.min_by_key(|(_, resident)| self.uses[&resident.key].before_last)?;
        self.remove(last)
    }

    fn remove(&mut self, last_use: u64) -> Option<V> {
        let resident = self.residents.remove(&last_use)?;
        self.size_bytes -= resident.size_bytes;
        Some(resident.value)
    }

    pub fn shrink_to(&mut self, budget_bytes: u64) {
        while self.size_bytes > budget_bytes
            && let Some((_, oldest)) = self.residents.pop_first()
        {
            self.size_bytes -= oldest.size_bytes;
        }
    }

    /// Drops the keys that will never be used again.
    pub fn forget(&mut self, is_gone: impl Fn(&K) -> bool) {
        self.uses.retain(|key, _| !is_gone(key));
        let gone = self.residents.extract_if(.., |_, resident| is_gone(&resident.key));
        self.size_bytes -= gone.map(|(_, resident)| resident.size_bytes).sum::<u64>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Uses each key in a cache of ten, and counts the hits.
    fn hits(cache: &mut Residents<u32, ()>, keys: std::ops::Range<u32>) -> usize {
        let mut is_hit = |key: &u32| {
            let is_hit = cache.touch(key).is_some();
            cache.offer(*key, (), 1, 10);
            is_hit
        };
        keys.filter(&mut is_hit).count()
    }

    #[test]
    fn hot_columns_outlast_a_large_scan() {
        let mut cache = Residents::default();
        assert_eq!([0..5, 100..200, 0..5].map(|keys| hits(&mut cache, keys)), [0, 0, 5]);
    }

    #[test]
    fn a_repeated_scan_keeps_what_fits() {
        let mut cache = Residents::default();
        assert_eq!([0..30, 0..30, 0..30].map(|keys| hits(&mut cache, keys)), [0, 10, 10]);
    }

    #[test]
    fn new_work_takes_over_at_its_second_run() {
        let mut cache = Residents::default();
        let runs = [0..10, 20..28, 20..28, 20..28];
        assert_eq!(runs.map(|keys| hits(&mut cache, keys)), [0, 0, 0, 8]);
    }
}
