//! Optimised plans, kept for the next time that the same query comes.
//!
//! Invariant: a plan is reused only where binding and optimising would make it again. It holds no
//! table and no snapshot, so it keeps no file alive.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use parking_lot::Mutex;
use penstock_storage::{Names, Snapshot, Table};

use crate::plan::{ExprOp, Op, Plan};
use crate::sql::fingerprint::Fingerprint;
use crate::sql::reliance::is_unchanged;
use crate::{Parameter, Settings};

const MAX_BYTES: usize = 64 << 20;
/// A larger plan, or a longer text, would push out too many others.
pub(super) const MAX_PLAN_BYTES: usize = MAX_BYTES / 16;

/// All that a plan rests on but its tables.
#[derive(PartialEq)]
pub(super) struct Occasion {
    pub key: Key,
    pub settings: Settings,
    pub names: Names,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub role: String,
    pub sql: String,
    pub parameters: Vec<Parameter>,
}

pub(super) struct Kept {
    pub occasion: Arc<Occasion>,
    pub tables: Vec<Weak<Table>>,
    pub plan: Plan,
    pub fingerprint: Fingerprint,
    pub tag: String,
}

#[derive(Default)]
pub(super) struct Plans(Mutex<State>);

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    size_bytes: usize,
    clock: u64,
}

struct Entry {
    kept: Arc<Kept>,
    size_bytes: usize,
    used_at: u64,
}

impl Plans {
    pub fn find(&self, occasion: &Occasion, snapshot: &Snapshot) -> Option<Arc<Kept>> {
        let State { entries, clock, .. } = &mut *self.0.lock();
        let entry = entries.get_mut(&occasion.key)?;
        *clock += 1;
        entry.used_at = *clock;
        let is_current = entry.kept.tables.iter().all(|table| is_unchanged(table, snapshot));
        (is_current && *entry.kept.occasion == *occasion).then(|| entry.kept.clone())
    }

    /// Keeps what `make` gives, unless `plan` is too large.
    pub fn keep(&self, key: &Key, plan: &Plan, make: impl FnOnce() -> Kept) {
        let values = key.parameters.iter().flat_map(|it| &it.text).map(String::len).sum::<usize>();
        // The text is also in the plan's literals and in its fingerprint.
        let size_bytes = 4 * (key.sql.len() + values) + size_bytes(plan);
        if size_bytes > MAX_PLAN_BYTES {
            return;
        }
        let (kept, mut state) = (Arc::new(make()), self.0.lock());
        state.clock += 1;
        let entry = Entry { kept, size_bytes, used_at: state.clock };
        let replaced = state.entries.insert(key.clone(), entry);
        state.size_bytes = state.size_bytes + size_bytes - replaced.map_or(0, |old| old.size_bytes);
        if state.size_bytes > MAX_BYTES {
            // The older half goes at once, so that few statements pay for the search.
            let mut times: Vec<u64> = state.entries.values().map(|entry| entry.used_at).collect();
            let middle = times.len() / 2;
            let median = *times.select_nth_unstable(middle).1;
            state.entries.retain(|_, entry| entry.used_at > median);
            state.size_bytes = state.entries.values().map(|entry| entry.size_bytes).sum();
        }
    }
}

/// Roughly what a plan keeps alive, its dictionaries included.
fn size_bytes(plan: &Plan) -> usize {
    let (bytes, mut dictionaries) = (std::cell::Cell::new(2048), HashMap::new());
    let add = |more: usize| bytes.set(bytes.get() + more);
    plan.root.walk(&mut |node| {
        add(1024 + 256 * node.output.len());
        let used = node.output.iter().flat_map(|field| &field.facts.dictionary);
        dictionaries.extend(used.map(|it| (Arc::as_ptr(it), it.size_bytes())));
        match &node.op {
            Op::Scan(scan) => add(size_of_val(&scan.chunks[..])),
            Op::Values(rows) | Op::Statistics { rows, .. } => {
                rows.iter().flatten().for_each(|it| add(it.size_bytes()))
            }
            _ => {}
        }
        for expr in node.exprs() {
            expr.any(&|part| {
                add(size_of_val(part));
                match &part.op {
                    ExprOp::Literal(value) => add(value.size_bytes()),
                    ExprOp::InList(values) => {
                        values.iter().for_each(|value| add(value.size_bytes()))
                    }
                    ExprOp::Lookup(table) => add(size_of_val(&table[..])),
                    _ => {}
                }
                false
            });
        }
    });
    bytes.get() + dictionaries.values().sum::<usize>()
}
