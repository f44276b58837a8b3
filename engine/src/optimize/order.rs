//! Finds the joins, groups and sorts that the clustering of their tables has done half of, and cuts
//! them into [`Stretches`].

use std::sync::Arc;

use penstock_storage::ColumnId;
use rayon::prelude::*;

use super::Optimizer;
use crate::Result;
use crate::plan::{
    Class, Expr, ExprOp, JoinKind, Node, Op, OrderKey, Scan, ScanSource, SortKey, Sorting,
    Stretches, Var,
};
use crate::table::{self, ChunkOrder, Options};

/// Enough stretches to keep many cores busy to the end, unless they would be too short to repay
/// starting or too long for the cache.
const WANTED_STRETCHES: usize = 64;
const STRETCH_ROWS: (usize, usize) = (32 << 10, 256 << 10);
/// A stretch reads a slice of every chunk that it overlaps. Past this many slices for each chunk and
/// stretch, the loads have yet to be sorted together.
const MAX_SLICES: usize = 8;

/// A subplan whose rows each come from one stretch.
struct Clustered<'a> {
    /// The columns that are known to equal the first clustering key.
    keys: Vec<Var>,
    scans: Vec<&'a Scan>,
    /// While the rows are in the order of their one scan: the names of each clustering column.
    order: Vec<Vec<Var>>,
}

impl Optimizer<'_> {
    pub(super) fn use_order(&self, node: &mut Node) -> Result<()> {
        node.stretches = self.stretches(node)?.map(Arc::new);
        if node.stretches.is_some() {
            return Ok(());
        }
        node.inputs.iter_mut().try_for_each(|input| self.use_order(input))
    }

    fn stretches(&self, node: &Node) -> Result<Option<Stretches>> {
        let (found, sort_keys) = match &node.op {
            Op::Sort { keys, .. } if !keys.is_empty() => {
                let rows = &node.inputs[0];
                let leads = |found: &Clustered| {
                    found.keys.contains(&keys[0].var) && has_nulls_at_top(rows, &keys[0])
                };
                (self.clustered(rows).filter(leads), &keys[..])
            }
            Op::Join(_) | Op::Reduce(_) => (self.clustered(node), &[][..]),
            _ => return Ok(None),
        };
        let Some(found) = found else { return Ok(None) };
        let (mut orders, mut key_name) = (Vec::new(), String::new());
        for scan in &found.scans {
            let table = table::find(self.snapshot, &scan.table)?;
            let columns = Options::of(table)?.cluster_by;
            let chunks = table::scanned_chunks(table, &scan.chunks);
            let own = chunks.par_iter().map(|placed| self.tables.order(&placed.chunk, &columns));
            let Some(own) = own.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
            orders.extend(own);
            let key = table.columns.iter().find(|column| column.id == columns[0]);
            key_name.extend(key.filter(|_| key_name.is_empty()).map(|column| &*column.name));
        }
        let cuts = cuts(&orders);
        let stretch_of = |key: &OrderKey| cuts.partition_point(|cut| cut <= key);
        let slices: usize =
            orders.iter().map(|it| stretch_of(&it.last[0]) - stretch_of(&it.first[0]) + 1).sum();
        if slices > MAX_SLICES * (orders.len() + cuts.len()) {
            return Ok(None);
        }
        let follows = |(key, names): (&SortKey, &Vec<Var>)| {
            names.contains(&key.var) && !key.descending && has_nulls_at_top(&node.inputs[0], key)
        };
        let sorting = match sort_keys.len() {
            columns @ 1..
                if sort_keys.iter().zip(&found.order).take_while(|it| follows(*it)).count()
                    == columns =>
            {
                sorting(orders, columns)
            }
            _ => Sorting::EachStretch,
        };
        Ok(Some(Stretches { cuts, key_name, sorting }))
    }

    fn clustered<'a>(&self, node: &'a Node) -> Option<Clustered<'a>> {
        let input = |side: usize| self.clustered(&node.inputs[side]);
        let found = match &node.op {
            Op::Scan(scan) => {
                let options = Options::of(table::find(self.snapshot, &scan.table).ok()?).ok()?;
                let names = options.cluster_by.iter().map(|column| names_of(*column, node, scan));
                let order: Vec<_> = names.collect();
                Clustered { keys: order.first()?.clone(), scans: vec![scan], order }
            }
            Op::Filter(_) | Op::Gather(_) => input(0)?,
            Op::Transform(columns) => {
                let mut found = input(0)?;
                for names in found.order.iter_mut().chain([&mut found.keys]) {
                    names.extend(copies(columns, names));
                }
                found
            }
            Op::Reduce(reduce) => {
                let found = input(0)?;
                Clustered { keys: copies(&reduce.keys, &found.keys), order: Vec::new(), ..found }
            }
            Op::Join(join) => {
                let (probe, build) = (input(0)?, input(1)?);
                join.keys.iter().find(|key| {
                    is_among(&key.probe, &probe.keys) && is_among(&key.build, &build.keys)
                })?;
                let keys = match join.kind {
                    JoinKind::Mark { null_aware_keys: 1.., .. } => return None,
                    JoinKind::Inner => [probe.keys, build.keys].concat(),
                    JoinKind::Left | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { .. } => {
                        probe.keys
                    }
                    JoinKind::Right | JoinKind::BuildSemi | JoinKind::BuildAnti => build.keys,
                    JoinKind::Full => Vec::new(),
                };
                return Some(Clustered {
                    keys,
                    scans: [probe.scans, build.scans].concat(),
                    order: Vec::new(),
                });
            }
            _ => return None,
        };
        (!found.keys.is_empty()).then_some(found)
    }
}

/// None for a type that is not stored in its own order, such as a float.
fn names_of(column: ColumnId, node: &Node, scan: &Scan) -> Vec<Var> {
    let fields = node.output.iter().zip(&scan.sources);
    let own = fields.filter(|(field, source)| {
        **source == ScanSource::Column(column)
            && (field.class().is_integer() || matches!(field.class(), Class::Bool | Class::Text))
    });
    own.map(|(field, _)| field.var).collect()
}

fn copies(columns: &[(Var, Expr)], of: &[Var]) -> Vec<Var> {
    columns.iter().filter(|(_, value)| is_among(value, of)).map(|(var, _)| *var).collect()
}

/// Whether it has the stored value of one of those columns.
fn is_among(expr: &Expr, columns: &[Var]) -> bool {
    match expr.op {
        ExprOp::Convert => is_among(&expr.args[0], columns),
        _ => expr.as_var().is_some_and(|var| columns.contains(&var)),
    }
}

/// Whether `key` takes NULL for the greatest value, as clustering does.
fn has_nulls_at_top(rows: &Node, key: &SortKey) -> bool {
    key.nulls_first == key.descending || rows.field(key.var).is_some_and(|it| !it.facts.nullable)
}

/// A key with more rows than a stretch should have gets one to itself, which threads may then share.
fn cuts(orders: &[Arc<ChunkOrder>]) -> Vec<OrderKey> {
    let mut samples: Vec<&OrderKey> = orders.iter().flat_map(|it| &it.samples).collect();
    samples.sort_unstable();
    let (least, most) = STRETCH_ROWS;
    let rows: usize = orders.iter().map(|it| it.rows).sum();
    let stretches = rows.div_ceil((rows / WANTED_STRETCHES).clamp(least, most));
    let step = (samples.len() / stretches.max(1)).max(1);
    let picked: Vec<&OrderKey> = samples.into_iter().step_by(step).collect();
    let cut = |&[before, key]: &[&OrderKey; 2]| {
        if before == key { key.successor() } else { Some(key.clone()) }
    };
    let mut cuts: Vec<OrderKey> = picked.array_windows().filter_map(cut).collect();
    cuts.dedup();
    cuts
}

/// What it takes to bring these chunks' rows into the order of the first `columns` clustering keys.
fn sorting(mut orders: Vec<Arc<ChunkOrder>>, columns: usize) -> Sorting {
    let ascend = |orders: &[Arc<ChunkOrder>]| {
        orders.iter().all(|it| it.first.len() >= columns)
            && orders.array_windows().all(|[a, b]| a.last[..columns] <= b.first[..columns])
    };
    if ascend(&orders) {
        return Sorting::Nothing;
    }
    orders.sort_by(|a, b| a.cmp_keys(b));
    if ascend(&orders) { Sorting::OrderChunks } else { Sorting::EachStretch }
}
