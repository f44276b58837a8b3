//! The producers that compute nothing: constant rows, a series, Top, UnionAll and Shared.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::{BatchStream, Producer, Statement, batch, carrier, cooperative, merged};
use crate::monitor::{Counters, Stage};
use crate::plan::{Field, Node, Op, Value, Var};
use crate::{Error, Result};

const SERIES_BATCH_ROWS: u64 = 16_384;
/// A union expected to be this small reads its inputs one after another, as people expect.
const ORDERED_UNION_ROWS: f64 = 100_000.0;

/// A producer given by a function from a partition to its batches, which it counts.
struct Flow<F> {
    partitions: usize,
    batches: F,
    counters: Arc<Counters>,
    statement: Arc<Statement>,
}

impl<F: Fn(usize) -> BatchStream + Send + Sync + 'static> Producer for Flow<F> {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn stream(self: Arc<Self>, partition: usize) -> BatchStream {
        let batches = (self.batches)(partition);
        let count = move |batch: RecordBatch| {
            self.counters.emit(batch.num_rows() as u64, 1);
            future::ready(self.statement.cancellation.check().map(|()| batch))
        };
        batches.and_then(count).boxed()
    }
}

pub fn flow(
    node: &Node,
    statement: &Arc<Statement>,
    partitions: usize,
    batches: impl Fn(usize) -> BatchStream + Send + Sync + 'static,
) -> Arc<dyn Producer> {
    counted(statement.nodes.counters(node.id, Stage::Main), statement, partitions, batches)
}

pub fn counted(
    counters: Arc<Counters>,
    statement: &Arc<Statement>,
    partitions: usize,
    batches: impl Fn(usize) -> BatchStream + Send + Sync + 'static,
) -> Arc<dyn Producer> {
    Arc::new(Flow { partitions, batches, counters, statement: statement.clone() })
}

pub(super) fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    let (schema, output) = (node.schema(), node.output.clone());
    Ok(match node.op {
        Op::Values(ref rows) | Op::Statistics { ref rows, .. } => {
            let column = |(position, field): (usize, &Field)| {
                Value::to_array(rows.iter().map(|row| &row[position]), &field.carrier())
            };
            let all = batch(
                &schema,
                output.iter().enumerate().map(column).collect::<Result<_>>()?,
                rows.len(),
            )?;
            flow(node, statement, 1, move |_| {
                stream::iter((all.num_rows() > 0).then(|| Ok(all.clone()))).boxed()
            })
        }
        Op::Series { start, step, count } => flow(node, statement, 1, move |_| {
            let (schema, output) = (schema.clone(), output.clone());
            cooperative((0..count).step_by(SERIES_BATCH_ROWS as usize).map(move |first| {
                let end = count.min(first + SERIES_BATCH_ROWS);
                let value = |index: u64| start.wrapping_add(step.wrapping_mul(index as i64));
                let values: ArrayRef =
                    Arc::new(Int64Array::from_iter_values((first..end).map(value)));
                let columns = output.iter().map(|field| carrier::admit(&values, field));
                batch(&schema, columns.collect::<Result<_>>()?, values.len())
            }))
        }),
        Op::Top { skip, fetch } => {
            let vars: Vec<Var> = output.iter().map(|field| field.var).collect();
            let input = Selected::new(&node.inputs[0], &vars, schema, statement)?;
            flow(node, statement, 1, move |_| {
                input.select(cut(merged(input.producer.clone()), skip, fetch))
            })
        }
        Op::UnionAll(ref sources) => {
            let select = |(input, vars): (&Node, &Vec<Var>)| {
                Selected::new(input, vars, schema.clone(), statement)
            };
            let inputs: Vec<Selected> =
                node.inputs.iter().zip(sources).map(select).collect::<Result<_>>()?;
            if node.estimated_rows <= ORDERED_UNION_ROWS {
                let whole = |input: Selected| input.select(merged(input.producer.clone()));
                return Ok(flow(node, statement, 1, move |_| {
                    stream::iter(inputs.clone()).flat_map(whole).boxed()
                }));
            }
            let parts = |input: Selected| {
                (0..input.producer.partitions()).map(move |partition| (input.clone(), partition))
            };
            let parts: Vec<(Selected, usize)> = inputs.into_iter().flat_map(parts).collect();
            flow(node, statement, parts.len(), move |part| {
                let (input, partition) = &parts[part];
                input.select(input.producer.clone().stream(*partition))
            })
        }
        Op::Shared { id, ref sources } => {
            let (plan, producer) = super::shared::lower(id, statement)?;
            let input =
                Selected { producer, positions: plan.positions(sources.iter().copied())?, schema };
            flow(node, statement, input.producer.partitions(), move |partition| {
                input.select(input.producer.clone().stream(partition))
            })
        }
        _ => return Err(Error::internal("not a producer that computes nothing")),
    })
}

/// Drops `batches`, and with that their work, as soon as it has enough.
pub fn cut(batches: BatchStream, skip: u64, fetch: Option<u64>) -> BatchStream {
    let state = (batches, skip, fetch.unwrap_or(u64::MAX));
    let kept = stream::try_unfold(state, |(mut batches, skip, fetch)| async move {
        let next = if fetch > 0 { batches.try_next().await? } else { None };
        Ok(next.map(|batch| {
            let skipped = skip.min(batch.num_rows() as u64);
            let taken = fetch.min(batch.num_rows() as u64 - skipped);
            (
                batch.slice(skipped as usize, taken as usize),
                (batches, skip - skipped, fetch - taken),
            )
        }))
    });
    kept.try_filter(|batch: &RecordBatch| future::ready(batch.num_rows() > 0)).boxed()
}

/// Some columns of a producer, widened to the carriers of `schema`.
#[derive(Clone)]
struct Selected {
    producer: Arc<dyn Producer>,
    positions: Vec<usize>,
    schema: SchemaRef,
}

impl Selected {
    fn new(
        node: &Node,
        vars: &[Var],
        schema: SchemaRef,
        statement: &Arc<Statement>,
    ) -> Result<Selected> {
        Ok(Selected {
            producer: super::lower(node, statement)?,
            positions: node.positions(vars.iter().copied())?,
            schema,
        })
    }

    fn select(&self, batches: BatchStream) -> BatchStream {
        let (positions, schema) = (self.positions.clone(), self.schema.clone());
        let select = move |input: Result<RecordBatch>| {
            let input = input?;
            let columns = positions.iter().zip(schema.fields());
            let columns = columns.map(|(position, field)| {
                carrier::to_sql(input.column(*position), field.data_type())
            });
            batch(&schema, columns.collect::<Result<_>>()?, input.num_rows())
        };
        batches.map(select).boxed()
    }
}
