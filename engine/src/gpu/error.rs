//! What can go wrong with a device.

/// Why the GPU could not be opened, or could not finish its work.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GpuError {
    /// The machine has no driver that wgpu can use.
    #[error(
        "no GPU adapter was found; install a Vulkan driver (for lavapipe, which needs no card, \
         the packages mesa-vulkan-drivers and libvulkan1), or use device = cpu"
    )]
    NoAdapter,
    /// The setting `gpuAdapter` names nothing.
    #[error("no GPU adapter matches '{wanted}'; `penstock devices` lists them")]
    UnknownAdapter { wanted: String },
    /// The adapter lacks what every kernel needs, or would not open.
    #[error("the GPU adapter {name} cannot be used: {reason}; pick another, or use device = cpu")]
    Unusable { name: String, reason: String },
    /// Working memory would pass `gpuMemoryGB` even with no column resident.
    #[error(
        "the statement needs {} more on the GPU, past the budget of {}; \
         raise gpuMemoryGB, or use device = cpu",
        megabytes(*needed_bytes),
        megabytes(*budget_bytes)
    )]
    OverBudget { needed_bytes: u64, budget_bytes: u64 },
    /// The driver refused memory that the budget allowed.
    #[error(
        "the GPU has no room for {} more; lower gpuMemoryGB, or use device = cpu",
        megabytes(*needed_bytes)
    )]
    OutOfMemory { needed_bytes: u64 },
    /// One kernel would need more memory in reach than the device can bind.
    #[error(
        "{what} does not fit the GPU's {bindings} bindings of {}; use device = cpu",
        megabytes(*binding_bytes)
    )]
    TooLarge { what: &'static str, bindings: usize, binding_bytes: u64 },
    /// Lavapipe 22 ends a shader's loops after 65,535 turns in all.
    #[error(
        "the GPU driver ended a loop in kernel {kernel} early, so its results were discarded; \
         upgrade the driver, or use device = cpu"
    )]
    CutShort { kernel: String },
    /// A kernel met a value whose cast is an error, or has a spelling that only the CPU reads.
    #[error("the GPU could not cast a value; use device = cpu")]
    Undecided,
    /// A text from a file is longer than the room that was guessed for it.
    #[error("a text is longer than the GPU had room for; use device = cpu")]
    LongText,
    /// The device was reset, removed or destroyed.
    #[error("the GPU was lost: {reason}")]
    Lost { reason: String },
    /// wgpu or the driver refused a call.
    #[error("the GPU could not {action}: {reason}")]
    Refused { action: &'static str, reason: String },
}

impl GpuError {
    /// If the work can still be done some other way, why it was not done this way: a short phrase
    /// without commas.
    pub(crate) fn setback(&self) -> Option<&'static str> {
        match self {
            GpuError::OverBudget { .. } | GpuError::OutOfMemory { .. } => {
                Some("the GPU's memory was short")
            }
            GpuError::TooLarge { .. } => Some("too large for the GPU"),
            GpuError::Undecided => Some("a cast met a value that only the CPU reads"),
            GpuError::LongText => Some("a text was longer than the start of its file suggested"),
            GpuError::Lost { .. } => Some("the GPU was lost"),
            _ => None,
        }
    }
}

fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(1 << 20))
}

pub(super) fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("a panic").to_owned()
}
