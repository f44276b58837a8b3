//! The device: memory, kernels and the queue. No other module calls wgpu on an open device.
//!
//! Work is recorded as a list of [`Command`]s and handed to the one thread that submits and
//! polls. Invariant: every wgpu failure comes back as a [`GpuError`]; none is a panic.

mod encode;
mod fault;
mod health;
mod kernels;
mod limits;
mod pool;
mod queue;
mod ring;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_shaders::{Kernel, Memory};

pub use encode::{Command, Dispatch, Loaded};
pub use fault::GpuFault;
pub use limits::{Limits, OVERDRAFT_BYTES};
pub use pool::Allocation;
pub use queue::{Completion, Ticket};

use super::GpuError;
use crate::settings::GpuSettings;
use health::Guarded;
use kernels::Kernels;
use pool::Pool;
use queue::Queue;
use ring::Ring;

/// Up to this size, wgpu's own staging is cheaper than waiting for a turn of the ring.
const MAX_DIRECT_WRITE_WORDS: usize = 1 << 14;

/// What a device has done since it was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuStatistics {
    /// Kernels that were not in this process's cache.
    pub kernels_compiled: u64,
    /// Bytes of stored columns copied to the device.
    pub column_bytes_uploaded: u64,
    /// Bytes of rows from host operators copied to the device.
    pub other_bytes_uploaded: u64,
    /// Bytes of rows copied to the host.
    pub bytes_downloaded: u64,
    /// Bytes of packed columns that kernels went through, apart from the heaps of texts.
    pub column_bytes_scanned: u64,
    /// The part of those that the same run of nodes had scanned before.
    pub column_bytes_rescanned: u64,
    /// Bytes of tables, and of room for rows between kernels.
    pub working_bytes: u64,
    /// How long the device worked, as the thread that submits saw it.
    pub busy: std::time::Duration,
    /// Kernel launches.
    pub dispatches: u64,
    /// The times that a statement waited for a kernel's results.
    pub waits: u64,
    /// Bytes of stored columns that are on the device now.
    pub resident_bytes: u64,
}

pub struct Device {
    // First, so that its thread has finished all work before the kernels are saved.
    queue: Queue,
    kernels: Kernels,
    pool: Arc<Pool>,
    ring: Arc<Ring>,
    limits: Limits,
    guarded: Guarded,
    statistics: Mutex<GpuStatistics>,
    fault: Mutex<Option<GpuFault>>,
}

impl Device {
    pub fn open(
        adapter: &wgpu::Adapter,
        settings: &GpuSettings,
        kernel_cache_folder: Option<&Path>,
    ) -> Result<Device, GpuError> {
        let (limits, required_limits) = Limits::of(adapter, settings);
        let mut required_features = wgpu::Features::SHADER_INT64;
        if !settings.baseline_features {
            required_features |= adapter.features() & wgpu::Features::PIPELINE_CACHE;
        }
        let descriptor =
            wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
        let (device, queue) =
            pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| {
                GpuError::Unusable { name: adapter.get_info().name, reason: error.to_string() }
            })?;
        let guarded = Guarded::new(device);
        Ok(Device {
            queue: Queue::start(guarded.clone(), queue)?,
            kernels: Kernels::new(guarded.clone(), kernel_cache_folder),
            pool: Pool::new(guarded.clone(), limits),
            ring: Ring::new(guarded.clone()),
            limits,
            guarded,
            statistics: Mutex::default(),
            fault: Mutex::default(),
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn is_lost(&self) -> bool {
        self.guarded.check().is_err()
    }

    pub fn statistics(&self) -> GpuStatistics {
        GpuStatistics { kernels_compiled: self.kernels.compiled(), ..*self.statistics.lock() }
    }

    pub fn record(&self, change: impl FnOnce(&mut GpuStatistics)) {
        change(&mut self.statistics.lock());
    }

    pub fn kernel_sources(&self) -> Vec<(String, Arc<str>)> {
        self.kernels.sources()
    }

    /// Memory that holds anything, in several pieces if it passes one binding.
    pub fn allocate(
        &self,
        name: &str,
        words: u64,
        overdraft_bytes: u64,
    ) -> Result<Memory, GpuError> {
        self.before_allocation(4 * words)?;
        self.pool.allocate(name, words, overdraft_bytes)
    }

    pub fn used_bytes(&self) -> u64 {
        self.pool.used_bytes()
    }

    /// Waits until the work that was submitted so far has let its memory go.
    pub fn wait_for_work(&self) -> Result<(), GpuError> {
        self.submit(Vec::new()).wait().map(drop)
    }

    /// Compiles the kernel's program, unless that was done before.
    pub fn load(
        &self,
        kernel: Kernel,
        check_wanted: &dyn Fn() -> crate::Result<()>,
    ) -> crate::Result<Arc<Loaded>> {
        if kernel.program.bindings().count() + 1 > self.limits.bindings {
            return Err(self.limits.too_large("one step of the statement").into());
        }
        let compiled = self.kernels.get(&kernel.program, check_wanted)?;
        Ok(Arc::new(Loaded { compiled, kernel }))
    }

    /// Runs `commands` in order, after all that were submitted before.
    pub fn submit(&self, commands: Vec<Command>) -> Ticket {
        self.before_submission();
        let dispatches = commands.iter().filter(|c| matches!(c, Command::Dispatch(_))).count();
        self.record(|totals| totals.dispatches += dispatches as u64);
        self.queue.submit(commands)
    }

    /// Copies `data` to `to`, which has one piece, from `word` on. Blocks while the ring is full.
    pub fn upload(&self, to: &Memory, word: u64, data: &[u32]) -> Result<Vec<Ticket>, GpuError> {
        let upload = |(word, data): (u64, &[u32])| {
            let to = to.clone();
            Ok(self.submit(vec![match data.len() {
                ..=MAX_DIRECT_WRITE_WORDS => Command::Write { to, word, data: data.to_vec() },
                _ => Command::Upload { to, word, from: self.ring.stage(data)? },
            }]))
        };
        (word..).step_by(ring::WORDS).zip(data.chunks(ring::WORDS)).map(upload).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> Device {
        let settings = GpuSettings::default();
        Device::open(&crate::gpu::adapter::choose(&settings).unwrap().0, &settings, None).unwrap()
    }

    fn round_trip(device: &Device, from_word: u64) -> Result<Vec<u32>, GpuError> {
        let memory = device.allocate("words", 3, 0)?;
        device.upload(&memory, 0, &[7, 8, 9])?;
        let read = Command::Read { from: memory, word: from_word, words: 2 };
        Ok(device.submit(vec![read]).wait()?.data)
    }

    #[test]
    fn refused_work_is_an_error_and_the_device_goes_on() {
        let device = open();
        assert!(matches!(round_trip(&device, 1 << 30), Err(GpuError::Refused { .. })));
        assert_eq!(round_trip(&device, 1).unwrap(), [8, 9]);
        assert!(!device.is_lost());
    }

    #[test]
    fn a_lost_device_fails_all_work() {
        let device = open();
        round_trip(&device, 0).unwrap();
        device.inject(Some(GpuFault::Loss { after: 0 }));
        assert!(device.wait_for_work().is_err());
        assert!(device.is_lost());
        assert!(matches!(round_trip(&device, 0), Err(GpuError::Lost { .. })));
    }
}
