//! Enforces primary and unique keys, by a query for a value that new rows share with any other.
//!
//! A statement checks its rows against what its transaction sees. The commit checks again if others
//! have written to the table since.

use std::sync::Arc;

use futures::TryStreamExt;
use hashbrown::HashSet;
use penstock_storage::{Chunk, ColumnDef, ColumnStats, Scalar, Snapshot, Table, Transaction};

use super::job::Job;
use crate::plan::types;
use crate::sql::Command;
use crate::sql::statements::quoted;
use crate::table::{Key, Options};
use crate::{Error, Result, TextColumn};

/// Up to this many new values are looked up in the other chunks' filters.
const MAX_LOOKUPS: u32 = 1024;
const NEW: &str = "new";
const NEAR: &str = "near";

impl Job {
    /// `new` are some of the table's chunks, and the others are known to repeat no key.
    pub async fn check_keys(&self, table: &Table, keys: &[Key], new: &[Arc<Chunk>]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let ids: HashSet<_> = new.iter().map(|chunk| chunk.id).collect();
        let (new, old): (Vec<_>, Vec<_>) =
            table.chunks().cloned().partition(|chunk| ids.contains(&chunk.id));
        for key in keys {
            let columns: Vec<&ColumnDef> = key
                .columns
                .iter()
                .filter_map(|id| table.columns.iter().find(|column| column.id == *id))
                .collect();
            let near = self.near(&old, &new, &columns)?;
            if near.iter().chain(&new).map(|chunk| u64::from(chunk.rows)).sum::<u64>() <= 1 {
                continue;
            }
            let names: Vec<String> =
                columns.iter().map(|column| quoted(&column.name, '"')).collect();
            let all = |test: &dyn Fn(&String) -> String| {
                names.iter().map(test).collect::<Vec<_>>().join(" AND ")
            };
            let (list, is_known) = (names.join(", "), all(&|name| format!("{name} IS NOT NULL")));
            let mut rows = format!("SELECT {list} FROM pg_temp.{NEW} WHERE {is_known}");
            if !near.is_empty() {
                let is_same = all(&|name| format!("{NEW}.{name} = {NEAR}.{name}"));
                rows += &format!(
                    " UNION ALL SELECT {list} FROM pg_temp.{NEAR} WHERE EXISTS (SELECT 1 FROM pg_temp.{NEW} WHERE {is_same})"
                );
            }
            let job = self.quietly();
            let first = job.excerpt(&Snapshot::default(), NEW, table, new.clone())?;
            let both = job.excerpt(&first.snapshot, NEAR, table, near)?;
            let sql = format!(
                "SELECT {list} FROM ({rows}) AS found GROUP BY {list} HAVING count(*) > 1 LIMIT 1"
            );
            if let Some(values) = job.first_row(&sql, &both.snapshot).await? {
                let columns = columns
                    .iter()
                    .map(|column| column.name.as_str())
                    .collect::<Vec<_>>()
                    .join(", ");
                return Err(Error::DuplicateKey {
                    table: table.name.clone(),
                    key: key.name.clone(),
                    columns,
                    values,
                });
            }
        }
        Ok(())
    }

    /// The `old` chunks that may share a key with the `new`.
    fn near(
        &self,
        old: &[Arc<Chunk>],
        new: &[Arc<Chunk>],
        columns: &[&ColumnDef],
    ) -> Result<Vec<Arc<Chunk>>> {
        let mut near = old.to_vec();
        // Equal values of other types may be stored differently.
        let is_plain = |column: &&&ColumnDef| {
            column.column_type.is_bytes()
                || types::limit(&types::of_column(column.column_type)).is_some()
        };
        for column in columns.iter().filter(is_plain) {
            let mut stats = ColumnStats::EMPTY;
            new.iter().for_each(|chunk| stats.merge(chunk.stats(column.id)));
            near.retain(|chunk| {
                let other = chunk.stats(column.id);
                overlap(stats.range, other.range) || overlap(stats.prefix_range, other.prefix_range)
            });
            if near.is_empty()
                || new.iter().map(|chunk| u64::from(chunk.rows)).sum::<u64>() > MAX_LOOKUPS.into()
            {
                continue;
            }
            let mut values: Vec<Scalar> = Vec::new();
            for chunk in new {
                let (data, _) = self.store().read_rows(
                    chunk,
                    column.id,
                    &(0..chunk.rows).collect::<Vec<_>>(),
                )?;
                values.extend((0..data.len()).filter_map(|row| data.scalar(row)));
            }
            let kept = near
                .into_iter()
                .map(|chunk| Ok(chunk.may_contain(column.id, &values)?.then_some(chunk)));
            near = kept.filter_map(Result::transpose).collect::<Result<_>>()?;
        }
        Ok(near)
    }

    /// Its values as text, between commas.
    async fn first_row(&self, sql: &str, snapshot: &Arc<Snapshot>) -> Result<Option<String>> {
        let binder = crate::sql::Binder {
            database: crate::sql::statements::schemas::MASTER,
            ..self.binder(snapshot).unchecked()
        };
        let Command::Query(plan) = binder.bind(sql)? else {
            return Err(Error::internal("not a query"));
        };
        let Some(batch) = self.query(plan, snapshot)?.1.try_next().await? else { return Ok(None) };
        let text = |column: &datafusion::arrow::array::ArrayRef| {
            let mut text = String::new();
            TextColumn::new(column.as_ref())?.write(0, &mut text).map(|_| text)
        };
        Ok(Some(batch.columns().iter().map(text).collect::<Result<Vec<_>>>()?.join(", ")))
    }

    /// No one else may commit between this and the transaction's own commit.
    pub async fn check_keys_against_others(&self, transaction: &Transaction) -> Result<()> {
        let newest = self.store().snapshot();
        let mut contested = transaction.changed_tables().filter_map(|id| {
            let (theirs, base) = (newest.table_by_id(id)?, transaction.base().table_by_id(id)?);
            (theirs.stamp() != base.stamp()).then_some(theirs)
        });
        let Some(first) = contested.next() else { return Ok(()) };
        let (contested, merged): (Vec<_>, _) =
            ([first].into_iter().chain(contested).collect(), self.store().preview(transaction)?);
        for theirs in contested {
            let Some(table) = merged.table_by_id(theirs.id) else { continue };
            let (known, ours) = (Options::of(theirs)?.keys, Options::of(table)?);
            let (old_keys, new_keys): (Vec<_>, Vec<_>) =
                ours.enforced_keys().cloned().partition(|key| known.contains(key));
            if old_keys.is_empty() && new_keys.is_empty() {
                continue;
            }
            let committed: HashSet<_> = theirs.chunks().map(|chunk| chunk.id).collect();
            let all: Vec<_> = table.chunks().cloned().collect();
            let added: Vec<_> =
                all.iter().filter(|chunk| !committed.contains(&chunk.id)).cloned().collect();
            self.check_keys(table, &old_keys, &added).await?;
            self.check_keys(table, &new_keys, &all).await?;
        }
        Ok(())
    }
}

fn overlap<T: Ord>(left: Option<(T, T)>, right: Option<(T, T)>) -> bool {
    left.zip(right).is_some_and(|(left, right)| left.0 <= right.1 && right.0 <= left.1)
}
