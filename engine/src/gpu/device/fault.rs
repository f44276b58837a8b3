//! Faults that tests bring about on purpose.

use super::Device;
use crate::gpu::GpuError;

/// A fault that strikes a device once it has done some more work.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuFault {
    /// After that many allocations, the driver refuses the next `times`.
    Allocation { after: u32, times: u32 },
    /// After that many submissions, the device is destroyed.
    Loss { after: u32 },
}

impl Device {
    pub fn inject(&self, fault: Option<GpuFault>) -> Option<GpuFault> {
        std::mem::replace(&mut self.fault.lock(), fault)
    }

    pub(super) fn before_allocation(&self, needed_bytes: u64) -> Result<(), GpuError> {
        let mut fault = self.fault.lock();
        match &mut *fault {
            Some(GpuFault::Allocation { after: 0, times }) => {
                *times = times.saturating_sub(1);
                if *times == 0 {
                    *fault = None;
                }
                return Err(GpuError::OutOfMemory { needed_bytes });
            }
            Some(GpuFault::Allocation { after, .. }) => *after -= 1,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn before_submission(&self) {
        let mut fault = self.fault.lock();
        match &mut *fault {
            Some(GpuFault::Loss { after: 0 }) => {
                *fault = None;
                // The loss itself makes this fail.
                drop(self.guarded.attempt("end", 0, |device| {
                    device.destroy();
                    device
                        .poll(wgpu::PollType::wait_indefinitely())
                        .map_err(|error| error.to_string())
                }));
            }
            Some(GpuFault::Loss { after }) => *after -= 1,
            _ => {}
        }
    }
}
