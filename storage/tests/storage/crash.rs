//! Random work on a failing disk, crashes, and a comparison with a model after each.
//!
//! Set `PENSTOCK_CRASH_SEEDS` for a longer run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use penstock_storage::*;

use crate::fake_fs::FakeFs;
use crate::rows::*;

type Model = BTreeMap<String, Modelled>;

#[derive(Clone, Default)]
struct Modelled {
    /// Each row, and whether it is live.
    chunks: Vec<Vec<(Cell, bool)>>,
    /// The value of a column that was added, in every row.
    added: Option<i128>,
    count: u64,
}

const ADDED: ColumnId = ColumnId(1);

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
    let seeds = std::env::var("PENSTOCK_CRASH_SEEDS").map_or(170, |seeds| seeds.parse().unwrap());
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
                    assert!(
                        seen.eq(self.model.iter().map(|(name, table)| (name, table.chunks.len())))
                    );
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
            added.push(cells(&noise(seed, rows)).into_iter().map(|cell| (cell, true)).collect());
        }
        let name = ["a", "b", "c"][self.random.below(3)];
        let existing = store.snapshot().table("public", name).cloned();
        let mut next = self.model.clone();
        let changes = match (existing, self.random.below(10)) {
            (Some(table), 0) => {
                next.remove(name);
                vec![Change::DropTable { table: table.id }]
            }
            (old @ None, _) | (old, 1) => {
                next.insert(name.into(), Modelled { chunks: added, ..Modelled::default() });
                let dropped = old.map(|table| Change::DropTable { table: table.id });
                dropped.into_iter().chain([create(name, chunks)]).collect()
            }
            (Some(table), kind) => {
                let model = next.get_mut(name).unwrap();
                let mut changes = self.change(store, &table, model, kind)?;
                model.chunks.extend(added);
                changes.push(Change::Append { table: table.id, chunks });
                changes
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

    /// Deletes, compacts or alters, in the table and in its model.
    fn change(
        &mut self,
        store: &Store,
        stored: &Table,
        model: &mut Modelled,
        kind: usize,
    ) -> Result<Vec<Change>, Error> {
        let (table, mut changes) = (stored.id, Vec::new());
        match kind {
            2..=4 => {
                let odds = [1, 2, 50][self.random.below(3)];
                for (chunk, rows) in stored.chunks().zip(&mut model.chunks).take(2) {
                    let mut goes = |row: &mut (Cell, bool)| {
                        self.random.below(odds) == 0 && std::mem::take(&mut row.1)
                    };
                    changes.push(Change::Delete {
                        table,
                        rows: vec![(chunk.id, rows.iter_mut().map(&mut goes).collect())],
                    });
                }
                model.chunks.retain(|rows| rows.iter().any(|row| row.1));
            }
            5 if model.chunks.len() >= 2 => {
                let live: Vec<_> = model.chunks.drain(..2).flatten().filter(|row| row.1).collect();
                let values = live.iter().filter_map(|row| {
                    if let Cell::Integer(value) = row.0 { Some(value) } else { None }
                });
                let merged = store.write_chunk(&one_column(), &[integers(values)])?;
                model.chunks.insert(0, live);
                changes.push(Change::Replace {
                    table,
                    old: stored.chunks().take(2).cloned().collect(),
                    chunks: vec![merged],
                });
            }
            6 if model.added.is_none() => {
                let (mut shape, value) =
                    (Shape::clone(stored), *model.added.insert(self.random.bits(20)));
                shape.columns.push(ColumnDef {
                    id: ADDED,
                    name: "added".into(),
                    column_type: ColumnType::Int,
                    nullable: false,
                });
                shape.fills.push((ADDED, Some(Scalar::Integer(value))));
                changes.push(Change::Redefine { table, shape });
            }
            _ => {
                model.count += 1;
                changes.push(Change::Count {
                    table,
                    column: FIRST,
                    count: model.count,
                    restarts: false,
                });
            }
        }
        Ok(changes)
    }

    fn check_recovery(&mut self) {
        self.fs.disk().failure_odds = 0;
        self.fs.disk().calls_left = usize::MAX;
        let store = self.open().unwrap();
        let snapshot = store.snapshot();
        let matches = |model: &Model| {
            snapshot.tables().map(|table| &table.name).eq(model.keys())
                && snapshot.tables().zip(model.values()).all(|(table, model)| {
                    let rows = || model.chunks.iter().flatten();
                    let column = |id| scan(&store, table, id).unwrap().into_iter();
                    let number = |value: i128| cells(&integers([value])).remove(0);
                    let flags = [number(0), number(1)];
                    rows().map(|row| row.0.clone()).eq(column(FIRST))
                        && rows()
                            .map(|row| flags[usize::from(row.1)].clone())
                            .eq(column(ColumnId::LIVE))
                        && table.chunks().count() == model.chunks.len()
                        && table.count(FIRST) == model.count
                        && table.columns.len() == 1 + usize::from(model.added.is_some())
                        && model
                            .added
                            .map(number)
                            .is_none_or(|value| column(ADDED).all(|cell| cell == value))
                })
        };
        match self.in_doubt.take() {
            Some(model) if matches(&model) => self.model = model,
            _ => assert!(matches(&self.model)),
        }
        let chunks = snapshot.tables().flat_map(|table| table.chunks());
        let files = chunks.filter(|chunk| chunk.offset(FIRST).is_some());
        assert_eq!(self.fs.disk().chunk_files().len(), files.count());
    }
}
