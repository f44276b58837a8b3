//! One part of a node that spools, run as a small plan of its own over batches that are handed to it.
//!
//! So an executor needs no algorithm but the one for rows that fit.

use std::sync::Arc;

use super::{BatchStream, Producer, Statement, holding, lower, merged};
use crate::Result;
use crate::monitor::{Counters, NodeTree, Sink};
use crate::plan::{Field, Node, NodeId, Op};

/// The leaf that reads `inputs[index]`.
pub fn supplied(index: usize, output: Vec<Field>, rows: u64) -> Node {
    Node { estimated_rows: rows as f64, ..Node::new(Op::Supplied(index), Vec::new(), output) }
}

/// The rows of `plan`, which does not spool. All its time goes to `counters`, and none of its rows.
pub fn run(
    mut plan: Node,
    inputs: Vec<Arc<dyn Producer>>,
    statement: &Statement,
    counters: &Arc<Counters>,
) -> Result<BatchStream> {
    number(&mut plan, &mut 0);
    let nodes = Arc::new(NodeTree::new(&plan, Sink::Client));
    let part = Arc::new(Statement { nodes: nodes.clone(), supplied: inputs, ..statement.clone() });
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
        }
    }
}
