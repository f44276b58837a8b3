//! Placement: which device runs each node, why not the GPU, and what each choice should cost.

use penstock_storage::Snapshot;

use super::stay;
use crate::gpu::{Gpu, Support};
use crate::plan::{Device, Node, NodeId, Op, Plan, ScanSource};
use crate::table;

/// Numbers the nodes, and puts on `gpu` all that it can run.
pub fn place(plan: &mut Plan, gpu: Option<&Gpu>, snapshot: &Snapshot) {
    let (root, vars) = plan.root_and_vars();
    let place_all = |root: &mut Node| {
        let support = gpu.map(|gpu| gpu.support(root, snapshot));
        place_node(
            root,
            support.as_ref(),
            Consumer { device: Device::Cpu, keeps_order: true },
            &mut 0,
        );
    };
    place_all(root);
    if gpu.is_some() {
        if stay::join_gathers(root, false, snapshot, vars) {
            place_all(root);
        }
        stay::share_on_gpu(root);
    }
}

#[derive(Clone, Copy)]
struct Consumer {
    device: Device,
    /// The order of the rows reaches the user.
    keeps_order: bool,
}

fn place_node(node: &mut Node, gpu: Option<&Support>, consumer: Consumer, last_id: &mut u32) {
    *last_id += 1;
    node.id = NodeId(*last_id);
    let is_step = is_step(&node.op);
    // Sources and the steps that only move rows are host nodes on either path.
    let gpu_for_node = gpu.filter(|gpu| {
        !node.is_in_table_order()
            && (!matches!(node.op, Op::UnionAll(_)) || union_spares_transfers(node, gpu, consumer))
            && !matches!(
                node.op,
                Op::Files(_)
                    | Op::Values(_)
                    | Op::Statistics { .. }
                    | Op::Shared { .. }
                    | Op::Series { .. }
                    | Op::Gather(_)
                    | Op::Top { .. }
                    | Op::Unnest(_)
                    | Op::Recursive { .. }
                    | Op::LastRound { .. }
            )
    });
    node.fallback = gpu_for_node.and_then(|gpu| match node.op {
        _ if let Some(reason) = gpu.obstacle(node) => Some(reason),
        Op::Scan(_) if consumer.device == Device::Cpu => {
            Some("its consumer is on the CPU".to_owned())
        }
        _ if is_step && consumer.keeps_order && is_ordered(node) => {
            Some("its rows must keep their order".to_owned())
        }
        _ => None,
    });
    node.device =
        if gpu_for_node.is_some() && node.fallback.is_none() { Device::Gpu } else { Device::Cpu };
    let passes_order_on = is_step || matches!(node.op, Op::UnionAll(_) | Op::Shared { .. });
    let keeps_order = passes_order_on && consumer.keeps_order || matches!(node.op, Op::Top { .. });
    let consumer = Consumer { device: node.device, keeps_order };
    node.inputs.iter_mut().for_each(|input| place_node(input, gpu, consumer, last_id));
}

/// On the GPU a union keeps the order of its inputs, but not that of the rows within each.
fn union_spares_transfers(union: &Node, gpu: &Support, consumer: Consumer) -> bool {
    fn ends_in_groups(node: &Node, gpu: &Support) -> bool {
        gpu.obstacle(node).is_none()
            && (matches!(node.op, Op::Reduce(_))
                || is_step(&node.op) && ends_in_groups(&node.inputs[0], gpu))
    }
    let mut reads_table = false;
    union.walk(&mut |node| reads_table |= matches!(node.op, Op::Scan(_) | Op::Shared { .. }));
    // Grouping sets read one shared subplan, which stays on the device only within one run.
    reads_table
        && (consumer.device == Device::Gpu && !consumer.keeps_order
            || union.inputs.iter().all(|input| ends_in_groups(input, gpu)))
}

fn is_step(op: &Op) -> bool {
    matches!(op, Op::Filter(_) | Op::Transform(_) | Op::Gather(_) | Op::Top { .. } | Op::Rechunk)
}

fn is_ordered(node: &Node) -> bool {
    match node.op {
        Op::Sort { .. } | Op::Series { .. } | Op::Values(_) => true,
        Op::Unnest(_) | Op::Recursive { .. } => true,
        _ => is_step(&node.op) && is_ordered(&node.inputs[0]),
    }
}

/// What a placed plan should take, in seconds. The rates are those of common hardware, which
/// `api::experience` corrects for the machine.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// With its columns resident and its kernels compiled.
    pub hot: f64,
    /// To get to that state.
    pub uploading: f64,
    pub compiling: f64,
}

const STATEMENT_SECONDS: f64 = 0.1e-3;
const CPU_VALUE_SECONDS: f64 = 0.7e-9;
const GPU_VALUE_SECONDS: f64 = 0.01e-9;
const TRANSFER_BYTE_SECONDS: f64 = 0.2e-9;
const GPU_PIPELINE_SECONDS: f64 = 0.5e-3;
const KERNEL_COMPILE_SECONDS: f64 = 0.05;
/// A row through a hash table, in plain values.
const HASH_VALUES: f64 = 6.0;
/// A row through a full sort, likewise.
const SORT_VALUES: f64 = 40.0;

pub fn cost(root: &Node, snapshot: &Snapshot, gpu: Option<&Gpu>, threads: usize) -> Cost {
    let mut cost = Cost { hot: STATEMENT_SECONDS, ..Cost::default() };
    root.walk(&mut |node| {
        let input_rows: f64 = node.inputs.iter().map(|input| input.estimated_rows).sum();
        let values = match node.op {
            Op::Scan(_) => node.estimated_rows * node.output.len() as f64 / 2.0,
            Op::Join(_) | Op::Reduce(_) => input_rows * (HASH_VALUES + node.exprs().len() as f64),
            Op::Sort { limit, .. } if limit.is_some() || node.is_presorted() => input_rows,
            Op::Sort { .. } | Op::Window(_) => input_rows * SORT_VALUES,
            _ => input_rows * node.exprs().len() as f64,
        };
        for input in node.inputs.iter().filter(|input| input.device != node.device) {
            cost.hot +=
                input.estimated_rows * 8.0 * input.output.len() as f64 * TRANSFER_BYTE_SECONDS;
        }
        let Some(gpu) = gpu.filter(|_| node.device == Device::Gpu) else {
            cost.hot += values * CPU_VALUE_SECONDS / threads as f64;
            return;
        };
        cost.hot += values * GPU_VALUE_SECONDS;
        if let Op::Scan(scan) = &node.op {
            cost.hot += GPU_PIPELINE_SECONDS;
            let stored = table::find(snapshot, &scan.table).ok();
            let is_cold = |source: &&ScanSource| {
                !stored.is_some_and(|stored| gpu.is_resident(stored, **source))
            };
            let cold_columns = scan.sources.iter().filter(is_cold).count() as f64;
            cost.uploading += cold_columns * node.estimated_rows * 3.0 * TRANSFER_BYTE_SECONDS;
            cost.compiling += KERNEL_COMPILE_SECONDS;
        }
    });
    cost
}
