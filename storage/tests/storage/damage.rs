//! Damaged files give errors that name them, and never wrong rows or a sweep.

use std::path::Path;
use std::sync::Arc;

use penstock_storage::*;

use crate::fake_fs::FakeFs;
use crate::rows::*;

const CATALOG: &str = "/db/penstock.catalog";
const VERSION: std::ops::Range<usize> = 8..12;
const MARKS: std::ops::Range<usize> = 20..44;

fn open(fs: &FakeFs) -> Result<Store, Error> {
    Store::open_with(Arc::new(fs.clone()), Path::new("/db"))
}

/// Three commits, the first and last with a file.
fn database() -> FakeFs {
    let fs = FakeFs::new(0);
    let store = open(&fs).unwrap();
    for (name, rows) in [("a", FILE_ROWS), ("b", 2), ("c", FILE_ROWS)] {
        store.commit(vec![create(name, vec![write(&store, noise(0, rows))])]).unwrap();
    }
    fs
}

#[test]
fn any_changed_byte_of_the_log_is_an_error() {
    let fs = database();
    let sound = fs.disk().bytes(CATALOG).clone();
    for position in 0..sound.len() {
        let mut damaged = sound.clone();
        damaged[position] ^= 0x10;
        *fs.disk().bytes(CATALOG) = damaged.clone();
        match open(&fs) {
            // Either mark is enough.
            Ok(store) if MARKS.contains(&position) => assert_eq!(store.snapshot().version(), 3),
            Err(Error::NewerFormat { .. }) if VERSION.contains(&position) => {}
            Err(Error::Damaged { path, .. }) => {
                assert_eq!(path, Path::new(CATALOG));
                assert_eq!(*fs.disk().bytes(CATALOG), damaged);
            }
            other => panic!("byte {position}: {other:?}"),
        }
        assert_eq!(fs.disk().chunk_files().len(), 2);
    }
}

#[test]
fn a_log_cut_short_of_its_commits_is_an_error() {
    let fs = database();
    while fs.disk().bytes(CATALOG).pop().is_some() {
        assert!(matches!(open(&fs), Err(Error::Damaged { .. })));
    }
    assert_eq!(fs.disk().chunk_files().len(), 2);
}

#[test]
fn a_torn_tail_is_dropped_with_its_files() {
    let fs = database();
    let before = fs.disk().bytes(CATALOG).clone();
    let store = open(&fs).unwrap();
    store.commit(vec![create("d", vec![write(&store, noise(0, FILE_ROWS))])]).unwrap();
    drop(store);
    let record = fs.disk().bytes(CATALOG)[before.len()..].to_vec();
    for kept in 0..record.len() {
        *fs.disk().bytes(CATALOG) = [&before, &record[..kept]].concat();
        assert_eq!(open(&fs).unwrap().snapshot().version(), 3);
        assert_eq!(*fs.disk().bytes(CATALOG), before);
        assert_eq!(fs.disk().chunk_files().len(), 2);
    }
}

#[test]
fn any_changed_byte_of_a_chunk_is_an_error() {
    let fs = database();
    let store = open(&fs).unwrap();
    let (table, file) = (table(&store, "a"), fs.disk().chunk_files().remove(0));
    let chunk = table.chunks().next().unwrap();
    let both_fail = || {
        let (whole, part) = (scan(&store, &table, FIRST), store.read_rows(chunk, FIRST, &[0]));
        for error in [whole.unwrap_err(), part.unwrap_err()] {
            assert!(error.to_string().contains(&file), "{error}");
        }
    };
    let sound = fs.disk().bytes(&file).clone();
    for position in 0..sound.len() {
        fs.disk().bytes(&file)[position] ^= 1;
        both_fail();
        fs.disk().bytes(&file).truncate(position);
        both_fail();
        *fs.disk().bytes(&file) = sound.clone();
    }

    let other = write(&store, noise(1, FILE_ROWS));
    let other_file = fs.disk().chunk_files().remove(2);
    let other_bytes = fs.disk().bytes(&other_file).clone();
    *fs.disk().bytes(&file) = other_bytes;
    both_fail();
    drop(other);
    fs.remove(Path::new(&file)).unwrap();
    both_fail();
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let fs = database();
    fs.disk().bytes(CATALOG)[VERSION].copy_from_slice(&7u32.to_le_bytes());
    assert_eq!(
        open(&fs).unwrap_err().to_string(),
        "/db/penstock.catalog has storage format version 7, and this build reads up to version 3; \
         open it with a newer Penstock"
    );
}

#[test]
fn chunks_without_a_catalog_are_kept() {
    let fs = database();
    fs.remove(Path::new(CATALOG)).unwrap();
    assert!(matches!(open(&fs), Err(Error::NotADatabase { .. })));
    assert_eq!(fs.disk().chunk_files().len(), 2);
}
