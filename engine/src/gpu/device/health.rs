//! Turns wgpu's three ways of failing into errors: scopes, the loss callback, and panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wgpu::ErrorFilter;

use crate::gpu::GpuError;

const LOSS_REPORT_WAIT: Duration = Duration::from_secs(1);

/// A device that is reached only through [`Guarded::attempt`].
#[derive(Clone)]
pub struct Guarded {
    device: wgpu::Device,
    /// Why nothing on the device can be trusted any more.
    lost: Arc<OnceLock<String>>,
}

impl Guarded {
    pub fn new(device: wgpu::Device) -> Guarded {
        let lost = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (lost.clone(), lost.clone());
        device.set_device_lost_callback(move |_, message| drop(on_loss.set(message)));
        // No one can tell whose work such an error spoiled.
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            log::error!("the GPU failed outside any statement: {error}");
            drop(on_error.set(error.to_string()));
        }));
        Guarded { device, lost }
    }

    pub fn check(&self) -> Result<(), GpuError> {
        self.lost.get().map_or(Ok(()), |reason| Err(GpuError::Lost { reason: reason.clone() }))
    }

    /// Runs `work`, which may allocate about `bytes`. Scopes belong to a thread, so any may call.
    pub fn attempt<T>(
        &self,
        action: &'static str,
        bytes: u64,
        work: impl FnOnce(&wgpu::Device) -> Result<T, String>,
    ) -> Result<T, GpuError> {
        self.check()?;
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        // `poll` panics when the driver reports a loss.
        let result =
            catch_unwind(AssertUnwindSafe(|| work(&self.device))).unwrap_or_else(|panic| {
                let reason = crate::gpu::error::panic_message(&*panic);
                drop(self.lost.set(reason.clone()));
                Err(reason)
            });
        // Running out of memory comes first, since it also makes later calls invalid.
        let errors: Vec<_> =
            scopes.into_iter().rev().map(|s| pollster::block_on(s.pop())).collect();
        self.check()?;
        match errors.into_iter().flatten().next() {
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(GpuError::OutOfMemory { needed_bytes: bytes })
            }
            Some(error) => Err(self.refusal(action, error.to_string())),
            None => result.map_err(|reason| self.refusal(action, reason)),
        }
    }

    /// wgpu gives up a lost device's buffers before it calls back, perhaps on another thread. So
    /// what looks like a refusal may be a loss that is about to be reported.
    fn refusal(&self, action: &'static str, reason: String) -> GpuError {
        let deadline = Instant::now() + LOSS_REPORT_WAIT;
        while self.lost.get().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.check().err().unwrap_or(GpuError::Refused { action, reason })
    }

    pub fn buffer(&self, bytes: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer, GpuError> {
        let mapped_at_creation = usage.contains(wgpu::BufferUsages::MAP_WRITE);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: bytes, usage, mapped_at_creation };
        self.attempt("allocate memory", bytes, |device| Ok(device.create_buffer(&descriptor)))
    }
}
