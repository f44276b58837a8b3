//! ANALYZE, on demand and in upkeep.
//!
//! A summary conflicts with no other change, and moves no row, so it waits for no transaction.

use std::sync::Arc;

use penstock_storage::{Change, Summary, Table, TableId, Transaction};

use super::job::Job;
use super::writes::current;
use crate::Result;

/// Upkeep analyses a table once this share of its rows has changed.
const STALE_SHARE: f64 = 0.3;
/// Fewer changes do not repay a commit.
const MIN_CHANGED_ROWS: u64 = 1_000;

pub(super) fn is_due(table: &Table) -> bool {
    let (changed, rows) = (table.changed_rows(), table.summary().map_or(0, |it| it.rows));
    table.rows() > 0 && changed >= MIN_CHANGED_ROWS && changed as f64 >= STALE_SHARE * rows as f64
}

impl Job {
    pub async fn analyze(&self, tables: &[TableId], transaction: &mut Transaction) -> Result<()> {
        for &table in tables {
            let (stored, job) = (current(transaction, table)?, self.clone());
            let sample =
                move || Summary::of(&stored, &|| job.activity.cancellation.check().is_ok());
            let summary = tokio::task::spawn_blocking(sample).await?;
            self.activity.cancellation.check()?;
            self.apply(
                vec![Change::Summarize { table, summary: Arc::new(summary?) }],
                transaction,
            )?;
        }
        Ok(())
    }

    pub async fn analyze_if_due(&self, table: TableId) -> Result<()> {
        let mut transaction = self.store().begin(&[])?;
        if transaction.view().table_by_id(table).is_some_and(|it| is_due(it)) {
            self.analyze(&[table], &mut transaction).await?;
        }
        self.commit(&transaction).await
    }
}
