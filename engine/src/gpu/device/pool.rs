//! Device memory, within the budget. Freed buffers are kept, since wgpu clears each new one.
//!
//! Invariant: a command holds its memories until it has run, so a buffer in the pool is idle.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_shaders::Memory;
use wgpu::BufferUsages;

use super::{Guarded, Limits};
use crate::gpu::GpuError;

const MIN_BYTES: u64 = 4096;

pub struct Pool {
    guarded: Guarded,
    limits: Limits,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The oldest first.
    idle: Vec<wgpu::Buffer>,
    idle_bytes: u64,
    used_bytes: u64,
}

/// What a [`Memory`] stands for.
pub struct Allocation {
    pub pieces: Vec<wgpu::Buffer>,
    /// What was asked for; the pieces may have more.
    pub words: u64,
    pool: Arc<Pool>,
}

impl Allocation {
    pub fn of(memory: &Memory) -> &Allocation {
        memory.owner().downcast_ref().expect("every memory comes from a pool")
    }

    pub fn size_bytes(&self) -> u64 {
        self.pieces.iter().map(wgpu::Buffer::size).sum()
    }
}

impl Pool {
    pub fn new(guarded: Guarded, limits: Limits) -> Arc<Pool> {
        Arc::new(Pool { guarded, limits, state: Mutex::default() })
    }

    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used_bytes
    }

    pub fn allocate(
        self: &Arc<Pool>,
        name: &str,
        words: u64,
        overdraft_bytes: u64,
    ) -> Result<Memory, GpuError> {
        let piece_words = self.limits.binding_words;
        let pieces = words.div_ceil(piece_words).max(1);
        // Kernels count words in 32 bits.
        if words >= u32::MAX.into() || pieces > self.limits.bindings as u64 {
            return Err(self.limits.too_large("a table of the statement"));
        }
        let mut allocation = Allocation { pieces: Vec::new(), words, pool: self.clone() };
        for piece in 0..pieces {
            let bytes = 4 * (words - piece * piece_words).min(piece_words);
            allocation
                .pieces
                .push(self.take(size_class(bytes).min(4 * piece_words), overdraft_bytes)?);
        }
        Ok(Memory::new(name, pieces as usize, piece_words as u32, Arc::new(allocation)))
    }

    fn take(&self, bytes: u64, overdraft_bytes: u64) -> Result<wgpu::Buffer, GpuError> {
        let budget_bytes = self.limits.budget_bytes;
        let mut state = self.state.lock();
        if state.used_bytes + bytes > budget_bytes.saturating_add(overdraft_bytes) {
            return Err(GpuError::OverBudget { needed_bytes: bytes, budget_bytes });
        }
        state.used_bytes += bytes;
        if let Some(index) = state.idle.iter().rposition(|buffer| buffer.size() == bytes) {
            state.idle_bytes -= bytes;
            return Ok(state.idle.remove(index));
        }
        let room_bytes = self.limits.planned_bytes().saturating_sub(state.used_bytes);
        state.trim(room_bytes);
        drop(state);
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let created = self.guarded.buffer(bytes, usage).or_else(|_| {
            self.state.lock().trim(0);
            self.guarded.buffer(bytes, usage)
        });
        created.inspect_err(|_| self.state.lock().used_bytes -= bytes)
    }
}

impl State {
    fn trim(&mut self, idle_bytes: u64) {
        while self.idle_bytes > idle_bytes {
            self.idle_bytes -= self.idle.remove(0).size();
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        for buffer in self.pieces.drain(..) {
            state.used_bytes -= buffer.size();
            state.idle_bytes += buffer.size();
            state.idle.push(buffer);
        }
        state.trim(self.pool.limits.planned_bytes() / 4);
    }
}

/// One of four sizes between powers of two, so that like requests share buffers.
fn size_class(bytes: u64) -> u64 {
    let bytes = bytes.max(MIN_BYTES);
    bytes.next_multiple_of(1 << (bytes.ilog2() - 2))
}
