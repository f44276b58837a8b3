//! The one context that a running statement carries.

use std::sync::Arc;

use hashbrown::HashMap;
use penstock_storage::{Snapshot, Table};

use super::part::Supply;
use super::{Bulletin, Cancellation, SharedPlans, Stretch};
use crate::Result;
use crate::gpu::Gpu;
use crate::memory::{Allowance, Parked};
use crate::monitor::NodeTree;
use crate::plan::TableRef;
use crate::settings::Settings;
use crate::table::TableCache;

#[derive(Clone)]
pub struct Statement {
    pub snapshot: Arc<Snapshot>,
    pub settings: Settings,
    /// How many partitions keep the CPU busy.
    pub threads: usize,
    pub cancellation: Cancellation,
    pub bulletin: Arc<Bulletin>,
    pub nodes: Arc<NodeTree>,
    pub tables: Arc<TableCache>,
    pub shared: Arc<SharedPlans>,
    pub memory: Arc<Allowance>,
    pub supply: Arc<Supply>,
    /// Present in the plan of one stretch.
    pub stretch: Option<Arc<Stretch>>,
    /// Within a round of a recursive query, the rows that the one before added, by the query's id.
    pub last_rounds: HashMap<u32, Vec<Parked>>,
    /// Present if any node is placed on it.
    pub gpu: Option<Arc<Gpu>>,
}

impl Statement {
    pub fn table(&self, table: &TableRef) -> Result<&Arc<Table>> {
        crate::table::find(&self.snapshot, table)
    }
}
