//! Pins the format: each folder of `tests/golden` was written in that version, and must always open.
//!
//! Never rewrite one. A new format version adds a folder, made by [`write_golden`].

use std::fs;
use std::path::{Path, PathBuf};

use penstock_storage::DefinitionKind::{Function, SavedQuery, View};
use penstock_storage::*;

use crate::rows::*;

fn golden_folder(version: u32) -> PathBuf {
    format!("tests/golden/v{version}").into()
}

/// Every type, encoding and codec.
fn sample(rows: i128) -> (Vec<ColumnDef>, Vec<ColumnData>) {
    use ColumnType::*;
    let random = &mut Random(1);
    let numbers = |value: &mut dyn FnMut(i128) -> i128| integers((0..rows).map(value));
    let (types, data): (Vec<_>, _) = [
        (Bool, with_nulls(numbers(&mut |row| row % 2), |row| row % 5 == 0)),
        (TinyInt, numbers(&mut |_| 255)),
        (SmallInt, numbers(&mut |row| -row)),
        (Int, with_nulls(numbers(&mut |_| 0), |_| true)),
        (BigInt, numbers(&mut |_| random.bits(37))),
        (Numeric { precision: 38, scale: 2 }, numbers(&mut |row| (row / 500) << 100)),
        (Real, numbers(&mut |_| 1.5f32.to_bits().into())),
        (Double, numbers(&mut |row| ((row % 3) as f64).to_bits().into())),
        (
            Text { max_chars: Some(5) },
            strings((0..rows).map(|row| ["ab", "", "ż"][row as usize % 3])),
        ),
        (Date, numbers(&mut |row| 19_000 + row / 100)),
        (Timestamp, numbers(&mut |_| -1)),
        (TimestampTz, numbers(&mut |_| i64::MAX.into())),
        (Time, numbers(&mut |_| 0)),
        (Interval, numbers(&mut |_| i128::MIN)),
        (Bytea, strings((0..rows).map(|_| [0, 255]))),
        (Uuid, numbers(&mut |row| row << 70)),
        (
            TEXT,
            with_nulls(
                strings((0..rows).map(|row| format!("row {row} of a long and plain column"))),
                |row| row == 1,
            ),
        ),
    ]
    .into_iter()
    .unzip();
    (defs(&types), data)
}

fn definition(kind: DefinitionKind) -> DefinitionName {
    DefinitionName { kind, schema: "public".into(), name: "defined".into() }
}

fn define(kind: DefinitionKind, text: &str) -> Change {
    Change::Define { name: definition(kind), text: text.into(), replaces: true }
}

/// One chunk in a file and one in the log.
const CHUNK_ROWS: [i128; 2] = [2100, 3];

#[test]
#[ignore = "run once for each new format version"]
fn write_golden() {
    let folder = golden_folder(FORMAT_VERSION);
    assert!(!folder.exists(), "a golden database is never rewritten");
    let store = Store::open(&folder).unwrap();
    let chunk = |rows| {
        let (columns, data) = sample(rows);
        vec![store.write_chunk(&columns, &data).unwrap()]
    };
    let (schema, name, columns) = ("public".into(), "sample".into(), sample(0).0);
    let first = Change::CreateTable {
        shape: Shape::new(schema, name, columns),
        chunks: chunk(CHUNK_ROWS[0]),
    };
    store.commit(vec![first, create("dropped", vec![])]).unwrap();
    store.commit(vec![define(View, "kept"), define(Function, "old")]).unwrap();
    change(&store, "checkpointed");
    // Rows that are soon dropped push the log to a checkpoint, which then holds the table.
    let catalog_bytes = || fs::metadata(folder.join("penstock.catalog")).unwrap().len();
    loop {
        let before = catalog_bytes();
        let chunks = vec![write(&store, noise(0, 500))];
        store.commit(vec![create("filler", chunks)]).unwrap();
        store.commit(vec![Change::DropTable { table: table(&store, "filler").id }]).unwrap();
        if catalog_bytes() < before {
            break;
        }
    }
    let append = Change::Append { table: table(&store, "sample").id, chunks: chunk(CHUNK_ROWS[1]) };
    let dropped = Change::DropTable { table: table(&store, "dropped").id };
    store.commit(vec![append, dropped, create("empty", vec![])]).unwrap();
    store.commit(vec![define(Function, "new"), define(SavedQuery, "late")]).unwrap();
    change(&store, "logged");
    store.commit(NEW_IN_3.map(|kind| define(kind, kind.name())).into()).unwrap();
    store.reserve_statement_ids(100).unwrap();
    fs::remove_file(folder.join("penstock.lock")).unwrap();
}

const NEW_IN_3: [DefinitionKind; 3] =
    [DefinitionKind::Role, DefinitionKind::Grant, DefinitionKind::Setting];
const ADDED: ColumnId = ColumnId(1);

/// A table in a schema of the same name, with every edit and a filter.
fn change(store: &Store, name: &str) {
    let layout = |_| Layout { preference: None, has_filter: true };
    let chunk = |rows: std::ops::Range<i128>| {
        store.write_chunk_as(&one_column(), &[integers(rows)], &layout).unwrap()
    };
    store.commit(vec![create(name, vec![chunk(0..5), chunk(100..200), chunk(200..300)])]).unwrap();
    let stored = table(store, name);
    let (table, old, mut shape) =
        (stored.id, stored.chunks().cloned().collect::<Vec<_>>(), Shape::clone(&stored));
    shape.columns.push(ColumnDef {
        id: ADDED,
        name: "added".into(),
        column_type: TEXT,
        nullable: false,
    });
    shape.fills.push((ADDED, Some(Scalar::Bytes(b"fill".to_vec()))));
    (shape.schema, shape.options) = (name.into(), "options".into());
    let rows = [(1, 50), (2, 2)]
        .map(|(chunk, step)| (old[chunk].id, (0..100).map(|row| row % step == 0).collect()));
    let schema =
        DefinitionName { kind: DefinitionKind::Schema, schema: String::new(), name: name.into() };
    store
        .commit(vec![
            Change::Define { name: schema, text: String::new(), replaces: false },
            Change::Replace { table, old: old[..1].to_vec(), chunks: vec![chunk(0..100)] },
            Change::Delete { table, rows: rows.into() },
            Change::Redefine { table, shape },
            Change::Count { table, column: FIRST, count: 300, restarts: false },
        ])
        .unwrap();
}

#[test]
fn version_1_opens_and_becomes_the_newest_when_it_is_first_written_to() {
    let (store, copy) = open_and_check(1);
    assert_eq!(
        fs::read(copy.path().join("penstock.catalog")).unwrap()[8..12],
        FORMAT_VERSION.to_le_bytes()
    );
    change(&store, "later");
    drop(store);
    let store = Store::open(copy.path()).unwrap();
    check_changed(&store, "later");
    check_sample(&store);
}

#[test]
fn version_2_opens() {
    let (store, _copy) = open_and_check(2);
    ["checkpointed", "logged"].into_iter().for_each(|name| check_changed(&store, name));
}

#[test]
fn version_3_opens() {
    let (store, _copy) = open_and_check(3);
    ["checkpointed", "logged"].into_iter().for_each(|name| check_changed(&store, name));
    for kind in NEW_IN_3 {
        assert_eq!(store.snapshot().definition(&definition(kind)), Some(kind.name()));
    }
}

/// A catalog alone, whose one table is small enough to lie in it.
const SUMMARIZED: &str = "tests/golden/v3-summary.catalog";

#[test]
#[ignore = "run once for each new format of a summary"]
fn write_summary() {
    assert!(!Path::new(SUMMARIZED).exists(), "a golden database is never rewritten");
    let (folder, (columns, data)) = (tempfile::tempdir().unwrap(), sample(5));
    let store = Store::open(folder.path()).unwrap();
    let chunks = vec![store.write_chunk(&columns, &data).unwrap()];
    let shape = Shape::new("public".into(), "sample".into(), columns);
    store.commit(vec![Change::CreateTable { shape, chunks }]).unwrap();
    crate::summary::summarize(&store, "sample");
    fs::copy(folder.path().join("penstock.catalog"), SUMMARIZED).unwrap();
}

#[test]
fn a_summary_of_version_3_is_read() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(SUMMARIZED, folder.path().join("penstock.catalog")).unwrap();
    let stored = table(&Store::open(folder.path()).unwrap(), "sample");
    let Summary { rows, churn, columns } = &**stored.summary().unwrap();
    assert_eq!((*rows, *churn), (5, 5));
    assert!(columns.iter().map(|it| cells(&it.sample)).eq(sample(5).1.iter().map(cells)));
    let ColumnSummary { distinct, null_share, common, rest_share, .. } = &columns[0];
    assert_eq!((*distinct, *null_share, *rest_share), (2, 0.2, 0.0));
    assert_eq!(common[..], [(Scalar::Integer(0), 0.4), (Scalar::Integer(1), 0.4)]);
}

fn check_changed(store: &Store, name: &str) {
    let snapshot = store.snapshot();
    let table = snapshot.table(name, name).unwrap();
    assert_eq!(
        (table.count(FIRST), table.options.as_str(), table.deleted_rows()),
        (300, "options", 52)
    );
    let live =
        (0..300).map(|row| i128::from(row < 100 || row % if row < 200 { 50 } else { 2 } != 0));
    for (column, data) in [
        (FIRST, integers(0..300)),
        (ADDED, strings(["fill"; 300])),
        (ColumnId::LIVE, integers(live)),
    ] {
        assert_eq!(scan(store, table, column).unwrap(), cells(&data));
    }
    // This pins the filter's hashes too.
    for value in 0..300 {
        let holders = table
            .chunks()
            .map(|chunk| chunk.may_contain(FIRST, &[Scalar::Integer(value)]).unwrap());
        assert!(holders.collect::<Vec<_>>()[value as usize / 100]);
    }
    assert!(!table.chunks().any(|chunk| chunk.may_contain(FIRST, &[Scalar::Integer(-1)]).unwrap()));
}

fn open_and_check(version: u32) -> (Store, tempfile::TempDir) {
    let (golden, copy) = (golden_folder(version), tempfile::tempdir().unwrap());
    fs::create_dir(copy.path().join("chunks")).unwrap();
    let chunks = golden
        .join("chunks")
        .read_dir()
        .unwrap()
        .map(|file| Path::new("chunks").join(file.unwrap().file_name()));
    for file in chunks.chain(["penstock.catalog".into()]) {
        fs::copy(golden.join(&file), copy.path().join(&file)).unwrap();
    }
    let store = Store::open(copy.path()).unwrap();
    let snapshot = store.snapshot();
    assert!(
        snapshot
            .tables()
            .filter(|table| table.schema == "public")
            .map(|table| &table.name)
            .eq(["empty", "sample"])
    );
    assert_eq!(store.reserve_statement_ids(1).unwrap(), 101..102);
    for (kind, text) in [(View, "kept"), (Function, "new"), (SavedQuery, "late")] {
        assert_eq!(store.snapshot().definition(&definition(kind)), Some(text));
    }
    check_sample(&store);
    (store, copy)
}

fn check_sample(store: &Store) {
    let table = table(store, "sample");
    assert_eq!((table.rows(), &table.columns), (2103, &sample(0).0));
    for (chunk, rows) in table.chunks().zip(CHUNK_ROWS) {
        for (def, data) in table.columns.iter().zip(sample(rows).1) {
            let whole = store.read_pages(chunk, def.id).unwrap().decompress().unwrap();
            let all: Vec<u32> = (0..chunk.rows).collect();
            assert_eq!(cells(&whole.to_data()), cells(&data));
            assert_eq!(cells(&store.read_rows(chunk, def.id, &all).unwrap().0), cells(&data));
            // This pins the sketch's hashes too.
            assert_eq!(chunk.stats(def.id), &EncodedColumn::encode_with_stats(&data).1);
        }
    }
}
