//! Which device a statement runs on, and the devices that a database has open.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use penstock_storage::{ChunkId, Snapshot, TableId};

use crate::gpu::{self, Gpu};
use crate::optimize::place::{cost, place};
use crate::plan::Node;
use crate::settings::{DeviceChoice, GpuSettings};
use crate::{Result, Settings};

/// A statement this quick on the CPU cannot gain from the GPU.
const TOO_SMALL_SECONDS: f64 = 0.005;
/// About what loading a driver and opening a device take.
const OPEN_SECONDS: f64 = 0.5;

pub struct Devices {
    kernel_cache: Option<PathBuf>,
    open: Mutex<HashMap<GpuSettings, Slot>>,
}

#[derive(Default)]
struct Slot {
    gpu: Option<Arc<Gpu>>,
    /// `auto` has found no hardware that it can open.
    is_useless: bool,
    /// What `auto` could have saved so far with the device open and warm. It pays for opening or
    /// warming once it has forgone as much, which is never worse than twice the best choice.
    forgone_seconds: f64,
}

impl Devices {
    pub fn new(kernel_cache: Option<PathBuf>) -> Devices {
        Devices { kernel_cache, open: Mutex::default() }
    }

    /// The device of these settings, if a statement has opened it.
    pub fn opened(&self, settings: &GpuSettings) -> Option<Arc<Gpu>> {
        self.open.lock().get(settings)?.gpu.clone()
    }

    /// Frees what is resident of chunks that have left a table.
    pub fn forget(&self, table: TableId, chunks: &HashSet<ChunkId>) {
        self.open
            .lock()
            .values()
            .flat_map(|slot| &slot.gpu)
            .for_each(|gpu| gpu.forget(table, chunks));
    }

    /// Places every node, and returns the device if the plan was placed for it.
    pub fn place(
        &self,
        root: &mut Node,
        settings: &Settings,
        snapshot: &Snapshot,
        threads: usize,
    ) -> Result<Option<Arc<Gpu>>> {
        let gpu = match settings.device {
            DeviceChoice::Cpu => None,
            DeviceChoice::Gpu => Some(self.open_in(
                self.open.lock().entry(settings.gpu.clone()).or_default(),
                &settings.gpu,
            )?),
            DeviceChoice::Auto => self.worthwhile(root, &settings.gpu, snapshot, threads),
        };
        place(root, gpu.as_deref(), snapshot);
        Ok(gpu)
    }

    fn open_in(&self, slot: &mut Slot, settings: &GpuSettings) -> Result<Arc<Gpu>> {
        slot.gpu.take_if(|gpu| gpu.is_lost());
        if let Some(gpu) = &slot.gpu {
            return Ok(gpu.clone());
        }
        Ok(slot.gpu.insert(Gpu::open(settings, self.kernel_cache.as_deref())?).clone())
    }

    fn worthwhile(
        &self,
        root: &mut Node,
        settings: &GpuSettings,
        snapshot: &Snapshot,
        threads: usize,
    ) -> Option<Arc<Gpu>> {
        let on_cpu = cost(root, snapshot, None, threads).hot;
        if on_cpu < TOO_SMALL_SECONDS {
            return None;
        }
        let mut open = self.open.lock();
        let slot = open.entry(settings.clone()).or_default();
        if slot.gpu.is_none() && !slot.is_useless {
            slot.forgone_seconds += on_cpu;
            if slot.forgone_seconds < OPEN_SECONDS {
                return None;
            }
            slot.is_useless = !gpu::choose_adapter(settings).is_ok_and(|adapter| !adapter.software);
        }
        let gpu = (!slot.is_useless).then(|| self.open_in(slot, settings).ok()).flatten();
        let Some(gpu) = gpu.filter(|gpu| !gpu.report().software) else {
            slot.is_useless = true;
            return None;
        };
        place(root, Some(&gpu), snapshot);
        let on_gpu = cost(root, snapshot, Some(&gpu), threads);
        if on_gpu.hot >= on_cpu {
            return None;
        }
        slot.forgone_seconds += on_cpu - on_gpu.hot;
        let is_paid_for = slot.forgone_seconds >= on_gpu.warm_up;
        if is_paid_for {
            slot.forgone_seconds = 0.0;
        }
        is_paid_for.then_some(gpu)
    }
}
