//! Folders, commits and the lives of chunk files.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use penstock_storage::*;
use tempfile::tempdir;

use crate::fake_fs::FakeFs;
use crate::rows::*;

fn in_memory(fs: &FakeFs) -> Store {
    Store::open_with(Arc::new(fs.clone()), Path::new("/db")).unwrap()
}

#[test]
fn a_folder_is_created_locked_and_released() {
    let parent = tempdir().unwrap();
    let folder = &parent.path().join("nested/db");
    let store = Store::open(folder).unwrap();
    assert!(store.temp_folder().is_dir() && store.logs_folder().is_dir());
    assert!(matches!(Store::open(folder), Err(Error::Locked { .. })));
    let held = store.commit(vec![create("t", vec![write(&store, noise(0, FILE_ROWS))])]).unwrap();
    let stranded = write(&store, noise(1, FILE_ROWS));
    fs::write(folder.join("chunks/notes.chunk"), "not ours").unwrap();
    drop(store);

    let store = Store::open(folder).unwrap();
    assert!(write(&store, noise(2, 1)).id > stranded.id);
    drop((held, stranded));
    assert_eq!(scan(&store, &table(&store, "t"), FIRST).unwrap(), cells(&noise(0, FILE_ROWS)));
    assert_eq!(fs::read_dir(folder.join("chunks")).unwrap().count(), 2);
}

#[test]
fn a_strangers_folder_is_refused_untouched() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("thesis.tex"), "").unwrap();
    assert!(matches!(Store::open(folder.path()), Err(Error::NotADatabase { .. })));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_file_lives_as_long_as_a_commit_or_a_reader_needs_it() {
    let fs = FakeFs::new(0);
    let store = in_memory(&fs);
    drop(write(&store, noise(0, FILE_ROWS)));
    let small = write(&store, noise(0, 100));
    assert_eq!(fs.disk().chunk_files().len(), 0);

    store.commit(vec![create("t", vec![small, write(&store, noise(0, FILE_ROWS))])]).unwrap();
    let old = table(&store, "t");
    store.commit(vec![Change::DropTable { table: old.id }, create("t", vec![])]).unwrap();
    assert_ne!(table(&store, "t").id, old.id);
    assert_eq!(scan(&store, &old, FIRST).unwrap().len(), 100 + FILE_ROWS);
    drop(old);
    assert_eq!(fs.disk().chunk_files().len(), 0);
}

#[test]
fn a_refused_commit_changes_nothing() {
    let (fs, other) = (FakeFs::new(0), in_memory(&FakeFs::new(0)));
    let store = in_memory(&fs);
    let (taken, fresh) = (write(&store, noise(0, 1)), write(&store, noise(0, 1)));
    store.commit(vec![create("t", vec![taken.clone()])]).unwrap();
    let table = table(&store, "t").id;
    let refuse = |change| store.commit(vec![create("u", vec![fresh.clone()]), change]).unwrap_err();
    let append = |chunk| Change::Append { table, chunks: vec![chunk] };
    let text = store.write_chunk(&defs(&[TEXT]), &[strings(["a"])]).unwrap();

    assert!(matches!(refuse(create("t", vec![])), Error::TableExists { .. }));
    assert!(matches!(refuse(Change::DropTable { table: TableId(99) }), Error::TableGone { .. }));
    assert!(matches!(refuse(append(text)), Error::ChunkMismatch { .. }));
    for chunk in [taken, fresh.clone(), write(&other, noise(0, 1))] {
        assert!(matches!(refuse(append(chunk)), Error::ChunkTaken { .. }));
    }
    assert_eq!(store.commit(vec![append(fresh)]).unwrap().version(), 2);
    drop(store);
    assert_eq!(in_memory(&fs).snapshot().tables().len(), 1);
}

#[test]
fn values_that_do_not_fit_their_column_are_refused() {
    let store = in_memory(&FakeFs::new(0));
    let refuse = |column_type, data| {
        let mut columns = defs(&[ColumnType::Int, column_type]);
        columns[1].nullable = false;
        store.write_chunk(&columns, &[integers([1]), data]).unwrap_err().to_string()
    };
    let offsets = Values::Bytes(ByteStrings { offsets: vec![0, 9], bytes: vec![] });
    let messages = [
        refuse(ColumnType::TinyInt, integers([256])),
        refuse(ColumnType::Int, strings(["1"])),
        refuse(ColumnType::Int, integers([1, 2])),
        refuse(ColumnType::Int, with_nulls(integers([1]), |_| true)),
        refuse(TEXT, ColumnData { values: offsets, validity: None }),
    ];
    let expected = [
        "column c1 is TINYINT, which cannot hold the stored integer 256",
        "column c1 is INT, and was given values of another kind",
        "column c1 has 2 rows in a chunk of 1",
        "column c1 is NOT NULL, and was given a NULL",
        "column c1 has offsets that do not ascend from 0 within its bytes",
    ];
    assert_eq!(messages, expected);
    let chunk = write(&store, noise(0, 5));
    assert!(matches!(store.read_rows(&chunk, FIRST, &[5]), Err(Error::NoSuchRow { .. })));
    assert!(matches!(store.read_pages(&chunk, ColumnId(1)), Err(Error::NoSuchColumn { .. })));
}

#[test]
fn concurrent_appends_all_land_and_cost_what_they_change() {
    let fs = FakeFs::new(0);
    let store = in_memory(&fs);
    store.commit(vec![create("idle", vec![]), create("t", vec![])]).unwrap();
    let id = table(&store, "t").id;
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let store = &store;
            scope.spawn(move || {
                for row in 0..5000 {
                    let chunks = vec![write(store, integers([row * 4 + thread]))];
                    store.commit(vec![Change::Append { table: id, chunks }]).unwrap();
                }
            });
        }
    });
    let (before, order) = (table(&store, "t"), scan(&store, &table(&store, "t"), FIRST).unwrap());
    drop(store);

    let store = in_memory(&fs);
    let after = table(&store, "t");
    assert_eq!(
        (after.rows(), after.version(), table(&store, "idle").version()),
        (20_000, 20_001, 1)
    );
    assert_eq!(
        (after.stats(FIRST), after.stats(FIRST).range),
        (before.stats(FIRST), Some((0, 19_999)))
    );
    assert_eq!(scan(&store, &after, FIRST).unwrap(), order);
    let disk = fs.disk();
    assert!(disk.renames > 2 && disk.bytes_written < 20_000 * 300);
}

#[test]
fn checkpoints_forget_dropped_rows_but_not_their_ids() {
    let fs = FakeFs::new(0);
    let store = in_memory(&fs);
    assert_eq!(store.reserve_statement_ids(5).unwrap(), 1..6);
    assert!(store.reserve_statement_ids(u64::MAX).is_err());
    for _ in 0..200 {
        store.commit(vec![create("t", vec![write(&store, noise(0, 500))])]).unwrap();
        store.commit(vec![Change::DropTable { table: table(&store, "t").id }]).unwrap();
    }
    drop(store);
    assert!(fs.disk().bytes("/db/penstock.catalog").len() < 300_000);

    let store = in_memory(&fs);
    assert_eq!(store.reserve_statement_ids(1).unwrap(), 6..7);
    assert_eq!(store.commit(vec![create("t", vec![])]).unwrap().version(), 401);
    assert_eq!(table(&store, "t").id, TableId(201));
}

#[test]
fn a_few_rows_read_a_few_pages() {
    let store = in_memory(&FakeFs::new(0));
    let mut random = Random(0);
    let text = strings((0..300_000).map(|_| format!("{:x}", random.bits(128))));
    let columns = defs(&[ColumnType::Uuid, TEXT]);
    let chunk = store.write_chunk(&columns, &[noise(0, 300_000), text]).unwrap();
    for column in [ColumnId(0), ColumnId(1)] {
        let (_, bytes_read) = store.read_rows(&chunk, column, &[7, 8, 250_000]).unwrap();
        assert!(bytes_read < chunk.stored_bytes(column) / 15);
    }
}
