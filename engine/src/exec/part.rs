//! One part of a node that spools, run as a small plan of its own over batches that are handed to it.
//!
//! So an executor needs no algorithm but the one for rows that fit.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{BatchStream, Producer, Statement, holding, lower, merged};
use crate::Result;
use crate::gpu::{self, TextBounds};
use crate::memory::Pile;
use crate::monitor::{Counters, NodeTree, Sink};
use crate::plan::{Device, Field, Node, NodeId, Op};

/// What the plan of one part is given. Empty for the statement as a whole.
#[derive(Default)]
pub struct Supply {
    piles: Mutex<Vec<Pile>>,
    /// How many threads may read one pile.
    partitions: usize,
    /// The device that the part was cut to fit.
    cut_for: Option<Device>,
    /// Of the whole node's columns, since a leaf does not say where its rows came from.
    pub text_bounds: TextBounds,
}

impl Supply {
    pub fn with_bounds(text_bounds: TextBounds) -> Supply {
        Supply { text_bounds, ..Supply::default() }
    }

    /// Whether the plan was cut to fit `device`, and so must not spool there again.
    pub fn fits(&self, device: Device) -> bool {
        self.cut_for == Some(device)
    }

    pub(super) fn read(&self, index: usize) -> Arc<dyn Producer> {
        let pile = &mut self.piles.lock()[index];
        // What fails on the GPU is read again by the CPU.
        let pile = if self.fits(Device::Gpu) { pile.clone() } else { std::mem::take(pile) };
        pile.into_producer(self.partitions)
    }
}

/// A node without what lies below it.
pub fn alone(node: &Node) -> Node {
    let leaf = |(side, input): (usize, &Node)| supplied(side, input.output.clone(), 0);
    let inputs = node.inputs.iter().enumerate().map(leaf).collect();
    Node {
        id: node.id,
        device: node.device,
        ..Node::new(node.op.clone(), inputs, node.output.clone())
    }
}

/// The leaf that reads `inputs[index]`.
pub fn supplied(index: usize, output: Vec<Field>, rows: u64) -> Node {
    Node { estimated_rows: rows as f64, ..Node::new(Op::Supplied(index), Vec::new(), output) }
}

/// The rows of `plan`, which was cut to fit `device`. That many threads may read each input. All
/// its costs go to `counters`, and none of its rows.
pub fn run(
    mut plan: Node,
    device: Device,
    inputs: Vec<Pile>,
    partitions: usize,
    statement: &Statement,
    counters: &Arc<Counters>,
) -> Result<BatchStream> {
    number(&mut plan, &mut 0);
    let nodes = Arc::new(NodeTree::new(&plan, Sink::Client, 0));
    let text_bounds = statement.supply.text_bounds.clone();
    let supply =
        Arc::new(Supply { piles: inputs.into(), partitions, cut_for: Some(device), text_bounds });
    let part = Arc::new(Statement { nodes: nodes.clone(), supply, ..statement.clone() });
    Ok(holding(merged(lower(&plan, &part)?), Booking { nodes, counters: counters.clone() }))
}

fn number(node: &mut Node, last_id: &mut u32) {
    *last_id += 1;
    node.id = NodeId(*last_id);
    node.inputs.iter_mut().for_each(|input| number(input, last_id));
}

struct Booking {
    nodes: Arc<NodeTree>,
    counters: Arc<Counters>,
}

impl Drop for Booking {
    fn drop(&mut self) {
        for producer in self.nodes.producers() {
            let reading = producer.counters.read();
            self.counters.add_time(reading.time);
            self.counters.add_moved(reading.moved_bytes);
            self.counters.add_written(reading.written_bytes);
            self.counters.add_read(reading.read_bytes);
            for note in reading.notes.iter().filter(|note| note.starts_with(gpu::ON_THE_CPU)) {
                self.counters.note(&format!("a part {note}"));
            }
        }
    }
}
