//! The statements that write rows, or change what a table's rows must be.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};
use penstock_storage::{
    Change, Chunk, Shape, Snapshot, TEMPORARY_SCHEMA, Table, TableId, Transaction,
};

use super::job::{Job, Outcome};
use super::load::Sources;
use crate::exec::{self, BatchStream, Producer, Statement};
use crate::monitor::Sink;
use crate::plan::{Node, Plan, TableRef, types};
use crate::sql::statements::{
    Alteration, EXCERPT, NewTable, RETURNED, Returning, Staged, Step, Write,
};
use crate::table::write::{Destination, Identity, write_chunks};
use crate::table::{self, Chore, Options, Removal};
use crate::{Error, Result, gpu};

const MAX_RETURNED_BYTES: usize = 256 << 20;

/// Makes the producer of a plan's root.
pub(super) type Lower = Box<dyn FnOnce(&Node, &Arc<Statement>) -> Result<Arc<dyn Producer>> + Send>;

/// A snapshot with some chunks as a temporary table of their own. Caches forget it when it is dropped.
pub(super) struct Excerpt<'a> {
    job: &'a Job,
    name: &'static str,
    pub snapshot: Arc<Snapshot>,
}

impl Drop for Excerpt<'_> {
    fn drop(&mut self) {
        if let Some(table) = self.snapshot.table(TEMPORARY_SCHEMA, self.name) {
            self.job.shared.forget_replaced(table, table);
        }
    }
}

pub(super) fn current(transaction: &Transaction, table: TableId) -> Result<Arc<Table>> {
    let found = transaction.view().table_by_id(table).cloned();
    found.ok_or_else(|| penstock_storage::Error::TableGone { table }.into())
}

fn rows_in(chunks: &[Arc<Chunk>]) -> u64 {
    table::upkeep::live_rows(chunks)
}

impl Job {
    pub fn excerpt(
        &self,
        snapshot: &Snapshot,
        name: &'static str,
        shape: &Shape,
        chunks: Vec<Arc<Chunk>>,
    ) -> Result<Excerpt<'_>> {
        Ok(Excerpt {
            job: self,
            name,
            snapshot: self.store().with_excerpt(snapshot, name, shape, chunks)?,
        })
    }

    /// Runs a plan into chunks, in the order of the table's clustering.
    async fn chunks(
        &self,
        mut plan: Plan,
        snapshot: &Arc<Snapshot>,
        mut destination: Destination,
        lower: Lower,
    ) -> Result<Vec<Arc<Chunk>>> {
        let Destination { shape, options, adds, .. } = &destination;
        let clustering = options
            .cluster_by
            .iter()
            .filter_map(|id| shape.columns.iter().position(|column| column.id == *id));
        if *adds {
            plan = plan.sorted_by(clustering.collect());
        }
        let (plan, statement) =
            self.prepare(plan, snapshot, Sink::Table(TableRef::of(shape).to_string()))?;
        destination.sources = plan.sources()?;
        let mut lower = Some(lower);
        let write = |statement: Arc<Statement>| {
            // Only a plan with nodes on the GPU runs twice, and a load has none.
            let rows = lower.take().unwrap_or(Box::new(exec::lower))(&plan.root, &statement);
            // The marks of a try that fails must not hide those rows from the next.
            let removal = destination.removal.as_ref().map(|removal| Arc::new(removal.draft()));
            let own = Destination { removal: removal.clone(), ..destination.clone() };
            async move { Ok((write_chunks(rows?, own, &statement).await?, removal)) }
        };
        let (chunks, draft) = gpu::or_on_cpu(&plan.root, &statement, write).await?;
        if let Some((removal, draft)) = destination.removal.zip(draft) {
            removal.adopt(&draft);
        }
        Ok(chunks)
    }

    pub async fn create(
        &self,
        new: NewTable,
        sources: Option<Sources>,
        transaction: &mut Transaction,
    ) -> Result<u64> {
        let NewTable { shape, plan, mut changes, .. } = new;
        let rows = match sources {
            Some(sources) => {
                let column_types: Vec<_> = shape
                    .columns
                    .iter()
                    .map(|column| types::of_column(column.column_type))
                    .collect();
                let names = shape.columns.iter().map(|column| column.name.as_str());
                Some((Plan::of_rows(names.zip(&column_types), Vec::new()), sources.into_lower()?))
            }
            None => plan.map(|plan| (plan, Box::new(exec::lower) as Lower)),
        };
        let mut chunks = Vec::new();
        if let Some((plan, lower)) = rows {
            chunks =
                self.chunks(plan, transaction.view(), Destination::new(&shape)?, lower).await?;
        }
        let rows = rows_in(&chunks);
        changes.push(Change::CreateTable { shape, chunks });
        self.apply(changes, transaction).map(|()| rows)
    }

    /// `snapshot` is what it was planned on.
    pub async fn write(
        &self,
        write: Write,
        snapshot: Arc<Snapshot>,
        transaction: &mut Transaction,
    ) -> Result<Outcome> {
        let Write { table, steps, refuses_repeats, returning } = write;
        let (removal, identities) =
            (Arc::new(Removal::new(&table, refuses_repeats)), self.identities(&table)?);
        let (mut chunks, mut inserted_rows) = (Vec::new(), 0);
        for Step { plan, adds, removes } in steps {
            let mut destination = Destination { adds, ..Destination::new(&table)? };
            destination.removal = removes.then(|| removal.clone());
            destination.identities = identities.clone();
            // Clients match returned numbers to their rows by order, which sorting would lose.
            if returning.is_some() && !removes && !identities.is_empty() {
                destination.options.cluster_by.clear();
            }
            let own = self.chunks(plan, &snapshot, destination, Box::new(exec::lower)).await?;
            inserted_rows += if removes { 0 } else { rows_in(&own) };
            chunks.extend(own);
        }
        let mut outcome =
            Outcome { rows_written: inserted_rows + removal.rows(), ..Outcome::default() };
        if let Some(returning) = returning {
            let own =
                if returning.is_deletion { std::mem::take(&mut chunks) } else { chunks.clone() };
            outcome.rows = Some(
                self.returned(&returning, self.excerpt(&snapshot, RETURNED, &table, own)?).await?,
            );
        }
        let mut changes: Vec<Change> = removal.change().into_iter().collect();
        if !chunks.is_empty() {
            changes.push(Change::Append { table: table.id, chunks: chunks.clone() });
            changes.extend(identities.iter().map(|identity| identity.change(table.id)));
        }
        self.apply(changes, transaction)?;
        let changed = current(transaction, table.id)?;
        let keys: Vec<_> = Options::of(&table)?.enforced_keys().cloned().collect();
        self.check_keys(&changed, &keys, &chunks).await.map(|()| outcome)
    }

    /// Computed whole before the commit, since an error in it must undo the statement.
    async fn returned(
        &self,
        returning: &Returning,
        rows: Excerpt<'_>,
    ) -> Result<(SchemaRef, BatchStream)> {
        let job = self.quietly();
        let (schema, mut batches) =
            job.query(returning.plan(job.binder(&rows.snapshot))?, &rows.snapshot)?;
        let (mut held, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            bytes += batch.get_array_memory_size();
            if bytes > MAX_RETURNED_BYTES {
                return Err(Error::PastLimit {
                    what: "the result of RETURNING, in bytes,",
                    limit: MAX_RETURNED_BYTES,
                });
            }
            held.push(Ok(batch));
        }
        Ok((schema, futures::stream::iter(held).boxed()))
    }

    pub async fn staged(&self, staged: Staged, transaction: &mut Transaction) -> Result<Outcome> {
        let Staged { shape, step, numbered_by, sieve, then, .. } = staged;
        // The rows keep their order, since the first of two with one key is the one that counts.
        let unsorted = Destination { options: Options::default(), ..Destination::new(&shape)? };
        let mut destination = unsorted.clone();
        destination.identities =
            numbered_by.map(|table| self.identities(&table)).transpose()?.unwrap_or_default();
        let mut chunks =
            self.chunks(step.plan, transaction.view(), destination, Box::new(exec::lower)).await?;
        if let Some(sieve) = sieve {
            // On the CPU no plan runs twice, which would find the keys taken.
            let job = self.quietly();
            let excerpt = job.excerpt(transaction.view(), EXCERPT, &shape, chunks)?;
            let plan = sieve(job.binder(&excerpt.snapshot))?;
            let destination = Destination { firsts: Some(Arc::default()), ..unsorted };
            chunks =
                job.chunks(plan, &excerpt.snapshot, destination, Box::new(exec::lower)).await?;
        }
        let excerpt = self.excerpt(transaction.view(), EXCERPT, &shape, chunks)?;
        let write = then(self.binder(&excerpt.snapshot))?;
        self.write(write, excerpt.snapshot.clone(), transaction).await
    }

    /// Numbers are handed out apart from any transaction, so that no two get the same.
    fn identities(&self, table: &Table) -> Result<Vec<Identity>> {
        let (options, mut known) = (Options::of(table)?, self.shared.identities.lock());
        let identity = |column: &penstock_storage::ColumnDef| {
            let (start, step) = options.column(column.id).identity?;
            let count = known.entry((table.id, column.id)).or_default().clone();
            count.fetch_max(table.count(column.id), std::sync::atomic::Ordering::Relaxed);
            Some(Identity { column: column.id, start, step, count })
        };
        Ok(table.columns.iter().filter_map(identity).collect())
    }

    pub async fn alter(&self, alteration: Alteration, transaction: &mut Transaction) -> Result<()> {
        let Alteration { table, shape, mut changes, .. } = alteration;
        for column in shape.columns.iter().filter(|column| !column.nullable) {
            // The statistics count deleted rows too.
            while current(transaction, table.id)?.stats(column.id).null_count > 0 {
                if table.deleted_rows() == 0
                    || !self.rewrite_some(table.id, Chore::Purge, transaction).await?
                {
                    return Err(Error::NullNotAllowed {
                        table: table.name.clone(),
                        column: column.name.clone(),
                    });
                }
            }
        }
        let (old, new) = (Options::of(&table)?, Options::of(&shape)?);
        changes.push(Change::Redefine { table: table.id, shape });
        self.apply(changes, transaction)?;
        let altered = current(transaction, table.id)?;
        let new_keys: Vec<_> =
            new.enforced_keys().filter(|key| !old.keys.contains(key)).cloned().collect();
        self.check_keys(&altered, &new_keys, &altered.chunks().cloned().collect::<Vec<_>>())
            .await?;
        while self.rewrite_some(table.id, Chore::Filters, transaction).await? {}
        Ok(())
    }

    /// Replaces the next chunks that `chore` calls for, and returns whether there were any.
    pub async fn rewrite_some(
        &self,
        table: TableId,
        chore: Chore,
        transaction: &mut Transaction,
    ) -> Result<bool> {
        let stored = current(transaction, table)?;
        let destination = Destination::new(&stored)?;
        let old = table::upkeep::next_rewrite(
            &stored,
            &destination.options,
            self.settings.chunk_rows as u64,
            chore,
        );
        if old.is_empty() {
            return Ok(false);
        }
        // One thread keeps the rows in their order, and leaves the others to users.
        let job = Job { threads: 1, ..self.quietly() };
        let excerpt = job.excerpt(transaction.view(), EXCERPT, &stored, old.clone())?;
        let plan = job.binder(&excerpt.snapshot).all_rows(&TableRef::temporary(EXCERPT))?;
        let chunks =
            job.chunks(plan, &excerpt.snapshot, destination, Box::new(exec::lower)).await?;
        self.apply(vec![Change::Replace { table, old, chunks }], transaction).map(|()| true)
    }
}
