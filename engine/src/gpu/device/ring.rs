//! The upload ring: a few mapped buffers that threads fill while the device copies from others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use wgpu::BufferUsages;

use super::Guarded;
use crate::gpu::GpuError;

pub const WORDS: usize = 1 << 20;
const BUFFERS: usize = 16;

pub struct Ring {
    guarded: Guarded,
    /// The free places. One that is empty gets its buffer when it is first taken.
    free: Mutex<Vec<Option<wgpu::Buffer>>>,
    freed: Condvar,
}

/// A place in the ring, filled. Dropping it frees the place.
pub struct Staged {
    pub buffer: wgpu::Buffer,
    pub bytes: u64,
    mapped_again: Arc<AtomicBool>,
    ring: Arc<Ring>,
}

impl Ring {
    pub fn new(guarded: Guarded) -> Arc<Ring> {
        Arc::new(Ring { guarded, free: Mutex::new(vec![None; BUFFERS]), freed: Condvar::new() })
    }

    /// Copies at most [`WORDS`] words into a free buffer, waiting for one if need be.
    pub fn stage(self: &Arc<Ring>, data: &[u32]) -> Result<Staged, GpuError> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| free.is_empty());
        let place = free.pop().flatten();
        drop(free);
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let buffer = place.map_or_else(|| self.guarded.buffer(4 * WORDS as u64, usage), Ok);
        let staged = Staged {
            buffer: buffer.inspect_err(|_| self.release(None))?,
            bytes: size_of_val(data) as u64,
            mapped_again: Arc::default(),
            ring: self.clone(),
        };
        self.guarded.attempt("stage an upload", 0, |_| {
            let mapped = staged.buffer.get_mapped_range_mut(..staged.bytes);
            mapped.map_err(|error| error.to_string())?.copy_from_slice(bytemuck::cast_slice(data));
            staged.buffer.unmap();
            Ok(())
        })?;
        Ok(staged)
    }

    fn release(&self, buffer: Option<wgpu::Buffer>) {
        self.free.lock().push(buffer);
        self.freed.notify_one();
    }
}

impl Staged {
    /// Has the buffer mapped for its next use once the submitted copy is done.
    pub fn map_again(&self) {
        let mapped = self.mapped_again.clone();
        let done = move |result: Result<_, _>| mapped.store(result.is_ok(), Ordering::Release);
        self.buffer.map_async(wgpu::MapMode::Write, .., done);
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.ring.release(self.mapped_again.load(Ordering::Acquire).then(|| self.buffer.clone()));
    }
}
