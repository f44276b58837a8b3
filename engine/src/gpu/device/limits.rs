//! How much a device holds and binds, and how work is sized for it.

use penstock_shaders::abi::RESERVED_BINDINGS;
use wgpu::DeviceType;

use crate::gpu::GpuError;
use crate::settings::GpuSettings;

/// For a backend that does not say how much memory it has.
const DEFAULT_BUDGET_BYTES: u64 = 4 << 30;
/// However small or full the budget, work that is cut to fit may take this much more, and so gets on.
pub const OVERDRAFT_BYTES: u64 = 16 << 20;
/// More than any kernel gains from, and few enough for Metal, which counts the uniforms too.
const MAX_BINDINGS: u32 = 64;
const UNIFORM_BINDINGS: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Storage bindings in one kernel.
    pub bindings: usize,
    pub binding_words: u64,
    /// For resident columns and working memory together.
    pub budget_bytes: u64,
    /// The rows that take some tens of milliseconds, well short of any watchdog.
    pub submission_rows: u64,
    /// The workgroups that keep the device busy to the end of a dispatch.
    pub busy_tiles: u64,
}

impl Limits {
    /// Also gives what to ask of the adapter, so that wgpu enforces the settings.
    pub fn of(adapter: &wgpu::Adapter, settings: &GpuSettings) -> (Limits, wgpu::Limits) {
        let (mut asked, device_type) = (adapter.limits(), adapter.get_info().device_type);
        let buffers = asked.max_buffers_and_acceleration_structures_per_shader_stage;
        let bindings = (asked.max_storage_buffers_per_shader_stage.min(MAX_BINDINGS))
            .min(buffers.saturating_sub(UNIFORM_BINDINGS))
            .min(settings.max_bindings.unwrap_or(u32::MAX));
        let binding_bytes = (asked.max_storage_buffer_binding_size.min(asked.max_buffer_size))
            .min(settings.max_binding_bytes.unwrap_or(u64::MAX))
            .min(u32::MAX.into());
        asked.max_storage_buffers_per_shader_stage = bindings;
        asked.max_storage_buffer_binding_size = binding_bytes;

        // Memory that is not a card's own is shared with the host's work.
        let percent = if device_type == DeviceType::DiscreteGpu { 85 } else { 50 };
        let own_budget =
            heap_bytes(adapter).map_or(DEFAULT_BUDGET_BYTES, |heap| heap / 100 * percent);
        let (submission_rows, busy_tiles) = match device_type {
            // A card's memory is the best hint that there is of its speed.
            DeviceType::DiscreteGpu => ((own_budget / 256).clamp(1 << 24, 1 << 28), 2048),
            DeviceType::Cpu => (1 << 23, 16),
            _ => (1 << 24, 512),
        };
        let limits = Limits {
            bindings: bindings as usize,
            binding_words: binding_bytes / 256 * 64,
            budget_bytes: settings.memory_bytes.unwrap_or(own_budget),
            submission_rows,
            busy_tiles,
        };
        (limits, asked)
    }

    /// The memory that work is sized for.
    pub fn planned_bytes(&self) -> u64 {
        self.budget_bytes.max(OVERDRAFT_BYTES)
    }

    /// The most words in one slab or one batch of rows. Many must fit the budget at once.
    pub fn batch_words(&self) -> u64 {
        self.binding_words.min((self.budget_bytes / 4 / 32).max(1 << 18))
    }

    /// The most words that a table may have, leaving a binding for the rows that go with it.
    pub fn max_table_words(&self) -> u64 {
        let bound = (self.bindings - RESERVED_BINDINGS - 1) as u64 * self.binding_words;
        bound.min(self.planned_bytes() / 4 / 2).min(u64::from(u32::MAX) - 1)
    }

    /// The most rows of `stride` words that one sort takes in `room_bytes`.
    pub fn max_sorted_rows(&self, stride: u64, room_bytes: u64) -> u64 {
        // Bindings are left for the order, other rows and a sink. Kernels count a text's bytes in
        // 32 bits.
        let words =
            (self.binding_words * (self.bindings - RESERVED_BINDINGS - 3) as u64).min(1 << 30);
        // The rows are held twice while they are put together, and then have two lists of entries.
        let in_budget = room_bytes / 4 / (2 * stride + 4);
        (words / stride).min(in_budget).min(self.binding_words / 2 - 1)
    }

    pub fn too_large(&self, what: &'static str) -> GpuError {
        GpuError::TooLarge { what, bindings: self.bindings, binding_bytes: self.binding_words * 4 }
    }
}

/// The largest heap on the device itself. wgpu has no call for it, so this asks Vulkan.
#[cfg(any(target_os = "linux", windows))]
fn heap_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the adapter outlives the handle, which is only read and never destroyed.
    let vulkan = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = vulkan.shared_instance().raw_instance();
    // SAFETY: the physical device belongs to this instance.
    let memory =
        unsafe { instance.get_physical_device_memory_properties(vulkan.raw_physical_device()) };
    let heaps = memory.memory_heaps_as_slice().iter();
    heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0).map(|heap| heap.size).max()
}

#[cfg(not(any(target_os = "linux", windows)))]
fn heap_bytes(_: &wgpu::Adapter) -> Option<u64> {
    None
}
