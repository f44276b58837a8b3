//! A subplan that several nodes read: computed when the first of them is polled, and parked until
//! the last is dropped.

use std::sync::{Arc, Weak};

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::{BatchStream, Producer, Statement, cooperative, merged};
use crate::memory::Parked;
use crate::monitor::Stage;
use crate::plan::{Node, NodeId, Op};
use crate::{Error, Result};

/// The shared subplans of one statement, by id.
pub struct SharedPlans(HashMap<u32, SharedPlan>);

struct SharedPlan {
    node: Node,
    /// The first of the nodes that read it, which shows what is spooled.
    reader: NodeId,
    readers: usize,
    /// Weak, because the rows' producer holds the statement.
    rows: Mutex<Weak<SharedRows>>,
}

/// Unlike other producers, it can be streamed any number of times.
struct SharedRows {
    partitions: usize,
    batches: Shared<BoxFuture<'static, Result<Arc<[Parked]>>>>,
}

impl SharedPlans {
    pub fn of(root: &Node) -> SharedPlans {
        let mut plans = HashMap::new();
        root.walk(&mut |reader| {
            if let (Op::Shared { id, .. }, [node]) = (&reader.op, reader.inputs.as_slice()) {
                plans.insert(
                    *id,
                    SharedPlan {
                        node: node.clone(),
                        reader: reader.id,
                        readers: 0,
                        rows: Mutex::default(),
                    },
                );
            }
        });
        root.walk(&mut |reader| {
            if let Op::Shared { id, .. } = reader.op {
                plans.entry(id).and_modify(|plan| plan.readers += 1);
            }
        });
        SharedPlans(plans)
    }

    pub fn readers(&self, id: u32) -> usize {
        self.0.get(&id).map_or(0, |plan| plan.readers)
    }

    pub fn node(&self, id: u32) -> Option<&Node> {
        self.0.get(&id).map(|plan| &plan.node)
    }
}

/// The subplan of that id, and the producer of its rows.
pub(super) fn lower(id: u32, statement: &Arc<Statement>) -> Result<(&Node, Arc<dyn Producer>)> {
    let plan = statement
        .shared
        .0
        .get(&id)
        .ok_or_else(|| Error::internal("a shared subplan is missing"))?;
    let mut known = plan.rows.lock();
    if let Some(rows) = known.upgrade() {
        return Ok((&plan.node, rows));
    }
    let producer = super::lower(&plan.node, statement)?;
    let partitions = producer.partitions().clamp(1, statement.threads);
    let (memory, counters) =
        (statement.memory.clone(), statement.nodes.counters(plan.reader, Stage::Main));
    let parked = merged(producer).map(move |batch| Parked::new(&batch?, &memory, &counters));
    let batches = parked.try_collect::<Vec<_>>().map_ok(Arc::from);
    let rows = Arc::new(SharedRows { partitions, batches: batches.boxed().shared() });
    *known = Arc::downgrade(&rows);
    Ok((&plan.node, rows))
}

impl Producer for SharedRows {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn stream(self: Arc<Self>, partition: usize) -> BatchStream {
        let ready = async move {
            let batches = self.batches.clone().await?;
            let own = (partition..batches.len()).step_by(self.partitions);
            Ok::<_, Error>(cooperative(own.map(move |index| batches[index].load())))
        };
        ready.try_flatten_stream().boxed()
    }
}
