//! UNNEST: each row once for each item of its lists.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};

use super::flow::flow;
use super::{BatchStream, Producer, Statement, carrier, cooperative};
use crate::Result;
use crate::plan::{Field, Node, Var};

const BATCH_ROWS: usize = 16_384;

struct Unnest {
    /// Where the lists are in the input.
    lists: Vec<usize>,
    /// For each output column: the input column that it is, or whose items it holds.
    columns: Vec<(usize, Option<Field>)>,
    schema: SchemaRef,
}

pub(super) fn lower(
    node: &Node,
    items: &[(Var, Var)],
    statement: &Arc<Statement>,
) -> Result<Arc<dyn Producer>> {
    let input = &node.inputs[0];
    let list_of =
        |field: &Field| items.iter().find(|(item, _)| *item == field.var).map(|own| own.1);
    let sources = input.positions(node.output.iter().map(|own| list_of(own).unwrap_or(own.var)))?;
    let fields = node.output.iter().map(|field| list_of(field).map(|_| field.clone()));
    let unnest = Arc::new(Unnest {
        lists: input.positions(items.iter().map(|(_, list)| *list))?,
        columns: sources.into_iter().zip(fields).collect(),
        schema: node.schema(),
    });
    let rows = super::lower(input, statement)?;
    Ok(flow(node, statement, rows.partitions(), move |partition| {
        let unnest = unnest.clone();
        let batches = rows.clone().stream(partition);
        batches.map_ok(move |batch| unnest.clone().expand(batch)).try_flatten().boxed()
    }))
}

fn length(lists: &ListArray, row: usize) -> u32 {
    if lists.is_null(row) { 0 } else { lists.value_length(row) as u32 }
}

impl Unnest {
    fn expand(self: Arc<Self>, input: RecordBatch) -> BatchStream {
        let lists: Vec<ListArray> =
            self.lists.iter().map(|at| input.column(*at).as_list().clone()).collect();
        let mut places = (0..input.num_rows()).flat_map(move |row| {
            let longest = lists.iter().map(|lists| length(lists, row)).max().unwrap_or(0);
            (0..longest).map(move |index| (row, index))
        });
        cooperative(std::iter::from_fn(move || {
            let places: Vec<_> = places.by_ref().take(BATCH_ROWS).collect();
            (!places.is_empty()).then(|| self.gather(&input, &places))
        }))
    }

    /// A place is a row of the input, and an index into its lists.
    fn gather(&self, input: &RecordBatch, places: &[(usize, u32)]) -> Result<RecordBatch> {
        let rows = UInt32Array::from_iter_values(places.iter().map(|(row, _)| *row as u32));
        let column = |(source, item): &(usize, Option<Field>)| -> Result<ArrayRef> {
            let Some(item) = item else { return Ok(take(input.column(*source), &rows, None)?) };
            let lists: &ListArray = input.column(*source).as_list();
            let offsets = places.iter().map(|&(row, index)| {
                (index < length(lists, row)).then(|| lists.value_offsets()[row] as u32 + index)
            });
            carrier::admit(&take(lists.values(), &offsets.collect::<UInt32Array>(), None)?, item)
        };
        let columns = self.columns.iter().map(column).collect::<Result<_>>()?;
        super::batch(&self.schema, columns, places.len())
    }
}
