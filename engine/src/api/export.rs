//! COPY TO, as a statement: a query whose rows go to files.

use std::sync::Arc;

use penstock_storage::Snapshot;

use super::job::{Job, presented};
use crate::monitor::Sink;
use crate::sql::statements::Export;
use crate::{Result, files};

impl Job {
    /// Returns how many rows it wrote.
    pub async fn export(&self, export: Export, snapshot: &Arc<Snapshot>) -> Result<u64> {
        let Export { plan, options } = export;
        let (plan, statement) =
            self.prepare(plan, snapshot, Sink::Files(options.location.clone()))?;
        let (schema, rows) = presented(plan, statement.clone())?;
        files::export::write(rows, &schema, &options, self.store().folder(), &statement).await
    }
}
