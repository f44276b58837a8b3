//! Making columns, and reading them back in a form that compares.

use std::sync::Arc;

use penstock_storage::*;

/// Seeded, and fixed for ever: the golden database's rows come from it.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.next() % end as u64) as usize
    }

    pub fn bits(&mut self, width: u32) -> i128 {
        let all = u128::from(self.next()) << 64 | u128::from(self.next());
        all.unbounded_shr(128 - width) as i128
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Null,
    Integer(i128),
    Bytes(Vec<u8>),
}

pub fn cells(data: &ColumnData) -> Vec<Cell> {
    let cell = |row| match &data.values {
        _ if data.validity.as_ref().is_some_and(|v| !v.get(row)) => Cell::Null,
        Values::I32(values) => Cell::Integer(values[row].into()),
        Values::I64(values) => Cell::Integer(values[row].into()),
        Values::I128(values) => Cell::Integer(values[row]),
        Values::Bytes(strings) => Cell::Bytes(strings.get(row).to_vec()),
    };
    (0..data.len()).map(cell).collect()
}

pub fn integers(values: impl IntoIterator<Item = i128>) -> ColumnData {
    ColumnData { values: Values::I128(values.into_iter().collect()), validity: None }
}

pub fn strings<S: AsRef<[u8]>>(strings: impl IntoIterator<Item = S>) -> ColumnData {
    ColumnData { values: Values::Bytes(strings.into_iter().collect()), validity: None }
}

pub fn with_nulls(data: ColumnData, is_null: impl FnMut(usize) -> bool) -> ColumnData {
    let validity = Some((0..data.len()).map(is_null).map(|null| !null).collect());
    ColumnData { validity, ..data }
}

pub const TEXT: ColumnType = ColumnType::Text { max_chars: None };
pub const FIRST: ColumnId = ColumnId(0);

pub fn defs(types: &[ColumnType]) -> Vec<ColumnDef> {
    let def = |(id, &column_type)| ColumnDef {
        id: ColumnId(id),
        name: format!("c{id}"),
        column_type,
        nullable: true,
    };
    (0..).zip(types).map(def).collect()
}

/// The columns of the one-column tables that most tests use.
pub fn one_column() -> Vec<ColumnDef> {
    defs(&[ColumnType::Uuid])
}

/// Enough rows of noise to need a file.
pub const FILE_ROWS: usize = 1100;

pub fn noise(seed: u64, rows: usize) -> ColumnData {
    let mut random = Random(seed);
    integers((0..rows).map(|_| random.bits(128)))
}

pub fn write(store: &Store, data: ColumnData) -> Arc<Chunk> {
    store.write_chunk(&one_column(), &[data]).unwrap()
}

pub fn create(name: &str, chunks: Vec<Arc<Chunk>>) -> Change {
    Change::CreateTable { shape: Shape::new("public".into(), name.into(), one_column()), chunks }
}

pub fn table(store: &Store, name: &str) -> Arc<Table> {
    store.snapshot().table("public", name).unwrap().clone()
}

pub fn scan(store: &Store, table: &Table, column: ColumnId) -> Result<Vec<Cell>, Error> {
    let mut all = Vec::new();
    for chunk in table.chunks() {
        all.extend(cells(&store.read_pages(chunk, column)?.decompress()?.to_data()));
    }
    Ok(all)
}
