//! Cuts sorted rows into pieces of whole partitions, and finds where partitions and peers start.
//!
//! A piece ends in the first batch where it can, so all its partitions but the first are short. The
//! first may be of any length, since everything that grows with it is parked.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{self, SortOptions};

use super::Context;
use super::calls::Inputs;
use super::column::Column;
use crate::Result;
use crate::cpu::data::{Batch, Mask, Vector};
use crate::cpu::sort::comparator;
use crate::memory::Parked;
use crate::plan::Class;

/// Positions count from the piece's first row.
pub struct Piece {
    pub rows: u64,
    pub blocks: Vec<Block>,
    /// Where each partition starts, and the number of its first run of peers.
    pub partitions: Vec<(u64, u64)>,
    /// Where each run of peers starts, and the last ends. Empty unless some call asks.
    pub peer_starts: Column,
    /// The order key in 128 bits, where a frame is bounded by it.
    pub keys: Column,
    /// For each call.
    pub inputs: Vec<Inputs>,
}

pub struct Block {
    pub first_row: u64,
    /// The columns of [`Context::carried`], then whether each row starts a run of peers.
    pub rows: Parked,
    /// How many runs of peers start before it.
    pub earlier_peers: u64,
}

pub struct Cutter {
    context: Arc<Context>,
    open: Piece,
    last_row: Option<RecordBatch>,
}

impl Cutter {
    pub fn new(context: Arc<Context>) -> Cutter {
        Cutter { open: Piece::new(&context), context, last_row: None }
    }

    /// Takes at least one row, and returns the piece that they complete.
    pub fn push(&mut self, batch: RecordBatch) -> Result<Option<Piece>> {
        let (context, rows) = (self.context.clone(), batch.num_rows());
        let partitions = self.changes(&batch, &context.partition)?;
        let peers = match context.needs_peers {
            true => self.changes(&batch, &context.order)?.or(&partitions),
            false => partitions.clone(),
        };
        self.last_row = Some(batch.slice(rows - 1, 1));
        let add = |piece: &mut Piece, first: usize, len: usize| {
            let part = |starts: &Mask| Mask::from_words(starts.words(), first, len);
            piece.add(batch.slice(first, len), &part(&partitions), part(&peers), &context)
        };
        let cut = partitions.rows().last().map(|&row| row as usize);
        let Some(cut) = cut.filter(|&cut| cut > 0 || self.open.rows > 0) else {
            return add(&mut self.open, 0, rows).map(|()| None);
        };
        if cut > 0 {
            add(&mut self.open, 0, cut)?;
        }
        let complete = self.close()?;
        add(&mut self.open, cut, rows - cut)?;
        Ok(complete)
    }

    /// The piece so far, if it has rows.
    pub fn close(&mut self) -> Result<Option<Piece>> {
        let mut piece = std::mem::replace(&mut self.open, Piece::new(&self.context));
        if piece.rows == 0 {
            return Ok(None);
        }
        if self.context.needs_peers {
            piece.peer_starts.push_numbers(&[piece.rows], &self.context)?;
        }
        Ok(Some(piece))
    }

    /// The rows that differ from the one before in any of the columns.
    fn changes(&self, batch: &RecordBatch, positions: &[usize]) -> Result<Mask> {
        let mut changes = Mask::filled(batch.num_rows(), false);
        if !positions.is_empty() {
            let keys: Vec<ArrayRef> =
                positions.iter().map(|&key| batch.column(key).clone()).collect();
            compute::partition(&keys)?.ranges().iter().for_each(|run| changes.set(run.start, true));
        }
        let keys: Vec<_> = positions.iter().map(|&key| (key, SortOptions::default())).collect();
        let differs = |last: &RecordBatch| {
            comparator(&keys, last.columns(), batch.columns()).map(|compare| compare(0, 0).is_ne())
        };
        changes.set(0, self.last_row.as_ref().map_or(Ok(true), differs)?);
        Ok(changes)
    }
}

impl Piece {
    fn new(context: &Context) -> Piece {
        Piece {
            rows: 0,
            blocks: Vec::new(),
            partitions: Vec::new(),
            peer_starts: Column::default(),
            keys: Column::default(),
            inputs: context.calls.iter().map(Inputs::new).collect(),
        }
    }

    fn add(
        &mut self,
        rows: RecordBatch,
        partitions: &Mask,
        peers: Mask,
        context: &Context,
    ) -> Result<()> {
        let (first_row, earlier_peers) = (self.rows, self.peer_starts.len());
        let peer_rows = peers.rows();
        for &row in partitions.rows().iter() {
            let number = earlier_peers + peer_rows.partition_point(|&start| start < row) as u64;
            self.partitions.push((first_row + u64::from(row), number));
        }
        if context.needs_peers {
            let starts: Vec<u64> =
                peer_rows.iter().map(|&row| first_row + u64::from(row)).collect();
            self.peer_starts.push_numbers(&starts, context)?;
        }
        let vector = |position: usize| Arc::new(Vector::from_carrier(rows.column(position)));
        if context.key_options.is_some() {
            self.keys.push(&[vector(context.order[0]).into_class(Class::I128)], context)?;
        }
        let mut batch = Batch::new(rows.num_rows());
        context.arguments.iter().for_each(|&(var, position)| batch.add(var, vector(position)));
        for (call, inputs) in context.calls.iter().zip(&mut self.inputs) {
            inputs.add(call, &mut batch, context)?;
        }
        let carried = context.carried.iter().map(|&(_, position)| rows.column(position).clone());
        let peers = Arc::new(Vector::of_bools(peers, None)).to_array(Class::Bool);
        let carried = RecordBatch::try_from_iter_with_nullable(
            carried.chain([peers]).map(|array| ("", array, true)),
        )?;
        self.blocks.push(Block { first_row, rows: context.park(&carried)?, earlier_peers });
        self.rows += rows.num_rows() as u64;
        Ok(())
    }
}
