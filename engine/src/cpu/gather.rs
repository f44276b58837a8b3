//! Fetches stored columns for rows that carry only their row id.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_storage::{ChunkId, ColumnId, EncodedColumn};

use super::data::{Buffer, Marked, Picks, StoredColumn, Vector};
use super::pipeline::{Operator, Step};
use crate::exec::Statement;
use crate::memory::{Reservation, Residents};
use crate::monitor::{Counters, Stage};
use crate::plan::{self, Class, Field, Node, Var};
use crate::table::{self, Fetched, PlacedChunk, arrays};
use crate::{Error, Result};

pub struct Gather {
    statement: Arc<Statement>,
    chunks: Vec<PlacedChunk>,
    row_id: Var,
    columns: Vec<(Field, ColumnId)>,
    held: Mutex<Held>,
    counters: Arc<Counters>,
}

/// The columns that were last read whole. The cache may have no room for them, and they would then
/// be read again for every batch.
struct Held {
    columns: Residents<(ChunkId, ColumnId), Arc<EncodedColumn>>,
    reservation: Reservation,
}

impl Gather {
    pub fn new(node: &Node, gather: &plan::Gather, statement: &Arc<Statement>) -> Result<Gather> {
        let emitted = |&(var, id): &(Var, ColumnId)| Some((node.field(var)?.clone(), id));
        let counters = statement.nodes.counters(node.id, Stage::Main);
        Ok(Gather {
            statement: statement.clone(),
            chunks: table::placed_chunks(statement.table(&gather.table)?),
            row_id: gather.row_id,
            columns: gather.columns.iter().filter_map(emitted).collect(),
            held: Mutex::new(Held {
                columns: Residents::default(),
                reservation: statement.memory.reservation(&counters),
            }),
            counters,
        })
    }

    /// Ascending `ids`, as rows of their chunks.
    fn locate(&self, mut ids: &[u64]) -> Result<Vec<(&PlacedChunk, Vec<u32>)>> {
        let end = |placed: &PlacedChunk| placed.first_row + u64::from(placed.chunk.rows);
        let mut located = Vec::new();
        while let Some(&first) = ids.first() {
            let placed =
                self.chunks.get(self.chunks.partition_point(|placed| end(placed) <= first));
            let placed = placed.ok_or_else(|| Error::internal("a row id is past its table"))?;
            let (inside, later) = ids.split_at(ids.partition_point(|&id| id < end(placed)));
            located
                .push((placed, inside.iter().map(|id| (id - placed.first_row) as u32).collect()));
            ids = later;
        }
        Ok(located)
    }

    fn fetch(
        &self,
        placed: &PlacedChunk,
        rows: &[u32],
        field: &Field,
        id: ColumnId,
    ) -> Result<Vector> {
        self.statement.cancellation.check()?;
        let key = (placed.chunk.id, id);
        let held = self.held.lock().columns.touch(&key).cloned();
        let whole = match held {
            Some(whole) => whole,
            None => match self.statement.tables.fetch(&placed.chunk, id, rows, &self.counters)? {
                Fetched::Rows(data) => {
                    return Ok(Vector::from_carrier(&arrays::to_array(&data, &field.carrier())?));
                }
                Fetched::Column(whole) => self.hold(key, whole)?,
            },
        };
        StoredColumn::new(whole, field, Arc::default()).read(0, rows.len(), Some(rows))
    }

    fn hold(
        &self,
        key: (ChunkId, ColumnId),
        whole: Arc<EncodedColumn>,
    ) -> Result<Arc<EncodedColumn>> {
        let Held { columns, reservation } = &mut *self.held.lock();
        let limit_bytes = self.statement.memory.holding_bytes();
        columns.offer(key, whole.clone(), whole.size_bytes() as u64, limit_bytes);
        reservation.resize(columns.size_bytes())?;
        Ok(whole)
    }
}

/// The distinct ids in ascending order, and each row's place among them. A NULL's is one past.
fn sort_ids(ids: &Vector) -> (Vec<u64>, Buffer<u32>) {
    let rows = ids.lanes::<i64>().iter().zip(0..).filter(|&(_, row)| ids.is_valid(row));
    let mut sorted: Vec<(u64, usize)> = rows.map(|(&id, row)| (id as u64, row)).collect();
    sorted.sort_unstable();
    let distinct: Vec<u64> = sorted.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0).collect();
    let mut places = Buffer::filled(ids.len(), distinct.len() as u32);
    for (same, place) in sorted.chunk_by(|a, b| a.0 == b.0).zip(0..) {
        same.iter().for_each(|&(_, row)| places[row] = place);
    }
    (distinct, places)
}

impl Operator for Gather {
    fn start(self: Arc<Self>) -> Box<dyn Step> {
        Box::new(self)
    }
}

impl Step for Arc<Gather> {
    fn push(&mut self, marked: Marked) -> Result<Marked> {
        let mut batch = marked.select();
        let ids = batch.column(self.row_id)?.into_class(Class::I64);
        let (distinct, places) = sort_ids(&ids);
        let (located, places) = (self.locate(&distinct)?, Picks::new(places));
        for (field, id) in &self.columns {
            let mut parts = Vec::with_capacity(located.len() + 1);
            for (placed, rows) in &located {
                parts.push(Arc::new(self.fetch(placed, rows, field, *id)?));
            }
            if ids.valid.is_some() {
                parts.push(Arc::new(Vector::nulls(field.class(), &field.data_type, 1)));
            }
            batch.add_picked(field.var, Vector::concat(&parts)?, places.clone());
        }
        Ok(batch.into())
    }
}
