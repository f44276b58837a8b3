//! Random work on a failing disk, crashes, and a comparison with a model after each.
//!
//! Set `PENSTOCK_CRASH_SEEDS` for a longer run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use penstock_storage::*;

use crate::fake_fs::FakeFs;
use crate::rows::*;

/// Each table's chunks, as the seed and length of their noise.
type Model = BTreeMap<String, Vec<(u64, usize)>>;

struct Run {
    random: Random,
    fs: FakeFs,
    model: Model,
    /// What recovery may also find, after a commit in doubt.
    in_doubt: Option<Model>,
    next_statement: u64,
}

#[test]
fn every_acknowledged_commit_survives_and_no_failed_one_appears() {
    let seeds = std::env::var("PENSTOCK_CRASH_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    let mut renames = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut run = Run {
            random: Random(seed),
            fs: FakeFs::new(!seed),
            model: Model::new(),
            in_doubt: None,
            next_statement: 1,
        };
        for _ in 0..60 {
            run.work_and_crash();
            // Sometimes the next life starts with recovery, so that it too meets failures.
            if run.in_doubt.is_some() || run.random.below(2) == 0 {
                run.check_recovery();
            }
        }
        run.check_recovery();
        renames += run.fs.disk().renames;
    }
    assert!(renames as u64 > 4 * seeds, "the runs must reach checkpoints: {renames}");
}

impl Run {
    fn open(&self) -> Result<Store, Error> {
        Store::open_with(Arc::new(self.fs.clone()), Path::new("/db"))
    }

    fn work_and_crash(&mut self) {
        self.fs.disk().failure_odds = [0, 4, 10, 40][self.random.below(4)];
        self.fs.disk().calls_left = 1 + self.random.below(300);
        match self.open() {
            Ok(store) => {
                for _ in 0..self.random.below(40) {
                    match self.step(&store) {
                        Ok(()) | Err(Error::Io { .. } | Error::CommitInDoubt { .. }) => {}
                        Err(error) => panic!("{error}"),
                    }
                    let snapshot = store.snapshot();
                    let seen = snapshot.tables().map(|table| (&table.name, table.chunks().count()));
                    assert!(seen.eq(self.model.iter().map(|(name, chunks)| (name, chunks.len()))));
                }
            }
            Err(error) => assert!(matches!(error, Error::Io { .. }), "{error}"),
        }
        // Otherwise only the process dies, and unsynced writes stay visible to the next one.
        if self.random.below(3) > 0 {
            self.fs.disk().cut_power();
        }
    }

    fn step(&mut self, store: &Store) -> Result<(), Error> {
        if self.random.below(8) == 0 {
            let ids = store.reserve_statement_ids(10)?;
            assert!(ids.start >= self.next_statement);
            (self.next_statement, self.in_doubt) = (ids.end, None);
            return Ok(());
        }
        let (mut added, mut chunks) = (Vec::new(), Vec::new());
        for _ in 0..self.random.below(3) {
            let (seed, rows) = (self.random.next(), [1, 20, 800, FILE_ROWS][self.random.below(4)]);
            chunks.push(store.write_chunk(&one_column(), &[noise(seed, rows)])?);
            added.push((seed, rows));
        }
        let name = ["a", "b", "c"][self.random.below(3)];
        let existing = store.snapshot().table("public", name).map(|table| table.id);
        let mut next = self.model.clone();
        let changes = match (existing, self.random.below(5)) {
            (None, _) => {
                next.insert(name.into(), added);
                vec![create(name, chunks)]
            }
            (Some(table), 0) => {
                next.remove(name);
                vec![Change::DropTable { table }]
            }
            (Some(table), 1) => {
                next.insert(name.into(), added);
                vec![Change::DropTable { table }, create(name, chunks)]
            }
            (Some(table), _) => {
                next.get_mut(name).unwrap().extend(added);
                vec![Change::Append { table, chunks }]
            }
        };
        let result = store.commit(changes).map(drop);
        match result {
            Ok(()) => (self.model, self.in_doubt) = (next, None),
            Err(Error::CommitInDoubt { .. }) => self.in_doubt = Some(next),
            Err(_) => {}
        }
        result
    }

    fn check_recovery(&mut self) {
        self.fs.disk().failure_odds = 0;
        self.fs.disk().calls_left = usize::MAX;
        let store = self.open().unwrap();
        let snapshot = store.snapshot();
        let matches = |model: &Model| {
            snapshot.tables().map(|table| &table.name).eq(model.keys())
                && snapshot.tables().zip(model.values()).all(|(table, chunks)| {
                    let expected =
                        chunks.iter().flat_map(|&(seed, rows)| cells(&noise(seed, rows)));
                    expected.eq(scan(&store, table, FIRST).unwrap())
                })
        };
        match self.in_doubt.take() {
            Some(model) if matches(&model) => self.model = model,
            _ => assert!(matches(&self.model)),
        }
        let files = self.model.values().flatten().filter(|chunk| chunk.1 == FILE_ROWS);
        assert_eq!(self.fs.disk().chunk_files().len(), files.count());
    }
}
