//! Summaries: what they find, and that they last.

use std::sync::Arc;

use penstock_storage::*;

use crate::rows::*;

pub fn summarize(store: &Store, name: &str) -> Arc<Summary> {
    let stored = table(store, name);
    let summary = Arc::new(Summary::of(&stored, &|| true).unwrap());
    store.commit(vec![Change::Summarize { table: stored.id, summary: summary.clone() }]).unwrap();
    summary
}

#[test]
fn a_large_sorted_table_is_summarized_from_windows() {
    const ROWS: i128 = 3 << 20;
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    // A third are 0. Every other value is in a run that fills much of a window.
    let value = |row| if row < ROWS / 3 { 0 } else { row / 4096 };
    let chunk = |part: i128| write(&store, integers((part << 20..(part + 1) << 20).map(value)));
    store.commit(vec![create("t", (0..3).map(chunk).collect())]).unwrap();
    let column = &summarize(&store, "t").columns[0];
    assert!(matches!(column.common[..], [(Scalar::Integer(0), 0.32..0.35)]), "{:?}", column.common);
    assert!((480..550).contains(&column.distinct));
    assert!((0.15..0.18).contains(&column.share_between(640, i128::MAX)));
    assert_eq!(column.sample.len(), 4096);
    assert!(matches!(Summary::of(&table(&store, "t"), &|| false), Err(Error::Interrupted)));
}

#[test]
fn a_summary_and_the_changes_since_outlast_a_checkpoint_but_not_the_rows() {
    let (folder, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = Store::open(folder.path()).unwrap();
    store.commit(vec![create("t", vec![write(&store, integers(0..100))])]).unwrap();
    let (summary, id) = (summarize(&store, "t"), table(&store, "t").id);
    let chunks = |store: &Store| table(store, "t").chunks().cloned().collect::<Vec<_>>();
    let rows = vec![(chunks(&store)[0].id, (0..100).map(|row| row < 10).collect())];
    store.commit(vec![Change::Delete { table: id, rows }]).unwrap();
    let purged = vec![write(&store, integers(10..100))];
    store.commit(vec![Change::Replace { table: id, old: chunks(&store), chunks: purged }]).unwrap();
    store
        .commit(vec![Change::Append { table: id, chunks: vec![write(&store, integers(0..5))] }])
        .unwrap();

    store.back_up(copy.path(), &|| true).unwrap();
    let store = Store::open(copy.path()).unwrap();
    assert_eq!(table(&store, "t").summary(), Some(&summary));
    assert_eq!(table(&store, "t").changed_rows(), 15);
    store
        .commit(vec![Change::Replace { table: id, old: chunks(&store), chunks: Vec::new() }])
        .unwrap();
    assert_eq!(table(&store, "t").summary(), None);
}
