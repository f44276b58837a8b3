//! Recorded work, and its translation into one command buffer.

use std::num::NonZeroU64;
use std::sync::Arc;

use penstock_shaders::abi::{self, Span};
use penstock_shaders::{Kernel, Memory};
use wgpu::{BufferBinding, BufferUsages};

use super::Guarded;
use super::kernels::Compiled;
use super::pool::Allocation;
use super::ring::Staged;
use crate::gpu::GpuError;

pub const STATUS_BYTES: u64 = 4 * abi::STATUS_WORDS as u64;
/// Bindings start at multiples of 256 bytes on every device.
const ALIGN_WORDS: usize = 64;
const SPANS_WORDS: usize = abi::MAX_SPANS as usize * size_of::<Span>() / 4;

/// Only `Clear`, `Dispatch` and the target of `Copy` reach past a memory's first piece.
pub enum Command {
    Clear(Memory),
    Copy {
        from: Memory,
        from_word: u64,
        to: Memory,
        to_word: u64,
        words: u64,
    },
    /// Takes effect before the rest of its submission.
    Write {
        to: Memory,
        word: u64,
        data: Vec<u32>,
    },
    Upload {
        to: Memory,
        word: u64,
        from: Staged,
    },
    Dispatch(Dispatch),
    /// Adds these words to the submission's [`super::Completion::data`].
    Read {
        from: Memory,
        word: u64,
        words: u64,
    },
}

pub struct Dispatch {
    pub loaded: Arc<Loaded>,
    pub spans: Vec<Span>,
    pub grid: [u32; 2],
}

/// A kernel with its program compiled.
pub struct Loaded {
    pub(super) compiled: Arc<Compiled>,
    pub kernel: Kernel,
}

impl Loaded {
    pub fn name(&self) -> &str {
        &self.compiled.name
    }
}

/// The buffers that one submission has to itself. They are reused once it is done.
pub struct Frame {
    /// Parameters, spans and constants.
    arguments: wgpu::Buffer,
    status: wgpu::Buffer,
    /// The status, then what was read.
    pub results: wgpu::Buffer,
}

/// A submission's commands, with their arguments laid out.
pub struct Encoding<'a> {
    commands: &'a [Command],
    arguments: Vec<u32>,
    /// For each dispatch, the start and the size in words of its parameters, spans and constants.
    places: Vec<[(usize, usize); 3]>,
    pub result_bytes: u64,
}

impl<'a> Encoding<'a> {
    pub fn new(commands: &'a [Command]) -> Encoding<'a> {
        let (mut arguments, mut places) = (Vec::new(), Vec::<[_; 3]>::new());
        let mut place = |data: &[u32], min_words: usize| {
            let (start, words) = (arguments.len(), data.len().max(min_words).next_multiple_of(4));
            arguments.extend(data);
            arguments.resize((start + words).next_multiple_of(ALIGN_WORDS), 0);
            (start, words)
        };
        let (mut previous, mut result_bytes) = (None, STATUS_BYTES);
        for command in commands {
            match command {
                Command::Read { words, .. } => result_bytes += 4 * words,
                Command::Dispatch(Dispatch { loaded, spans, .. }) => {
                    let again = previous.replace(Arc::as_ptr(loaded)) == Some(Arc::as_ptr(loaded));
                    let [parameters, _, constants] = match places.last().filter(|_| again) {
                        Some(shared) => *shared,
                        None => [
                            place(&loaded.kernel.parameters, 1),
                            (0, 0),
                            place(&loaded.kernel.constants, 0),
                        ],
                    };
                    places.push([
                        parameters,
                        place(bytemuck::cast_slice(spans), SPANS_WORDS),
                        constants,
                    ]);
                }
                _ => {}
            }
        }
        Encoding { commands, arguments, places, result_bytes }
    }

    /// A frame that is large enough: `spare`, or what of it can be kept.
    pub fn frame(&self, guarded: &Guarded, spare: Option<Frame>) -> Result<Frame, GpuError> {
        let spare = spare.map(|frame| [frame.arguments, frame.status, frame.results]);
        let [arguments, status, results] = spare.map_or([None, None, None], |kept| kept.map(Some));
        let at_least = |kept: Option<wgpu::Buffer>, bytes: u64, usage| match kept {
            Some(buffer) if buffer.size() >= bytes => Ok(buffer),
            _ => guarded.buffer(bytes.next_power_of_two(), usage | BufferUsages::COPY_DST),
        };
        let argument_bytes = size_of_val(&self.arguments[..]).max(4) as u64;
        Ok(Frame {
            arguments: at_least(
                arguments,
                argument_bytes,
                BufferUsages::UNIFORM | BufferUsages::STORAGE,
            )?,
            status: at_least(status, STATUS_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?,
            results: at_least(results, self.result_bytes, BufferUsages::MAP_READ)?,
        })
    }

    pub fn encode(
        &self,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        frame: &Frame,
    ) -> wgpu::CommandBuffer {
        let first = |memory: &'a Memory| &Allocation::of(memory).pieces[0];
        if !self.arguments.is_empty() {
            queue.write_buffer(&frame.arguments, 0, bytemuck::cast_slice(&self.arguments));
        }
        let mut encoder = device.create_command_encoder(&Default::default());
        encoder.clear_buffer(&frame.status, 0, None);
        let (mut places, mut result_at) = (self.places.iter(), STATUS_BYTES);
        // Each pass costs the driver command buffers of its own, and wgpu orders the dispatches within one.
        let share_a_pass = |a: &Command, b: &Command| {
            matches!((a, b), (Command::Dispatch(_), Command::Dispatch(_)))
        };
        for commands in self.commands.chunk_by(share_a_pass) {
            match &commands[0] {
                Command::Clear(memory) => {
                    let allocation = Allocation::of(memory);
                    let mut left_bytes = 4 * allocation.words;
                    for piece in &allocation.pieces {
                        encoder.clear_buffer(piece, 0, Some(left_bytes.min(piece.size())));
                        left_bytes = left_bytes.saturating_sub(piece.size());
                    }
                }
                Command::Copy { from, from_word, to, to_word, words } => {
                    let (mut at, mut done, bytes) = (4 * to_word, 0, 4 * words);
                    for piece in &Allocation::of(to).pieces {
                        let size = piece.size().saturating_sub(at).min(bytes - done);
                        if size > 0 {
                            encoder.copy_buffer_to_buffer(
                                first(from),
                                4 * from_word + done,
                                piece,
                                at,
                                size,
                            );
                        }
                        (at, done) = (at.saturating_sub(piece.size()), done + size);
                    }
                }
                Command::Write { to, word, data } => {
                    queue.write_buffer(first(to), 4 * word, bytemuck::cast_slice(data));
                }
                Command::Upload { to, word, from } => {
                    encoder.copy_buffer_to_buffer(&from.buffer, 0, first(to), 4 * word, from.bytes);
                }
                Command::Read { from, word, words } => {
                    encoder.copy_buffer_to_buffer(
                        first(from),
                        4 * word,
                        &frame.results,
                        result_at,
                        4 * words,
                    );
                    result_at += 4 * words;
                }
                Command::Dispatch(_) => {
                    let mut pass = encoder.begin_compute_pass(&Default::default());
                    for (command, places) in commands.iter().zip(&mut places) {
                        let Command::Dispatch(Dispatch { loaded, grid, .. }) = command else {
                            continue;
                        };
                        pass.set_pipeline(&loaded.compiled.pipeline);
                        pass.set_bind_group(0, &bind_group(device, loaded, frame, places), &[]);
                        pass.dispatch_workgroups(grid[0], grid[1], 1);
                    }
                }
            }
        }
        encoder.copy_buffer_to_buffer(&frame.status, 0, &frame.results, 0, STATUS_BYTES);
        encoder.finish()
    }
}

fn bind_group(
    device: &wgpu::Device,
    loaded: &Loaded,
    frame: &Frame,
    [parameters, spans, constants]: &[(usize, usize); 3],
) -> wgpu::BindGroup {
    let argument = |&(start, words): &(usize, usize)| BufferBinding {
        buffer: &frame.arguments,
        offset: 4 * start as u64,
        size: NonZeroU64::new(4 * words as u64),
    };
    let fixed = [
        (abi::PARAMETERS_BINDING, argument(parameters)),
        (abi::SPANS_BINDING, argument(spans)),
        (abi::STATUS_BINDING, frame.status.as_entire_buffer_binding()),
    ];
    let pieces = loaded.kernel.memories.iter().flat_map(|memory| &Allocation::of(memory).pieces);
    let constants = (constants.1 > 0).then(|| argument(constants));
    let memories = pieces.map(wgpu::Buffer::as_entire_buffer_binding).chain(constants);
    let entry = |(binding, buffer)| wgpu::BindGroupEntry {
        binding,
        resource: wgpu::BindingResource::Buffer(buffer),
    };
    let entries: Vec<_> =
        fixed.into_iter().chain((abi::FIRST_MEMORY_BINDING..).zip(memories)).map(entry).collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &loaded.compiled.layout,
        entries: &entries,
    })
}
