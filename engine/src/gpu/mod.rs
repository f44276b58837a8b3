//! The GPU executor: one generated kernel for each pipeline, over compressed resident columns.
//!
//! `device` makes every wgpu call, `columns` keeps stored columns on the device, and `run` takes
//! a plan through them. `retreat` finds another way for what does not fit.
//! The kernels come from `penstock_shaders`. `docs/gpu.md` is the tour.

mod adapter;
mod calls;
mod columns;
mod device;
mod error;
mod retreat;
mod run;
mod support;
mod text;

use std::path::Path;
use std::sync::Arc;

use hashbrown::HashSet;
use penstock_shaders::Memory;
use penstock_storage::{ChunkId, Snapshot, Table, TableId};

pub use adapter::{AdapterReport, adapters, choose_adapter};
pub use device::{GpuFault, GpuStatistics};
pub use error::GpuError;
pub use retreat::{IN_PARTS, ON_THE_CPU, lower, or_on_cpu, rows_or_on_cpu};
pub use run::part_rows;
pub use support::Support;
pub use text::TextBounds;

use crate::plan::{Node, ScanSource};
use crate::settings::GpuSettings;
use columns::Columns;
use device::Device;

/// An open device, with its resident columns and compiled kernels. Statements share it.
pub struct Gpu {
    report: AdapterReport,
    columns: Columns,
    device: Device,
}

impl Gpu {
    /// Kernels are saved in `kernel_cache_folder` when the `Gpu` is dropped, where the backend
    /// can save them.
    pub fn open(
        settings: &GpuSettings,
        kernel_cache_folder: Option<&Path>,
    ) -> Result<Arc<Gpu>, GpuError> {
        let (adapter, report) = adapter::choose(settings)?;
        let device = Device::open(&adapter, settings, kernel_cache_folder)?;
        Ok(Arc::new(Gpu { report, columns: Columns::default(), device }))
    }

    pub fn report(&self) -> &AdapterReport {
        &self.report
    }

    /// A lost device fails all further work, and must be opened again.
    pub fn is_lost(&self) -> bool {
        self.device.is_lost()
    }

    pub fn statistics(&self) -> GpuStatistics {
        GpuStatistics { resident_bytes: self.columns.resident_bytes(), ..self.device.statistics() }
    }

    /// Whether scanning all of `source` would upload nothing.
    pub fn is_resident(&self, table: &Table, source: ScanSource) -> bool {
        let (column, text) = match source {
            ScanSource::RowId => return true,
            ScanSource::Codes(column) => (column, None),
            ScanSource::Column(column) => {
                let is_text =
                    table.columns.iter().any(|def| def.id == column && def.column_type.is_bytes());
                (column, is_text.then_some(column))
            }
        };
        self.columns.is_resident(&self.columns.segments(table, text, self.device.limits()), column)
    }

    /// Frees what is resident of chunks that have left a table.
    pub fn forget(&self, table: TableId, chunks: &HashSet<ChunkId>) {
        self.columns.forget(table, chunks);
    }

    /// The name and the WGSL of each kernel in the cache.
    pub fn kernel_sources(&self) -> Vec<(String, Arc<str>)> {
        self.device.kernel_sources()
    }

    /// What tells, for each node of the plan under `root`, why it cannot run here.
    pub fn support(&self, root: &Node, snapshot: &Snapshot) -> Support {
        Support::new(root, snapshot)
    }

    /// For tests: see [`GpuFault`]. Returns the fault that had not yet struck.
    pub fn inject(&self, fault: Option<GpuFault>) -> Option<GpuFault> {
        self.device.inject(fault)
    }

    /// What statements are working in: all that is in use but the resident columns.
    fn working_bytes(&self) -> u64 {
        self.device.used_bytes().saturating_sub(self.columns.resident_bytes())
    }

    /// How much one node should work in. It leaves as much again to others.
    fn room_bytes(&self) -> u64 {
        let budget_bytes = self.device.limits().planned_bytes();
        (budget_bytes.saturating_sub(self.working_bytes()) / 2).max(budget_bytes / 16)
    }

    /// Memory that holds anything. Resident columns give way to it, and only when none is left may
    /// it pass the budget, by `overdraft_bytes`.
    fn allocate(&self, name: &str, words: u64, overdraft_bytes: u64) -> Result<Memory, GpuError> {
        let mut has_waited = false;
        loop {
            match self.device.allocate(name, words, 0) {
                Err(GpuError::OverBudget { .. } | GpuError::OutOfMemory { .. }) => {}
                result => return result,
            }
            if self.columns.evict_one() {
                continue;
            }
            if std::mem::replace(&mut has_waited, true) {
                return self.device.allocate(name, words, overdraft_bytes);
            }
            self.device.wait_for_work()?;
        }
    }
}
