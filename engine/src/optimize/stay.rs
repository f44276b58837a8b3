//! Keeps on the GPU the rows that would only visit the host between two of its nodes.

use hashbrown::HashMap;
use penstock_storage::Snapshot;

use super::wrap;
use crate::plan::{
    About, Device, Facts, Field, Gather, Join, JoinKey, JoinKind, Node, NodeId, Op, Scan,
    ScanSource, Vars,
};
use crate::table;

/// Columns up to this size are worth having on the device for however few of their rows.
const SMALL_COLUMNS_BYTES: u64 = 64 << 20;
/// Larger ones are if one row in this many is wanted.
const ROWS_PER_GATHERED_ROW: f64 = 64.0;

/// Makes each gather between GPU nodes a join with its table's row ids. Returns whether there was one.
pub fn join_gathers(
    node: &mut Node,
    feeds_gpu: bool,
    snapshot: &Snapshot,
    vars: &mut Vars,
) -> bool {
    let scan = match &node.op {
        // A join may lose the order that this relies on.
        _ if node.is_in_table_order() => return false,
        Op::Gather(gather) if feeds_gpu => scan_for(node, gather, snapshot, vars),
        _ => None,
    };
    let (is_on_gpu, mut is_changed) = (node.device == Device::Gpu || scan.is_some(), false);
    for input in &mut node.inputs {
        is_changed |= join_gathers(input, is_on_gpu, snapshot, vars);
    }
    let Some((scan, key)) = scan.filter(|_| node.inputs[0].device == Device::Gpu) else {
        return is_changed;
    };
    let kind = if key.build.facts.nullable { JoinKind::Right } else { JoinKind::Inner };
    let about = About::with("keys", "row ids, to fetch columns late".to_owned());
    wrap(node, |gather| Node {
        op: Op::Join(Join { kind, keys: vec![key], residual: None }),
        inputs: [scan].into_iter().chain(gather.inputs).collect(),
        device: Device::Gpu,
        about: Some(about.into()),
        ..gather
    });
    true
}

fn scan_for(
    node: &Node,
    gather: &Gather,
    snapshot: &Snapshot,
    vars: &mut Vars,
) -> Option<(Node, JoinKey)> {
    let (stored, rows) = (table::find(snapshot, &gather.table).ok()?, &node.inputs[0]);
    let ids = || gather.columns.iter().map(|(_, id)| *id);
    let size_bytes: u64 = stored.chunks().map(|chunk| table::loaded_bytes(chunk, ids())).sum();
    if size_bytes > SMALL_COLUMNS_BYTES
        && stored.rows() as f64 > ROWS_PER_GATHERED_ROW * rows.estimated_rows
    {
        return None;
    }
    let wanted = rows.field(gather.row_id)?;
    let range = Some(crate::plan::Range::new(0, stored.rows().saturating_sub(1).into()));
    let row_id = Field {
        var: vars.fresh(),
        facts: Facts { nullable: false, range, dictionary: None },
        ..wanted.clone()
    };
    let key = JoinKey { probe: row_id.expr(), build: wanted.expr() };
    // The scan also reads rows that were dropped before the gather, and these facts must hold of them.
    let column = |&(var, id)| {
        let (field, def) = (node.field(var)?, stored.columns.iter().find(|it| it.id == id)?);
        let facts = Facts { nullable: stored.stats(def.id).null_count > 0, ..field.facts.clone() };
        let is_plain_text = field.class() == crate::plan::Class::Text && rows.field(var).is_none();
        (is_plain_text && facts.nullable <= field.facts.nullable)
            .then(|| Field { facts, ..field.clone() })
    };
    let output = gather.columns.iter().map(column).chain([Some(row_id)]).collect::<Option<_>>()?;
    let scan = Scan {
        table: gather.table.clone(),
        table_rows: stored.rows(),
        chunks: stored.chunks().map(|chunk| chunk.id).collect(),
        sources: ids().map(ScanSource::Column).chain([ScanSource::RowId]).collect(),
    };
    let scan = Node::new(Op::Scan(scan), Vec::new(), output);
    Some((Node { estimated_rows: stored.rows() as f64, ..scan }, key))
}

/// Puts on the GPU the readers of each shared subplan that is computed and read within one run of GPU nodes.
pub fn share_on_gpu(root: &mut Node) {
    let (mut ids, mut repeats) = (Vec::new(), false);
    root.walk(&mut |node| match (&node.op, &node.inputs[..]) {
        (Op::Shared { id, .. }, [plan]) if plan.device == Device::Gpu => ids.push(*id),
        (Op::Recursive { .. }, _) => repeats = true,
        _ => {}
    });
    // Each round of a recursion is a run of its own.
    ids.retain(|_| !repeats);
    while !ids.is_empty() {
        let (mut runs, before) = (HashMap::new(), ids.len());
        find_runs(root, None, &ids, &mut runs);
        ids.retain(|id| runs[id].is_some());
        if ids.len() == before {
            return move_readers(root, &ids);
        }
    }
}

/// Notes for each subplan the root of the run that has all its readers, given that `ids` are on the GPU.
fn find_runs(
    node: &Node,
    run: Option<NodeId>,
    ids: &[u32],
    runs: &mut HashMap<u32, Option<NodeId>>,
) {
    let own = match node.op {
        Op::Shared { id, .. } => {
            runs.entry(id)
                .and_modify(|known| *known = known.filter(|_| *known == run))
                .or_insert(run);
            run.filter(|_| ids.contains(&id))
        }
        _ => run.or(Some(node.id)).filter(|_| node.device == Device::Gpu),
    };
    node.inputs.iter().for_each(|input| find_runs(input, own, ids, runs));
}

fn move_readers(node: &mut Node, ids: &[u32]) {
    if matches!(node.op, Op::Shared { id, .. } if ids.contains(&id)) {
        node.device = Device::Gpu;
    }
    node.inputs.iter_mut().for_each(|input| move_readers(input, ids));
}
