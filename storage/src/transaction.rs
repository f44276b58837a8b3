//! Changes that one connection sees, and that everyone else sees together or never.
//!
//! A transaction edits its own copy of a snapshot. Its commit makes the same edits to the newest
//! one, and fails if any no longer fits, so the first of two to change one thing wins.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::record::Edit;
use crate::{Chunk, DefinitionName, Snapshot, Table, TableId};

/// The schema of the tables that only one connection sees. Nothing about them is ever logged.
pub const TEMPORARY_SCHEMA: &str = "pg_temp";

#[derive(Clone)]
pub struct Transaction {
    pub(crate) base: Arc<Snapshot>,
    pub(crate) view: Arc<Snapshot>,
    pub(crate) edits: Vec<Edit<Arc<Chunk>>>,
    pub(crate) required: Vec<DefinitionName>,
}

impl Transaction {
    /// The commit that it started from.
    pub fn base(&self) -> &Arc<Snapshot> {
        &self.base
    }

    /// That, with its own changes and its temporary tables.
    pub fn view(&self) -> &Arc<Snapshot> {
        &self.view
    }

    /// For the connection's next transaction.
    pub fn temporary_tables(&self) -> Vec<Arc<Table>> {
        self.view.tables().filter(|table| table.is_temporary()).cloned().collect()
    }

    /// The lasting tables that it has made, changed or dropped.
    pub fn changed_tables(&self) -> impl Iterator<Item = TableId> + use<> {
        self.edits.iter().filter_map(Edit::table).collect::<BTreeSet<_>>().into_iter()
    }

    /// False if all the chunks that `table` had are certain to be in it afterwards.
    pub fn takes_chunks_from(&self, table: TableId) -> bool {
        let mut own = self.edits.iter().filter(|edit| edit.table() == Some(table));
        own.any(|edit| matches!(edit, Edit::Delete { .. } | Edit::Replace { .. }))
    }

    pub fn has_changes(&self) -> bool {
        !self.edits.is_empty()
    }
}
