//! Which device a statement runs on, and the devices that a database has open.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use penstock_storage::{ChunkId, Snapshot, TableId};

use super::database::Shared;
use super::experience::{Digest, Experience, Run};
use crate::exec::{self, BatchStream, Statement};
use crate::gpu::{self, Gpu};
use crate::monitor::ChunkProducer;
use crate::monitor::log::{Event, Log, Origin};
use crate::optimize::place::{Cost, cost, place};
use crate::plan::{Device, Plan};
use crate::settings::{DeviceChoice, GpuSettings};
use crate::{Result, Settings};

/// A statement this quick on the CPU cannot gain from the GPU.
const TOO_SMALL_SECONDS: f64 = 0.001;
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
    /// `auto` has found no hardware that it can open, or one statement is still looking.
    is_useless: bool,
    experience: Experience,
    has_logged_loss: bool,
    /// What `auto` could have saved so far with the device open and warm. It pays for opening or
    /// warming once it has forgone as much, which is never worse than twice the best choice.
    forgone_seconds: f64,
}

#[derive(Default)]
pub struct Placement {
    /// Present if the plan was placed for it.
    pub gpu: Option<Arc<Gpu>>,
    /// What `auto` went by, if it had a choice.
    pub cost: Option<Cost>,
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

    /// Places every node.
    pub fn place(
        &self,
        plan: &mut Plan,
        digest: &str,
        settings: &Settings,
        snapshot: &Snapshot,
        threads: usize,
    ) -> Result<Placement> {
        let placement = match settings.device {
            DeviceChoice::Cpu => Placement::default(),
            DeviceChoice::Gpu => Placement { gpu: Some(self.open(&settings.gpu)?), cost: None },
            DeviceChoice::Auto => self.choose(plan, digest, &settings.gpu, snapshot, threads),
        };
        place(plan, placement.gpu.as_deref(), snapshot);
        Ok(placement)
    }

    fn learn(&self, settings: &GpuSettings, digest: &Digest, run: Run) {
        self.with_slot(settings, |slot| slot.experience.learn(digest, run));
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

    fn choose(
        &self,
        plan: &Plan,
        digest: &str,
        settings: &GpuSettings,
        snapshot: &Snapshot,
        threads: usize,
    ) -> Placement {
        if self.with_slot(settings, |slot| slot.is_useless) {
            return Placement::default();
        }
        let on_cpu = cost(&plan.root, snapshot, None, threads);
        let stay = Placement { gpu: None, cost: Some(on_cpu) };
        let seconds = self
            .with_slot(settings, |slot| slot.experience.hot_seconds(digest, Device::Cpu, on_cpu));
        let Some(gpu) =
            (seconds >= TOO_SMALL_SECONDS).then(|| self.hardware(settings, seconds)).flatten()
        else {
            return stay;
        };
        let mut plan = plan.clone();
        place(&mut plan, Some(&gpu), snapshot);
        let on_gpu = cost(&plan.root, snapshot, Some(&gpu), threads);
        self.with_slot(settings, |slot| {
            let Some(gain) = slot.experience.gain_seconds(digest, on_cpu, on_gpu) else {
                return stay;
            };
            slot.forgone_seconds += gain;
            if slot.forgone_seconds < slot.experience.warm_up_seconds(digest, on_gpu) {
                return stay;
            }
            slot.forgone_seconds = 0.0;
            Placement { gpu: Some(gpu), cost: Some(on_gpu) }
        })
    }

    /// A real GPU, if it is open or statements of as many `seconds` have now paid for opening it.
    fn hardware(&self, settings: &GpuSettings, seconds: f64) -> Option<Arc<Gpu>> {
        let (is_due, is_open) = self.with_slot(settings, |slot| {
            let is_open = slot.gpu.is_some();
            slot.forgone_seconds += if is_open { 0.0 } else { seconds };
            let is_paid = slot.forgone_seconds >= OPEN_SECONDS && !slot.opening.is_locked();
            // Each search loads the drivers, so the others stay on the CPU meanwhile.
            (is_open || is_paid && !std::mem::replace(&mut slot.is_useless, true), is_open)
        });
        if !is_due {
            return None;
        }
        let is_hardware =
            is_open || gpu::choose_adapter(settings).is_ok_and(|adapter| !adapter.software);
        let gpu = is_hardware.then(|| self.open(settings).ok()).flatten();
        let gpu = gpu.filter(|gpu| !gpu.report().software);
        self.with_slot(settings, |slot| slot.is_useless = gpu.is_none());
        gpu
    }
}

/// `rows`, whose time `auto` learns once they have all been read.
pub fn timed(
    rows: BatchStream,
    shared: Arc<Shared>,
    statement: Arc<Statement>,
    digest: Digest,
    cost: Cost,
) -> BatchStream {
    /// With more, the time is rather that of the client.
    const MAX_ROWS: u64 = 10_000;
    let started = Instant::now();
    exec::followed_by(rows, move || {
        let (seconds, Statement { nodes, bulletin, settings, gpu, .. }) =
            (started.elapsed().as_secs_f64(), &*statement);
        let is_cold = |producer: &ChunkProducer| {
            let reading = producer.counters.read();
            reading.read_bytes > 0 || producer.node_type == "CpuToGpu" && reading.moved_bytes > 0
        };
        let [_, _, compiling, _] = bulletin.clock.read();
        let is_cold = !compiling.is_zero() || nodes.producers().iter().any(is_cold);
        let device = if gpu.is_some() { Device::Gpu } else { Device::Cpu };
        if nodes.sink().read().rows <= MAX_ROWS {
            shared.devices.learn(&settings.gpu, &digest, Run { device, cost, seconds, is_cold });
        }
    })
}
