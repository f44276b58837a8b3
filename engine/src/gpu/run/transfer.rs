//! Rows to and from the host, as Arrow batches.
//!
//! Invariant: rows that only stream through the device (no Reduce, and no join that multiplies or
//! adds rows) come back in the order they went in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, make_array};
use datafusion::arrow::array::{ArrayData, AsArray, StringViewBuilder};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use futures::StreamExt;
use penstock_shaders::abi::BLOCK_ROWS;
use penstock_shaders::layout::{Column, RowLayout};
use penstock_shaders::{Class, Expr, Field, Op, Step};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::collect::{Collect, Rows};
use super::feed::Stage;
use super::part::Origin;
use super::translate::Translator;
use super::{Pipeline, Run, Source};
use crate::gpu::GpuError;
use crate::gpu::device::Command;
use crate::monitor::Counters;
use crate::monitor::Stage::{Download, Upload};
use crate::plan::{self, Node};
use crate::{Error, Result, exec};

/// Enough rows to fill a card; more would only delay the first kernel.
const UPLOAD_ROWS: u64 = 1 << 20;
/// Bounds the host memory that one batch takes.
const MAX_HOST_WORDS: u64 = 64 << 20;
const READ_WORDS: u64 = 2 << 20;
const HEAD_WORDS: u64 = 4096;
const BATCH_ROWS: usize = 1 << 15;

impl Run<'_> {
    /// Runs `node`, a host node, and hands its rows to `consume` as they reach the device.
    pub(super) fn upload(
        &self,
        node: &Node,
        max_rows: Option<u64>,
        consume: &mut dyn FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let layout = Arc::new(RowLayout::new(&self.translator.fields(&node.output)));
        let stride = layout.stride as usize;
        let max_rows = self
            .batch_rows(layout.stride)
            .min(max_rows.unwrap_or(u64::MAX))
            .min(UPLOAD_ROWS)
            .min(self.host_rows(layout.stride)) as usize;
        let counters = self.counters(node, Upload);
        let mut reservation = self.statement.memory.reservation(&counters);
        let producer = &self.host_inputs[&node.id];
        let (sender, mut encoded) = mpsc::channel(2 * producer.partitions().max(1));
        // Dropping the set stops the input.
        let mut readers = JoinSet::new();
        for partition in 0..producer.partitions() {
            let (producer, sender, layout, counters) =
                (producer.clone(), sender.clone(), layout.clone(), counters.clone());
            let read = async move {
                let mut batches = producer.stream(partition);
                while let Some(batch) = batches.next().await {
                    let rows = batch.and_then(|batch| {
                        Ok((counters.timed(|| to_words(&layout, &batch))?, batch.num_rows()))
                    });
                    if sender.send(rows).await.is_err() {
                        break;
                    }
                }
            };
            readers.spawn_on(read, &self.runtime);
        }
        drop(sender);

        let mut send = |words: &[u32], count: usize| {
            let memory = self.allocate("rows", words.len() as u64)?;
            let started = Instant::now();
            for ticket in self.gpu.device.upload(&memory, 0, words)? {
                ticket.wait()?;
            }
            counters.add_time(started.elapsed());
            counters.emit(count as u64, 1);
            counters.add_moved(size_of_val(words) as u64);
            self.gpu
                .device
                .record(|totals| totals.other_bytes_uploaded += size_of_val(words) as u64);
            let share = (count as f64 / node.estimated_rows).min(1.0);
            consume(Rows {
                memory,
                layout: layout.clone(),
                count: count as u32,
                share,
                head: Vec::new(),
            })
        };
        let (mut pending, mut pending_rows) = (Vec::new(), 0);
        loop {
            let next = self.runtime.block_on(async {
                tokio::select! {
                    next = encoded.recv() => next,
                    () = self.output.closed() => Some(Err(Error::Cancelled)),
                }
            });
            let Some((words, rows)) = next.transpose()? else { break };
            pending.extend(words);
            pending_rows += rows;
            reservation.resize(4 * pending.capacity() as u64)?;
            while pending_rows >= max_rows {
                send(&pending[..max_rows * stride], max_rows)?;
                pending.drain(..max_rows * stride);
                pending_rows -= max_rows;
            }
        }
        // A reader that panicked also closed the channel.
        while let Some(finished) = self.runtime.block_on(readers.join_next()) {
            finished?;
        }
        if pending_rows > 0 { send(&pending, pending_rows) } else { Ok(()) }
    }

    /// The most rows of `stride` words that the host should hold a copy of.
    fn host_rows(&self, stride: u32) -> u64 {
        let words = (self.statement.memory.room_bytes() / 4 / 4).min(MAX_HOST_WORDS);
        (words / u64::from(stride.max(1))).max(BLOCK_ROWS.into())
    }

    /// Runs `root` and sends its rows to the reader.
    pub(super) fn download(&self, root: &Node) -> Result<()> {
        match &root.op {
            plan::Op::Sort { keys, limit } => self.download_runs(root, keys, *limit)?,
            _ => self.read_out(root, self.pipeline(root)?, root, &mut |batch| self.send(batch))?,
        }
        self.settle()
    }

    pub(super) fn send(&self, batch: RecordBatch) -> Result<()> {
        self.overdraft_bytes.store(u64::MAX, Relaxed);
        self.output.blocking_send(Ok(batch)).map_err(|_| Error::Cancelled)
    }

    /// Hands the rows of `pipeline`, which ends in `root`, to `consume`, with the columns of `shape`.
    pub(super) fn read_out(
        &self,
        root: &Node,
        mut pipeline: Pipeline,
        shape: &Node,
        consume: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut fields = self.translator.fields(&shape.output);
        let ordinal =
            if fields.is_empty() { None } else { number_rows(&self.translator, &mut pipeline) };
        fields.extend(ordinal.clone());
        // Ordinals count within a batch of the source, so no later kernel may split one.
        let outputs = pipeline.stages.iter().map(|stage| &stage.output).chain([&fields]);
        let widest = outputs
            .map(|fields| fields.iter().map(|field| field.class.words() + 1).sum())
            .max()
            .unwrap_or(0);
        let max_rows = self.batch_rows(widest).min(self.host_rows(widest));

        let (schema, counters) = (shape.schema(), self.counters(root, Download));
        let mut convert =
            |rows| self.to_batches(rows, ordinal.is_some(), &schema, &counters, consume);
        let mut collect = Collect::new(&fields, &mut convert);
        collect.head_words = HEAD_WORDS;
        self.drive(&pipeline, Some(max_rows), &mut collect)
    }

    /// If the `rows` are `numbered`, their last column gives their order.
    fn to_batches(
        &self,
        mut rows: Rows,
        numbered: bool,
        schema: &SchemaRef,
        counters: &Arc<Counters>,
        consume: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        // Each row has a word for its place in the order, too.
        let copy_bytes = 4 * u64::from(rows.count) * u64::from(rows.layout.stride + 1);
        let _reservation = self.statement.memory.reserve(copy_bytes, counters)?;
        let words = counters.timed(|| self.read(&mut rows))?;
        counters.add_moved(size_of_val(&words[..]) as u64);
        let (columns, stride) = (&rows.layout.columns, rows.layout.stride as usize);
        let order = counters.timed(|| match columns.last().filter(|_| numbered) {
            Some(last) => in_order(words[last.offset as usize..].iter().step_by(stride).copied()),
            None => (0..rows.count).collect(),
        });
        for order in order.chunks(BATCH_ROWS) {
            let carriers = schema.fields().iter().map(|field| field.data_type());
            let array = |(column, carrier)| to_array(&words, stride, order, column, carrier);
            let arrays = counters
                .timed(|| columns.iter().zip(carriers).map(array).collect::<Result<_>>())?;
            counters.emit(order.len() as u64, 1);
            consume(exec::batch(schema, arrays, order.len())?)?;
        }
        Ok(())
    }

    fn read(&self, rows: &mut Rows) -> Result<Vec<u32>> {
        let total = u64::from(rows.count) * u64::from(rows.layout.stride);
        let mut words = std::mem::take(&mut rows.head);
        let mut reads = (words.len() as u64..total).step_by(READ_WORDS as usize).map(|word| {
            let words = READ_WORDS.min(total - word);
            self.gpu.device.submit(vec![Command::Read { from: rows.memory.clone(), word, words }])
        });
        words.reserve((total as usize).saturating_sub(words.len()));
        // The next piece is on its way while this one is copied.
        let mut next = reads.next();
        while let Some(ticket) = std::mem::replace(&mut next, reads.next()) {
            words.extend(ticket.wait()?.data);
        }
        words.truncate(total as usize);
        self.gpu.device.record(|totals| totals.bytes_downloaded += 4 * total);
        Ok(words)
    }
}

/// Has each row carry its place in the source, if the pipeline would lose an order that it has.
fn number_rows(translator: &Translator, pipeline: &mut Pipeline) -> Option<Field> {
    let source_output = match &pipeline.source {
        Source::Host(node) => translator.fields(&node.output),
        Source::Union(_) => return None,
        Source::Device(parts) => match &parts.first()?.origin {
            Origin::Segment(scan) => scan.output().to_vec(),
            Origin::Ready(stage) if pipeline.is_sorted => stage.output.clone(),
            Origin::Ready(_) => return None,
        },
    };
    let streams =
        pipeline.tails.is_empty() && pipeline.stages.iter().all(|stage| stage.expansion.is_none());
    if !streams || !pipeline.stages.iter().any(Stage::drops_rows) {
        return None;
    }
    let mut step = Step::new("The order of the rows");
    let ordinal = step.define("ordinal", Expr::new(Op::Ordinal, [], Class::I32));
    pipeline.stages.insert(0, Stage::new(step, source_output, 0.0));
    pipeline.stages.iter_mut().for_each(|stage| stage.output.push(ordinal.clone()));
    Some(ordinal)
}

/// The indexes of distinct `ordinals`, by ordinal. Ranking them in a bitmap needs no sort.
fn in_order(ordinals: impl ExactSizeIterator<Item = u32> + Clone) -> Vec<u32> {
    let mut bitmap = vec![0_u64; ordinals.clone().max().unwrap_or(0) as usize / 64 + 1];
    ordinals.clone().for_each(|ordinal| bitmap[ordinal as usize / 64] |= 1 << (ordinal % 64));
    let before =
        |total: &mut u32, word: &u64| Some(std::mem::replace(total, *total + word.count_ones()));
    let ranks: Vec<u32> = bitmap.iter().scan(0, before).collect();
    let mut order = vec![0; ordinals.len()];
    for (index, ordinal) in (0..).zip(ordinals) {
        let (word, smaller) = (ordinal as usize / 64, (1 << (ordinal % 64)) - 1);
        order[(ranks[word] + (bitmap[word] & smaller).count_ones()) as usize] = index;
    }
    order
}

fn to_words(layout: &RowLayout, batch: &RecordBatch) -> Result<Vec<u32>> {
    let stride = layout.stride as usize;
    let mut words = vec![0; batch.num_rows() * stride];
    for (column, array) in layout.columns.iter().zip(batch.columns()) {
        let (offset, size) = (column.offset as usize, column.field.class.words() as usize);
        let rows = words.chunks_exact_mut(stride);
        if let Some(truths) = array.as_boolean_opt() {
            rows.zip(truths.values()).for_each(|(row, truth)| row[offset] = truth.into());
        } else if let Some(texts) = array.as_string_view_opt() {
            for (row, text) in rows.zip(texts) {
                let text = text.unwrap_or_default().as_bytes();
                row[offset] = text.len() as u32;
                let room = bytemuck::cast_slice_mut(&mut row[offset + 1..offset + size]);
                room.get_mut(..text.len()).ok_or(GpuError::LongText)?.copy_from_slice(text);
            }
        } else {
            let data = array.to_data();
            let values =
                data.buffers()[0].typed_data::<u32>()[data.offset() * size..].chunks_exact(size);
            for (row, value) in rows.zip(values) {
                row[offset..].iter_mut().zip(value).for_each(|(to, from)| *to = *from);
            }
        }
        if let Some((word, bit)) = column.validity {
            let nulls = array.nulls();
            for (index, row) in words.chunks_exact_mut(stride).enumerate() {
                row[word as usize] |=
                    u32::from(nulls.is_none_or(|nulls| nulls.is_valid(index))) << bit;
            }
        }
    }
    Ok(words)
}

/// One column of the rows that `order` lists.
fn to_array(
    words: &[u32],
    stride: usize,
    order: &[u32],
    column: &Column,
    carrier: &DataType,
) -> Result<ArrayRef> {
    let word = |index: usize, offset: u32| words[order[index] as usize * stride + offset as usize];
    let bits = |offset, bit: u32| {
        BooleanBuffer::collect_bool(order.len(), |index| word(index, offset) >> bit & 1 == 1)
    };
    let nulls = column.validity.map(|(offset, bit)| NullBuffer::new(bits(offset, bit)));
    // Whatever a kernel left under a NULL stays on the device.
    let rows = (0..order.len()).map(|index| {
        match nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index)) {
            true => &words[order[index] as usize * stride + column.offset as usize..],
            false => &[0; 4],
        }
    });
    let values = match column.field.class {
        Class::Bool => return Ok(Arc::new(BooleanArray::new(bits(column.offset, 0), nulls))),
        Class::Text(_) => {
            let mut texts = StringViewBuilder::with_capacity(order.len());
            for (index, row) in rows.enumerate() {
                let bytes = &bytemuck::cast_slice(&row[1..])[..row[0] as usize];
                let text =
                    str::from_utf8(bytes).map_err(|_| Error::internal("a text is not UTF-8"))?;
                texts.append_option(
                    nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index)).then_some(text),
                );
            }
            return Ok(Arc::new(texts.finish()));
        }
        Class::I32 => Buffer::from_vec(rows.map(|row| row[0]).collect()),
        Class::I64 => {
            Buffer::from_vec(rows.map(|row| bytemuck::cast::<_, i64>([row[0], row[1]])).collect())
        }
        Class::I128 => Buffer::from_vec(
            rows.map(|row| bytemuck::cast::<_, i128>([row[0], row[1], row[2], row[3]])).collect(),
        ),
    };
    let data = ArrayData::builder(carrier.clone()).len(order.len()).add_buffer(values).nulls(nulls);
    Ok(make_array(data.build()?))
}
