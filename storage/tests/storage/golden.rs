//! Pins the format: `tests/golden/v1` was written by the first release and must always open.
//!
//! Never rewrite it. A new format version adds a folder beside it, made by [`write_golden`].

use std::fs;
use std::path::{Path, PathBuf};

use penstock_storage::DefinitionKind::{Function, SavedQuery, View};
use penstock_storage::*;

use crate::rows::*;

fn golden_folder(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/v{version}"))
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
    let first = Change::CreateTable { schema, name, columns, chunks: chunk(CHUNK_ROWS[0]) };
    store.commit(vec![first, create("dropped", vec![])]).unwrap();
    store.commit(vec![define(View, "kept"), define(Function, "old")]).unwrap();
    // Rows that are soon dropped push the log to a checkpoint, which then holds the table.
    let catalog_bytes = || fs::metadata(folder.join("penstock.catalog")).unwrap().len();
    loop {
        let before = catalog_bytes();
        let chunks = vec![write(&store, noise(0, 500))];
        // Ids count up, and each of these commits takes one.
        let table = TableId(store.snapshot().version() + 1);
        let changes = vec![create("filler", chunks), Change::DropTable { table }];
        store.commit(changes).unwrap();
        if catalog_bytes() < before {
            break;
        }
    }
    let append = Change::Append { table: table(&store, "sample").id, chunks: chunk(CHUNK_ROWS[1]) };
    let dropped = Change::DropTable { table: table(&store, "dropped").id };
    store.commit(vec![append, dropped, create("empty", vec![])]).unwrap();
    store.commit(vec![define(Function, "new"), define(SavedQuery, "late")]).unwrap();
    store.reserve_statement_ids(100).unwrap();
    fs::remove_file(folder.join("penstock.lock")).unwrap();
}

#[test]
fn version_1_opens() {
    let (golden, copy) = (golden_folder(1), tempfile::tempdir().unwrap());
    fs::create_dir(copy.path().join("chunks")).unwrap();
    for file in ["penstock.catalog", "chunks/0000000000000001.chunk"] {
        fs::copy(golden.join(file), copy.path().join(file)).unwrap();
    }
    let store = Store::open(copy.path()).unwrap();
    assert!(store.snapshot().tables().map(|table| &table.name).eq(["empty", "sample"]));
    assert_eq!(store.reserve_statement_ids(1).unwrap(), 101..102);
    for (kind, text) in [(View, "kept"), (Function, "new"), (SavedQuery, "late")] {
        assert_eq!(store.snapshot().definition(&definition(kind)), Some(text));
    }
    let table = table(&store, "sample");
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
