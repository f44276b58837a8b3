//! Finding adapters and choosing one, without opening a device.

use penstock_shaders::abi::WORKGROUP_SIZE;
use wgpu::{Adapter, DeviceType, Features};

use super::GpuError;
use crate::settings::GpuSettings;

/// Fewer would leave a join no room beside its input and its output.
const MIN_BINDINGS: u32 = 8;

const NOTABLE_FEATURES: [(Features, &str); 6] = [
    (Features::SHADER_INT64, "int64"),
    (Features::SHADER_F64, "f64"),
    (Features::SHADER_INT64_ATOMIC_ALL_OPS, "int64 atomics"),
    (Features::SUBGROUP, "subgroups"),
    (Features::TIMESTAMP_QUERY, "timestamps"),
    (Features::PIPELINE_CACHE, "pipeline cache"),
];

/// One GPU, as one backend offers it.
#[derive(Clone, Debug)]
pub struct AdapterReport {
    /// Its place in the list, which the setting `gpuAdapter` takes.
    pub index: usize,
    /// As its driver gives it.
    pub name: String,
    /// `vulkan`, `metal` or `dx12`.
    pub backend: String,
    /// The driver's name and version.
    pub driver: String,
    /// `discrete`, `integrated`, `virtual`, `software` or `other`.
    pub kind: String,
    /// It runs on the CPU, so `device = auto` never picks it.
    pub software: bool,
    /// Which it has of the features that matter to a database.
    pub features: Vec<&'static str>,
    /// How much one kernel can reach, in words.
    pub limits: String,
    /// Why Penstock cannot run on it.
    pub unusable: Option<String>,
}

/// Every adapter on this machine.
pub fn adapters() -> Vec<AdapterReport> {
    find().into_iter().map(|(_, report)| report).collect()
}

/// The adapter that a device with these settings would be opened on.
pub fn choose_adapter(settings: &GpuSettings) -> Result<AdapterReport, GpuError> {
    choose(settings).map(|(_, report)| report)
}

pub(super) fn choose(settings: &GpuSettings) -> Result<(Adapter, AdapterReport), GpuError> {
    let mut found = find();
    if found.is_empty() {
        return Err(GpuError::NoAdapter);
    }
    let wanted = settings.adapter.clone().unwrap_or_default();
    found.retain(|(_, report)| match wanted.parse::<usize>() {
        Ok(index) => report.index == index,
        Err(_) => report.name.to_lowercase().contains(&wanted.to_lowercase()),
    });
    let rank = |(adapter, report): &(Adapter, AdapterReport)| {
        (report.unusable.is_some(), kind(adapter.get_info().device_type).0)
    };
    let (adapter, report) =
        found.into_iter().min_by_key(rank).ok_or(GpuError::UnknownAdapter { wanted })?;
    match report.unusable {
        Some(reason) => Err(GpuError::Unusable { name: report.name, reason }),
        None => Ok((adapter, report)),
    }
}

fn find() -> Vec<(Adapter, AdapterReport)> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    // Without this the validation layer prints to standard output, and not to the log.
    if descriptor.flags.contains(wgpu::InstanceFlags::VALIDATION) {
        descriptor.flags |= wgpu::InstanceFlags::DEBUG;
    }
    let backends = descriptor.backends;
    let adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    let with_report = |(index, adapter)| {
        let report = report(index, &adapter);
        (adapter, report)
    };
    adapters.into_iter().enumerate().map(with_report).collect()
}

/// How a kind ranks, the best first, and its name.
fn kind(device_type: DeviceType) -> (u8, &'static str) {
    match device_type {
        DeviceType::DiscreteGpu => (0, "discrete"),
        DeviceType::IntegratedGpu => (1, "integrated"),
        DeviceType::VirtualGpu => (2, "virtual"),
        DeviceType::Other => (3, "other"),
        DeviceType::Cpu => (4, "software"),
    }
}

fn report(index: usize, adapter: &Adapter) -> AdapterReport {
    let (info, features, limits) = (adapter.get_info(), adapter.features(), adapter.limits());
    let bindings = limits.max_storage_buffers_per_shader_stage;
    let unusable = if !features.contains(Features::SHADER_INT64) {
        Some("its shaders have no 64-bit integers".to_owned())
    } else if bindings < MIN_BINDINGS {
        Some(format!("it has {bindings} storage bindings and kernels need {MIN_BINDINGS}"))
    } else if limits.max_compute_invocations_per_workgroup < WORKGROUP_SIZE {
        Some(format!("its workgroups are smaller than {WORKGROUP_SIZE}"))
    } else {
        None
    };
    let notable = NOTABLE_FEATURES.iter().filter(|(feature, _)| features.contains(*feature));
    let binding_megabytes = limits.max_storage_buffer_binding_size.div_ceil(1 << 20);
    AdapterReport {
        index,
        name: info.name,
        backend: info.backend.to_str().to_owned(),
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
        kind: kind(info.device_type).1.to_owned(),
        software: info.device_type == DeviceType::Cpu,
        features: notable.map(|(_, name)| *name).collect(),
        limits: format!("{bindings} bindings of {binding_megabytes} MB"),
        unusable,
    }
}
