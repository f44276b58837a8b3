//! Which device a statement runs on, and the devices that a database has open.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use penstock_storage::{ChunkId, Snapshot, TableId};

use crate::gpu::{self, Gpu};
use crate::monitor::log::{Event, Log, Origin};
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
    log: Arc<Log>,
}

#[derive(Default)]
struct Slot {
    gpu: Option<Arc<Gpu>>,
    /// Held while the device is opened, so that only those who want this one wait.
    opening: Arc<Mutex<()>>,
    /// `auto` has found no hardware that it can open.
    is_useless: bool,
    has_logged_loss: bool,
    /// What `auto` could have saved so far with the device open and warm. It pays for opening or
    /// warming once it has forgone as much, which is never worse than twice the best choice.
    forgone_seconds: f64,
}

impl Devices {
    pub fn new(kernel_cache: Option<PathBuf>, log: Arc<Log>) -> Devices {
        Devices { kernel_cache, open: Mutex::default(), log }
    }

    /// Warns of each lost device, once.
    pub fn log_losses(&self, origin: impl Fn() -> Origin) {
        for slot in self.open.lock().values_mut().filter(|slot| !slot.has_logged_loss) {
            if let Some(gpu) = slot.gpu.as_ref().filter(|gpu| gpu.is_lost()) {
                slot.has_logged_loss = true;
                let name = &gpu.report().name;
                let message = format!(
                    "The GPU {name} was lost; the next statement that needs it opens it again"
                );
                self.log.write(&origin(), &[(Event::LOST_GPU, &message)]);
            }
        }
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
            DeviceChoice::Gpu => Some(self.open(&settings.gpu)?),
            DeviceChoice::Auto => self.worthwhile(root, &settings.gpu, snapshot, threads),
        };
        place(root, gpu.as_deref(), snapshot);
        Ok(gpu)
    }

    fn with_slot<T>(&self, settings: &GpuSettings, work: impl FnOnce(&mut Slot) -> T) -> T {
        work(self.open.lock().entry(settings.clone()).or_default())
    }

    /// The device, which is opened again if it was lost.
    fn open(&self, settings: &GpuSettings) -> Result<Arc<Gpu>> {
        let opening = self.with_slot(settings, |slot| slot.opening.clone());
        let _opening = opening.lock();
        if let Some(gpu) = self.opened(settings).filter(|gpu| !gpu.is_lost()) {
            return Ok(gpu);
        }
        self.log_losses(Origin::default);
        // Its memory goes first, and outside the lock.
        drop(self.with_slot(settings, |slot| slot.gpu.take()));
        let gpu = Gpu::open(settings, self.kernel_cache.as_deref())?;
        self.with_slot(settings, |slot| {
            (slot.gpu, slot.has_logged_loss) = (Some(gpu.clone()), false)
        });
        Ok(gpu)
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
        let (is_wanted, is_open) = self.with_slot(settings, |slot| {
            let is_open = slot.gpu.is_some();
            slot.forgone_seconds += if is_open { 0.0 } else { on_cpu };
            let is_due =
                is_open || slot.forgone_seconds >= OPEN_SECONDS && !slot.opening.is_locked();
            (is_due && !slot.is_useless, is_open)
        });
        if !is_wanted {
            return None;
        }
        let is_hardware =
            is_open || gpu::choose_adapter(settings).is_ok_and(|adapter| !adapter.software);
        let gpu = is_hardware.then(|| self.open(settings).ok()).flatten();
        let Some(gpu) = gpu.filter(|gpu| !gpu.report().software) else {
            self.with_slot(settings, |slot| slot.is_useless = true);
            return None;
        };
        place(root, Some(&gpu), snapshot);
        let on_gpu = cost(root, snapshot, Some(&gpu), threads);
        if on_gpu.hot >= on_cpu {
            return None;
        }
        self.with_slot(settings, |slot| {
            slot.forgone_seconds += on_cpu - on_gpu.hot;
            let is_paid_for = slot.forgone_seconds >= on_gpu.warm_up;
            if is_paid_for {
                slot.forgone_seconds = 0.0;
            }
            is_paid_for.then_some(gpu)
        })
    }
}
