//! Window functions.
//!
//! The rows are sorted by partition and order, and cut into pieces of whole partitions. Any row of
//! a piece can be read by its position, so its blocks are computed side by side, and a partition
//! may be larger than memory. The rows come out in that sorted order.

mod aggregate;
mod calls;
mod column;
mod frames;
mod piece;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, future, stream};

use self::calls::Call;
use self::frames::{Frames, Places};
use self::piece::{Cutter, Piece};
use super::sort::Sort;
use crate::exec::{self, BatchStream, Producer, Statement};
use crate::memory::Parked;
use crate::monitor::{Counters, Stage};
use crate::plan::{
    Exclusion, Field, Frame, FrameBound, Node, SortKey, Var, Window, WindowFunction,
};
use crate::{Error, Result};

/// Longer batches of an input that is not sorted are cut.
const MAX_BLOCK_ROWS: usize = 8192;

/// A Window, compiled. The numbers are positions among its input's columns.
struct Context {
    partition: Vec<usize>,
    order: Vec<usize>,
    needs_peers: bool,
    /// Of the order key, if some frame is bounded by its value.
    key_options: Option<SortOptions>,
    /// The columns that are emitted, or that bound a frame.
    carried: Vec<(Var, usize)>,
    arguments: Vec<(Var, usize)>,
    calls: Vec<Call>,
    output: Vec<Field>,
    schema: SchemaRef,
    statement: Arc<Statement>,
    counters: Arc<Counters>,
}

pub fn lower(
    node: &Node,
    window: &Window,
    statement: &Arc<Statement>,
) -> Result<Arc<dyn Producer>> {
    let sort = Sort::new(node, &window.sort_keys(), None, statement)?;
    let context = Arc::new(Context::new(node, window, statement)?);
    Ok(exec::flow::flow(node, statement, 1, move |_| context.clone().rows(sort.clone().rows())))
}

impl Context {
    fn new(node: &Node, window: &Window, statement: &Arc<Statement>) -> Result<Context> {
        let input = &node.inputs[0];
        let columns = |is_wanted: &dyn Fn(Var) -> bool| {
            let all = input.output.iter().map(|field| field.var).zip(0..);
            all.filter(|(var, _)| is_wanted(*var)).collect()
        };
        let frames = || window.calls.iter().map(|call| call.frame);
        let bounds = || frames().flat_map(|frame| [frame.start, frame.end]);
        let ranks_peers = |function: &WindowFunction| {
            matches!(
                function,
                WindowFunction::Rank | WindowFunction::DenseRank | WindowFunction::LastRank
            )
        };
        let options =
            |&SortKey { descending, nulls_first, .. }| SortOptions { descending, nulls_first };
        let has_key_bound = bounds().any(|bound| matches!(bound, FrameBound::Key(_)));
        let args = || window.calls.iter().flat_map(|call| &call.args);
        Ok(Context {
            partition: input.positions(window.partition.iter().copied())?,
            order: input.positions(window.order.iter().map(|key| key.var))?,
            needs_peers: window.calls.iter().any(|call| ranks_peers(&call.function))
                || bounds().any(|bound| matches!(bound, FrameBound::Peers(_)))
                || frames()
                    .any(|frame| matches!(frame.exclusion, Exclusion::Peers | Exclusion::Ties)),
            key_options: window.order.first().filter(|_| has_key_bound).map(options),
            carried: columns(&|var| {
                node.field(var).is_some() || frames().flat_map(Frame::columns).any(|it| it == var)
            }),
            arguments: columns(&|var| args().any(|arg| arg.as_var() == Some(var))),
            calls: window.calls.iter().map(Call::new).collect::<Result<_>>()?,
            output: node.output.clone(),
            schema: node.schema(),
            statement: statement.clone(),
            counters: statement.nodes.counters(node.id, Stage::Main),
        })
    }

    fn park(&self, batch: &RecordBatch) -> Result<Parked> {
        Parked::new(batch, &self.statement.memory, &self.counters)
    }

    fn rows(self: Arc<Self>, sorted: BatchStream) -> BatchStream {
        let blocks =
            sorted.map_ok(|batch| stream::iter(exec::slices(batch, MAX_BLOCK_ROWS).map(Ok)));
        let blocks = blocks.try_flatten().map_ok(Some).chain(stream::iter([Ok(None)]));
        let (mut cutter, counters) = (Cutter::new(self.clone()), self.counters.clone());
        let pieces = blocks.try_filter_map(move |block| {
            future::ready(counters.timed(|| match block {
                Some(block) => cutter.push(block),
                None => cutter.close(),
            }))
        });
        let (statement, counters) = (self.statement.clone(), self.counters.clone());
        let jobs = pieces.map_ok(move |piece| {
            let (context, piece) = (self.clone(), Arc::new(piece));
            stream::iter(0..piece.blocks.len()).map(move |block| {
                let (context, piece) = (context.clone(), piece.clone());
                Ok(move || context.compute(&piece, block))
            })
        });
        exec::side_by_side(jobs.try_flatten(), &statement, &counters)
    }

    fn compute(&self, piece: &Piece, block: usize) -> Result<RecordBatch> {
        let places = Places::new(piece, &piece.blocks[block], self)?;
        let mut known: Option<(Frame, Frames)> = None;
        let column = |field: &Field| {
            if let Some(place) = self.carried.iter().position(|(var, _)| *var == field.var) {
                return Ok(places.carried.column(place).clone());
            }
            let mut calls = self.calls.iter().zip(&piece.inputs);
            let found = calls.find(|(call, _)| call.written.result.var == field.var);
            let (call, inputs) = found.ok_or_else(|| Error::internal("a window lacks a column"))?;
            if call.written.is_ranking() {
                return Ok(call.rank(&places)?.to_array(field.class()));
            }
            let frame = call.written.frame;
            let frames = match known.take().filter(|(last, _)| *last == frame) {
                Some((_, frames)) => frames,
                None => places.frames(&frame)?,
            };
            let (_, frames) = known.insert((frame, frames));
            Ok(call.over(frames, inputs, self)?.to_array(field.class()))
        };
        let columns = self.output.iter().map(column).collect::<Result<_>>()?;
        exec::batch(&self.schema, columns, places.carried.num_rows())
    }
}
