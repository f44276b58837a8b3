//! A scan under its conditions: which chunks it reads, and what spared it the others.

use std::sync::Arc;

use penstock_storage::{Chunk, ColumnId, Table};

use super::{Optimizer, skip};
use crate::Result;
use crate::plan::{About, Expr, Node, Op, ScanAbout, ScanSource, TableRef};
use crate::table::{self, Options};

impl Optimizer<'_> {
    pub(super) fn filtered_scan(&mut self, mut node: Node, conditions: Vec<Expr>) -> Result<Node> {
        let Op::Scan(scan) = &node.op else { return Ok(node) };
        let table = table::find(self.snapshot, &scan.table)?;
        self.estimates.learn_table(&node, table, &conditions);
        let (mut kept, mut about): (Vec<&Arc<Chunk>>, _) =
            (table.chunks().collect(), About::default());
        let all_chunks = kept.len();
        let mut by_range = Vec::new();
        for test in &conditions {
            let before = kept.len();
            kept.retain(|chunk| skip::may_match(test, &node, chunk));
            by_range
                .extend(stored_columns(test, &node).into_iter().filter(|_| kept.len() < before));
        }
        let mut by_index = Vec::new();
        for (column, values) in conditions.iter().filter_map(|test| skip::lookup(test, &node)) {
            by_index.extend(kept.iter().any(|chunk| chunk.has_filter(column)).then_some(column));
            let found = kept
                .into_iter()
                .map(|chunk| Ok(chunk.may_contain(column, &values)?.then_some(chunk)));
            kept = found.filter_map(Result::transpose).collect::<Result<_>>()?;
        }
        if !by_range.is_empty() || !by_index.is_empty() {
            let options = Options::of(table)?;
            let (clustered, others): (Vec<_>, _) =
                by_range.into_iter().partition(|it| options.cluster_by.contains(it));
            about.add("clustering used", names(table, &clustered));
            about.add("ranges used", names(table, &others));
            let indexes = options
                .keys
                .iter()
                .filter(|key| key.columns.iter().any(|it| by_index.contains(it)));
            about.add("index used", indexes.map(|key| &*key.name).collect::<Vec<_>>().join(", "));
        }
        let best = self.best_clustering(&node, &conditions);
        about.scan = Some(ScanAbout {
            table: TableRef::of(table),
            chunks_scanned: kept.len() as u64,
            chunks_skipped: (all_chunks - kept.len()) as u64,
            best_clustering: best.map(|(column, _)| names(table, &[column])),
            can_skip: best.is_some_and(|(_, can_skip)| can_skip),
        });
        (node.estimated_rows, node.about) =
            (kept.iter().map(|chunk| f64::from(chunk.rows)).sum(), Some(Arc::new(about)));
        if let Op::Scan(scan) = &mut node.op {
            scan.chunks = kept.iter().map(|chunk| chunk.id).collect();
        }
        Ok(self.filtered(node, conditions))
    }

    /// The column whose conditions keep the fewest rows, among those that could skip chunks if there are any.
    fn best_clustering(&self, scan: &Node, conditions: &[Expr]) -> Option<(ColumnId, bool)> {
        let mut groups: Vec<((ColumnId, bool), Vec<Expr>)> = Vec::new();
        for test in conditions {
            let Some(column) = stored_columns(test, scan).first().copied() else { continue };
            let key = (column, skip::can_skip(test));
            match groups.iter_mut().find(|(known, _)| *known == key) {
                Some((_, tests)) => tests.push(test.clone()),
                None => groups.push((key, vec![test.clone()])),
            }
        }
        let ranked = groups.iter().map(|(key, tests)| {
            (*key, f64::from(u8::from(!key.1)) + self.estimates.share_of_all(tests))
        });
        ranked.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(key, _)| key)
    }
}

fn stored_columns(test: &Expr, scan: &Node) -> Vec<ColumnId> {
    let mut columns = Vec::new();
    test.for_each_var(&mut |var| {
        if let (Op::Scan(stored), Some(position)) = (&scan.op, scan.position(var))
            && let ScanSource::Column(column) = stored.sources[position]
            && column != ColumnId::LIVE
        {
            columns.push(column);
        }
    });
    columns
}

fn names(table: &Table, columns: &[ColumnId]) -> String {
    let named = table.columns.iter().filter(|column| columns.contains(&column.id));
    named.map(|column| &*column.name).collect::<Vec<_>>().join(", ")
}
