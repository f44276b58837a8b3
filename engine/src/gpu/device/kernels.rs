//! Compiled kernels, cached by program and saved between runs.
//!
//! A driver cannot be interrupted, so each is compiled on a thread of its own, which a statement
//! that is stopped does not wait for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};
use penstock_shaders::{Access, Program, abi};
use wgpu::BufferBindingType;

use super::Guarded;
use crate::gpu::GpuError;
use crate::gpu::error::panic_message;

/// Bounds the memory of a server that is sent ever new shapes of query.
const MAX_KERNELS: usize = 4096;
/// Drivers compile on the caller's stack.
const STACK_BYTES: usize = 16 << 20;
const WANTED_CHECK: Duration = Duration::from_millis(10);

pub struct Compiled {
    /// Six digits of the source's hash.
    pub name: String,
    pub source: Arc<str>,
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

pub struct Kernels {
    guarded: Guarded,
    entries: Mutex<HashMap<Program, Entry>>,
    clock: AtomicU64,
    compiled: AtomicU64,
    saved: Option<(wgpu::PipelineCache, PathBuf)>,
    compilers: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Entry {
    slot: Arc<Slot>,
    used_at: u64,
}

#[derive(Default)]
struct Slot {
    kernel: Mutex<Option<Result<Arc<Compiled>, GpuError>>>,
    filled: Condvar,
}

impl Slot {
    fn fill(&self, kernel: Result<Compiled, GpuError>) {
        *self.kernel.lock() = Some(kernel.map(Arc::new));
        self.filled.notify_all();
    }
}

impl Kernels {
    pub fn new(guarded: Guarded, folder: Option<&Path>) -> Kernels {
        let open = |device: &wgpu::Device| {
            let folder =
                folder.filter(|_| device.features().contains(wgpu::Features::PIPELINE_CACHE))?;
            let path = folder.join(wgpu::util::pipeline_cache_key(&device.adapter_info())?);
            let data = std::fs::read(&path).ok();
            let descriptor = wgpu::PipelineCacheDescriptor {
                label: None,
                data: data.as_deref(),
                fallback: true,
            };
            // SAFETY: only `save` writes this file, whole, from `get_data`. wgpu checks its
            // header, size and adapter, and with `fallback` starts empty if they are wrong.
            Some((unsafe { device.create_pipeline_cache(&descriptor) }, path))
        };
        let saved = guarded.attempt("load saved kernels", 0, |device| Ok(open(device)));
        let (entries, clock, compiled, compilers) = Default::default();
        Kernels { guarded, entries, clock, compiled, compilers, saved: saved.ok().flatten() }
    }

    pub fn compiled(&self) -> u64 {
        self.compiled.load(Relaxed)
    }

    pub fn sources(&self) -> Vec<(String, Arc<str>)> {
        let entries = self.entries.lock();
        let kernels = entries.values().filter_map(|entry| entry.slot.kernel.lock().clone()?.ok());
        kernels.map(|kernel| (kernel.name.clone(), kernel.source.clone())).collect()
    }

    /// Waits for the kernel until `check_wanted` fails.
    pub fn get(
        &self,
        program: &Program,
        check_wanted: &dyn Fn() -> crate::Result<()>,
    ) -> crate::Result<Arc<Compiled>> {
        let slot = {
            let mut entries = self.entries.lock();
            if entries.len() > MAX_KERNELS {
                let oldest = entries.values().map(|entry| entry.used_at).min();
                entries.retain(|_, entry| Some(entry.used_at) != oldest);
            }
            let entry = entries.entry_ref(program).or_insert_with(|| self.start(program.clone()));
            entry.used_at = self.clock.fetch_add(1, Relaxed);
            entry.slot.clone()
        };
        let mut kernel = slot.kernel.lock();
        let compiled = loop {
            match &*kernel {
                Some(compiled) => break compiled.clone(),
                None => check_wanted()?,
            }
            slot.filled.wait_for(&mut kernel, WANTED_CHECK);
        };
        drop(kernel);
        // The cause may pass, as a lack of memory does.
        Ok(compiled.inspect_err(|_| drop(self.entries.lock().remove(program)))?)
    }

    fn start(&self, program: Program) -> Entry {
        self.compiled.fetch_add(1, Relaxed);
        let (entry, guarded) = (Entry::default(), self.guarded.clone());
        let (slot, cache) =
            (entry.slot.clone(), self.saved.as_ref().map(|(cache, _)| cache.clone()));
        let refused = |reason| Err(GpuError::Refused { action: "compile a kernel", reason });
        let work = move || {
            let compiled =
                catch_unwind(AssertUnwindSafe(|| compile(&guarded, cache.as_ref(), &program)));
            slot.fill(compiled.unwrap_or_else(|panic| refused(panic_message(&*panic))));
        };
        let mut compilers = self.compilers.lock();
        compilers.retain(|compiler| !compiler.is_finished());
        match thread::Builder::new()
            .name("penstock-compile".into())
            .stack_size(STACK_BYTES)
            .spawn(work)
        {
            Ok(compiler) => compilers.push(compiler),
            Err(error) => entry.slot.fill(refused(error.to_string())),
        }
        entry
    }

    /// Replaces the file in one step, since other processes may be reading it.
    fn save(&self) -> std::io::Result<()> {
        let has_news = self.compiled() > 0 && self.guarded.check().is_ok();
        let Some((cache, path)) = self.saved.as_ref().filter(|_| has_news) else {
            return Ok(());
        };
        let data = self.guarded.attempt("save kernels", 0, |_| Ok(cache.get_data()));
        let (Some(data), Some(folder)) = (data.map_err(std::io::Error::other)?, path.parent())
        else {
            return Ok(());
        };
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        std::io::Write::write_all(&mut file, &data)?;
        file.as_file().sync_data()?;
        Ok(file.persist(path).map(drop)?)
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        self.compilers.get_mut().drain(..).for_each(|compiler| drop(compiler.join()));
        if let Err(error) = self.save() {
            log::warn!("compiled kernels were not saved: {error}");
        }
    }
}

fn compile(
    guarded: &Guarded,
    cache: Option<&wgpu::PipelineCache>,
    program: &Program,
) -> Result<Compiled, GpuError> {
    let source: Arc<str> = program.source().into();
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let name = format!("{:06x}", hasher.finish() >> 40);
    log::debug!("compiling kernel {name}:\n{source}");
    guarded.attempt("compile a kernel", 0, |device| {
        let label = Some(name.as_str());
        let module = wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl((*source).into()),
        };
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        // SAFETY: the one check dropped guards against endless loops. Generated code has no
        // loops, and each in a block counts to a bound or retries a weak exchange.
        let module = unsafe { device.create_shader_module_trusted(module, checks) };
        let entries = &layout_entries(program);
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: None,
            // Kernels clear just the workgroup memory that they use.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache,
        });
        Ok(Compiled { name: name.clone(), source: source.clone(), pipeline, layout })
    })
}

fn layout_entries(program: &Program) -> Vec<wgpu::BindGroupLayoutEntry> {
    let storage = |access| BufferBindingType::Storage { read_only: access == Access::Read };
    let fixed = [
        (abi::PARAMETERS_BINDING, BufferBindingType::Uniform),
        (abi::SPANS_BINDING, BufferBindingType::Uniform),
        (abi::STATUS_BINDING, storage(Access::Atomic)),
    ];
    let memories = (abi::FIRST_MEMORY_BINDING..).zip(program.bindings().map(storage));
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    fixed.into_iter().chain(memories).map(entry).collect()
}
