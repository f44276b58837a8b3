//! What a run of GPU nodes does when the device cannot hold it, or fails.
//!
//! It is first tried whole. If that fails before it has sent a row, its rows are uncounted, one
//! node steps back, and it is tried again. A node steps back from [`Way::Whole`] to
//! [`Way::InParts`] to [`Way::OnCpu`], so the tries end. Its comment says which way it took, and
//! is also how any later run of it in the statement knows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures::{StreamExt, TryFutureExt, TryStreamExt};
use hashbrown::HashMap;

use super::device::OVERDRAFT_BYTES;
use super::run::Attempt;
use super::text::has_guessed_bound;
use super::{GpuError, TextBounds, calls};
use crate::exec::part::{self, Supply};
use crate::exec::{self, BatchStream, Producer, SharedPlans, Statement, flow};
use crate::memory::{Parked, Pile, SpooledGroups, SpooledJoin};
use crate::monitor::{Counters, NodeTree, Stage};
use crate::plan::{Class, Device, Expr, Field, Node, NodeId, Op};
use crate::{Error, Result};

pub const IN_PARTS: &str = "in parts";
/// Starts the comment of a GPU node that the CPU has run instead.
pub const ON_THE_CPU: &str = "on the CPU";

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Whole,
    /// Its input goes through the host, and comes back in parts that fit.
    InParts,
    OnCpu,
}

struct GpuProducer {
    root: Arc<Node>,
    statement: Arc<Statement>,
    /// Keeps the shared subplans below from being computed again.
    _shared: Vec<Arc<dyn Producer>>,
    /// Whether those that were placed on the GPU stay there, which ends when any node steps back.
    shares_on_gpu: AtomicBool,
}

/// The producer of `node` and of the GPU nodes connected below it.
pub fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    let on_host = |reader: &Node| {
        let alone = Node::new(reader.op.clone(), Vec::new(), reader.output.clone());
        exec::lower(&Node { id: reader.id, ..alone }, statement)
    };
    let readers = below(node, &|node| !is_shared(node)).into_iter().filter(|node| is_shared(node));
    let producer = GpuProducer {
        root: Arc::new(node.clone()),
        statement: statement.clone(),
        _shared: readers.map(on_host).collect::<Result<_>>()?,
        shares_on_gpu: true.into(),
    };
    // A run that is left over from a larger one may lack some readers, or have lost nodes.
    let run = below(node, &|node| node.device == Device::Gpu);
    let ids = || {
        run.iter().filter_map(|node| match node.op {
            Op::Shared { id, .. } if node.device == Device::Gpu => Some(id),
            _ => None,
        })
    };
    let is_whole = |node: &&Node| node.device == Device::Cpu || producer.way(node) == Way::Whole;
    let has_all = |id| ids().filter(|own| *own == id).count() == statement.shared.readers(id);
    producer
        .shares_on_gpu
        .store(ids().next().is_some() && ids().all(has_all) && run.iter().all(is_whole), Relaxed);
    Ok(Arc::new(producer))
}

/// Does `work`, which runs all of `root` and shows no one its rows. If the GPU fails it where its
/// nodes could not step back themselves, does it again on the CPU.
pub async fn or_on_cpu<T, F: Future<Output = Result<T>>>(
    root: &Node,
    statement: &Arc<Statement>,
    mut work: impl FnMut(Arc<Statement>) -> F,
) -> Result<T> {
    let all = below(root, &|_| true);
    if all.iter().all(|node| node.device == Device::Cpu) {
        return work(statement.clone()).await;
    }
    let first = trial(statement, all.iter().map(|node| node.id).chain([NodeTree::SINK]));
    match work(first.clone()).await {
        Err(Error::Gpu(error)) if let Some(reason) = error.setback() => {
            first.nodes.revoke();
            for node in all.iter().filter(|node| node.device == Device::Gpu) {
                send_to_cpu(&statement.nodes.counters(node.id, Stage::Main), reason);
            }
            let shared = Arc::new(SharedPlans::of(root));
            work(Arc::new(Statement { shared, ..Statement::clone(statement) })).await
        }
        result => result,
    }
}

/// The rows of a whole plan, which starts again on the CPU if the GPU fails before the first.
pub fn rows_or_on_cpu(root: Node, statement: Arc<Statement>) -> Result<BatchStream> {
    if statement.gpu.is_none() {
        return Ok(exec::merged(exec::lower(&root, &statement)?));
    }
    let started = async move {
        let start = |statement| {
            let rows = exec::lower(&root, &statement);
            async move { exec::started(exec::merged(rows?)).await }
        };
        or_on_cpu(&root, &statement, start).await
    };
    Ok(started.try_flatten_stream().boxed())
}

fn trial(statement: &Statement, nodes: impl Iterator<Item = NodeId>) -> Arc<Statement> {
    Arc::new(Statement { nodes: Arc::new(statement.nodes.trial(nodes)), ..statement.clone() })
}

fn send_to_cpu(node: &Counters, reason: &str) {
    node.note(&format!("{ON_THE_CPU}: {reason}"));
}

impl Producer for GpuProducer {
    fn partitions(&self) -> usize {
        1
    }

    fn stream(self: Arc<Self>, _: usize) -> BatchStream {
        let started = async move {
            loop {
                let repeated =
                    below(&self.root, &|node| !is_shared(node) || self.way(node) == Way::Whole);
                let (statement, culprit) =
                    (trial(&self.statement, repeated.iter().map(|node| node.id)), Arc::default());
                match exec::started(self.attempt(statement.clone(), &culprit)?).await {
                    Err(Error::Gpu(error)) if self.step_back(&error, culprit.get()) => {
                        statement.nodes.revoke()
                    }
                    result => return result,
                }
            }
        };
        started.try_flatten_stream().boxed()
    }
}

impl GpuProducer {
    fn counters(&self, node: &Node) -> Arc<Counters> {
        self.statement.nodes.counters(node.id, Stage::Main)
    }

    fn way(&self, node: &Node) -> Way {
        let notes = self.counters(node).read().notes;
        let is_root = node.id == self.root.id;
        match node.op {
            _ if node.device == Device::Cpu => Way::OnCpu,
            Op::Shared { .. } if !self.shares_on_gpu.load(Relaxed) => Way::OnCpu,
            _ if notes.iter().any(|note| note.starts_with(ON_THE_CPU)) => Way::OnCpu,
            _ if !notes.iter().any(|note| note == IN_PARTS) => Way::Whole,
            // A sort that is read by the host goes in runs anyway.
            Op::Sort { .. } if is_root => Way::Whole,
            _ => Way::InParts,
        }
    }

    /// The nodes that run together with the root, if that runs whole.
    fn whole_nodes(&self) -> Vec<&Node> {
        let is_whole = |node: &Node| self.way(node) == Way::Whole;
        below(&self.root, &is_whole).into_iter().filter(|node| is_whole(node)).collect()
    }

    /// About how many rows `node` holds on the device, if their number grows with its input.
    fn held_rows(&self, node: &Node) -> Option<f64> {
        match &node.op {
            Op::Join(_) => Some(node.inputs[1].estimated_rows),
            Op::Reduce(reduce) if reduce.aggregates.iter().any(|call| call.distinct) => {
                Some(node.inputs[0].estimated_rows)
            }
            Op::Reduce(reduce) if reduce.keys.is_empty() => None,
            Op::Sort { .. } if node.id == self.root.id => None,
            Op::Reduce(_) | Op::Window(_) | Op::Sort { .. } => Some(node.estimated_rows),
            _ => None,
        }
    }

    /// The node that should take the most memory, of those that can still go in parts.
    fn largest_holder(&self) -> Option<&Node> {
        let holders =
            self.whole_nodes().into_iter().filter_map(|node| Some((node, self.held_rows(node)?)));
        let largest = holders.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(node, _)| node);
        largest.filter(|_| !self.statement.supply.fits(Device::Gpu))
    }

    /// Has the next attempt go another way, and returns whether there is one.
    fn step_back(&self, error: &GpuError, culprit: Option<&Arc<Counters>>) -> bool {
        let Some(reason) = error.setback().filter(|_| self.way(&self.root) != Way::OnCpu) else {
            return false;
        };
        let is_of_size =
            !matches!(error, GpuError::Lost { .. } | GpuError::Undecided | GpuError::LongText);
        match self.largest_holder().filter(|_| is_of_size) {
            Some(largest) => culprit.unwrap_or(&self.counters(largest)).note(IN_PARTS),
            None => {
                for node in self.whole_nodes().into_iter().chain([&*self.root]) {
                    send_to_cpu(&self.counters(node), reason);
                }
            }
        }
        self.shares_on_gpu.store(false, Relaxed);
        true
    }

    fn attempt(
        &self,
        statement: Arc<Statement>,
        culprit: &Arc<OnceLock<Arc<Counters>>>,
    ) -> Result<BatchStream> {
        let mut root = Node::clone(&self.root);
        let rows = match self.way(&root) {
            Way::Whole => {
                let mut host_inputs = HashMap::new();
                self.cut_off_inputs(&mut root, &statement, &mut host_inputs)?;
                let is_cut_to_fit = self.largest_holder().is_none();
                let overdraft_bytes = if is_cut_to_fit { OVERDRAFT_BYTES } else { 0 };
                let culprit = culprit.clone();
                let is_doubtful =
                    self.streams_a_doubtful_cast(&root) || streams_guessed_text(&root, &statement);
                let rows = Attempt {
                    root,
                    statement: statement.clone(),
                    host_inputs,
                    overdraft_bytes,
                    culprit,
                }
                .rows();
                return Ok(if is_doubtful {
                    held_back(rows, statement, self.counters(&self.root))
                } else {
                    rows
                });
            }
            Way::InParts if matches!(root.op, Op::Join(_)) || !group_keys(&root).is_empty() => {
                let is_doubtful = has_guessed_bound(&root, &statement.shared);
                let rows = self.in_parts(root, &statement)?;
                if is_doubtful {
                    held_back(rows, statement.clone(), self.counters(&self.root))
                } else {
                    rows
                }
            }
            way => {
                if way == Way::InParts {
                    send_to_cpu(
                        &self.counters(&root),
                        "too large for the GPU and no key divides it",
                    );
                }
                self.move_to_cpu(&mut root);
                exec::merged(exec::lower(&root, &statement)?)
            }
        };
        // The stages around the node still show the rows that pass there.
        let exits = [Stage::Decompress, Stage::UploadColumns, Stage::Download, Stage::Merge]
            .map(|stage| statement.nodes.counters(self.root.id, stage));
        Ok(rows
            .inspect_ok(move |batch| {
                exits.iter().for_each(|exit| exit.emit(batch.num_rows() as u64, 1))
            })
            .boxed())
    }

    /// Whether a kernel may still meet a value for the CPU after `node` has yielded a row.
    fn streams_a_doubtful_cast(&self, node: &Node) -> bool {
        node.device == Device::Gpu
            && !matches!(node.op, Op::Reduce(_) | Op::Sort { limit: None, .. })
            && (node.exprs().into_iter().any(calls::may_be_undecided)
                || node.inputs.iter().any(|input| self.streams_a_doubtful_cast(input)))
    }

    /// Makes a host input of each node that does not run together with `node`.
    fn cut_off_inputs(
        &self,
        node: &mut Node,
        statement: &Arc<Statement>,
        host_inputs: &mut HashMap<NodeId, Arc<dyn Producer>>,
    ) -> Result<()> {
        for input in &mut node.inputs {
            if self.way(input) == Way::Whole {
                self.cut_off_inputs(input, statement, host_inputs)?;
            } else {
                host_inputs.insert(input.id, exec::lower(input, statement)?);
                input.device = Device::Cpu;
            }
        }
        Ok(())
    }

    fn move_to_cpu(&self, node: &mut Node) {
        node.device = Device::Cpu;
        for input in node.inputs.iter_mut().filter(|input| input.device == Device::Gpu) {
            self.keep_scan_on_host(input);
            if self.way(input) == Way::OnCpu && !matches!(input.op, Op::Scan(_)) {
                self.move_to_cpu(input);
            }
        }
    }

    /// A scan whose rows the host wants as they are gains nothing from the device.
    fn keep_scan_on_host(&self, input: &Node) {
        if matches!(input.op, Op::Scan(_)) && self.way(input) == Way::Whole {
            send_to_cpu(&self.counters(input), "the host reads its rows");
        }
    }

    fn in_parts(&self, node: Node, statement: &Arc<Statement>) -> Result<BatchStream> {
        let mut inputs = Vec::new();
        for input in &node.inputs {
            self.keep_scan_on_host(input);
            let (rows, upload) =
                (exec::lower(input, statement)?, statement.nodes.counters(input.id, Stage::Upload));
            inputs.push(flow::counted(upload, statement, rows.partitions(), move |partition| {
                rows.clone().stream(partition)
            }));
        }
        let supply = Arc::new(Supply::with_bounds(TextBounds::within(&node, statement)));
        let statement = Arc::new(Statement { supply, ..Statement::clone(statement) });
        let rows = async move {
            let (alone, first) = (part::alone(&node), inputs.remove(0));
            match inputs.pop() {
                Some(build) => {
                    let join = SpooledJoin::new(alone, &statement)?;
                    let build = join.read_build(&build).await?;
                    join.finish(build, first, 1).await
                }
                None => SpooledGroups::run(alone, &group_keys(&node), first, &statement).await,
            }
        };
        Ok(rows.map_ok(exec::merged).try_flatten_stream().boxed())
    }
}

/// Whether a text may still prove too long for the device after `node` has yielded a row.
fn streams_guessed_text(node: &Node, statement: &Statement) -> bool {
    match node.op {
        _ if node.device == Device::Cpu => {
            node.output.iter().any(|field| field.class() == Class::Text)
                && has_guessed_bound(node, &statement.shared)
        }
        Op::Reduce(_) | Op::Sort { .. } | Op::Window(_) => false,
        _ => node.inputs.iter().any(|input| streams_guessed_text(input, statement)),
    }
}

/// `rows`, once all have come, so that their run can still step back at the last of them.
fn held_back(rows: BatchStream, statement: Arc<Statement>, counters: Arc<Counters>) -> BatchStream {
    let parked = rows.map(move |batch| Parked::new(&batch?, &statement.memory, &counters));
    let replay = |all| exec::cooperative(Pile(all).into_batches());
    parked.try_collect().map_ok(replay).try_flatten_stream().boxed()
}

/// Values that are equal in all the rows that a Reduce or a Window needs together.
fn group_keys(node: &Node) -> Vec<Expr> {
    match &node.op {
        Op::Reduce(reduce) => reduce.keys.iter().map(|(_, key)| key.clone()).collect(),
        Op::Window(window) => {
            let keys = window.partition.iter().filter_map(|var| node.inputs[0].field(*var));
            // Equal floats may differ in their bits.
            keys.filter(|key| !key.class().is_float()).map(Field::expr).collect()
        }
        _ => Vec::new(),
    }
}

fn is_shared(node: &Node) -> bool {
    matches!(node.op, Op::Shared { .. })
}

/// `root`, and the inputs of each node so found that `is_entered`.
fn below<'a>(root: &'a Node, is_entered: &dyn Fn(&Node) -> bool) -> Vec<&'a Node> {
    let inputs = root.inputs.iter().filter(|_| is_entered(root));
    [root].into_iter().chain(inputs.flat_map(|input| below(input, is_entered))).collect()
}
