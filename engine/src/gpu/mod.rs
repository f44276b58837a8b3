//! The GPU executor: one generated kernel for each pipeline, over compressed resident columns.
//!
//! `device` makes every wgpu call, `columns` keeps stored columns on the device, and `run` takes
//! a plan through them. The kernels come from `penstock_shaders`. `docs/gpu.md` is the tour.

mod adapter;
mod columns;
mod device;
mod error;
mod run;
mod support;

use std::path::Path;
use std::sync::Arc;

use penstock_shaders::Memory;
use penstock_storage::Table;

pub use adapter::{AdapterReport, adapters, choose_adapter};
pub use device::GpuStatistics;
pub use error::GpuError;
pub use run::lower;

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
        self.columns.is_resident(&self.columns.segments(table, self.device.limits()), source)
    }

    /// Frees what is resident of a table that was dropped.
    pub fn forget(&self, table: &Table) {
        self.columns.forget(table);
    }

    /// The name and the WGSL of each kernel in the cache.
    pub fn kernel_sources(&self) -> Vec<(String, Arc<str>)> {
        self.device.kernel_sources()
    }

    /// Why this one node cannot run here.
    pub fn unsupported(&self, node: &Node) -> Option<String> {
        support::obstacle(node)
    }

    /// Memory that holds anything. Resident columns give way to it.
    fn allocate(&self, name: &str, words: u64) -> Result<Memory, GpuError> {
        loop {
            match self.device.allocate(name, words) {
                Err(GpuError::OverBudget { .. } | GpuError::OutOfMemory { .. })
                    if self.columns.evict_one() => {}
                result => return result,
            }
        }
    }
}
