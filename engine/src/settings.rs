//! Every setting, in one table that `SET`, `--set` and the configuration file all go through.

use std::path::PathBuf;

use crate::{Error, Result};

/// Where statements run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeviceChoice {
    /// On a hardware GPU when that is estimated to be faster, and otherwise on the CPU.
    Auto,
    /// On any adapter, a software one too. An error without one.
    Gpu,
    Cpu,
}

/// The settings of a database, which each of its connections starts with and may change.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) database: String,
    pub(crate) upkeep: bool,
    pub(crate) device: DeviceChoice,
    pub(crate) gpu: GpuSettings,
    pub(crate) gpu_fusion: bool,
    pub(crate) rewrites: bool,
    pub(crate) spool_memory_bytes: Option<u64>,
    pub(crate) query_memory_bytes: Option<u64>,
    pub(crate) max_spool_bytes: Option<u64>,
    pub(crate) temp_path: Option<PathBuf>,
    pub(crate) chunk_rows: usize,
}

/// The settings that a device is opened with. Connections that agree on them share a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct GpuSettings {
    /// An index or a part of a name.
    pub adapter: Option<String>,
    pub memory_bytes: Option<u64>,
    /// Asks for no more storage bindings than this.
    pub max_bindings: Option<u32>,
    pub max_binding_bytes: Option<u64>,
    /// Asks for nothing beyond 64-bit integers and 32-bit atomics.
    pub baseline_features: bool,
}

struct Setting {
    name: &'static str,
    expected: &'static str,
    get: fn(&Settings) -> String,
    /// `None` refuses the value.
    set: fn(&mut Settings, &str) -> Option<()>,
}

const GB: f64 = (1u64 << 30) as f64;
const MB: f64 = (1u64 << 20) as f64;
const MAX_CHUNK_ROWS: usize = 1 << 26;

const SETTINGS: &[Setting] = &[
    Setting {
        name: "device",
        expected: "auto, gpu or cpu",
        get: |settings| format!("{:?}", settings.device).to_lowercase(),
        set: |settings, value| {
            use DeviceChoice::{Auto, Cpu, Gpu};
            let choices = [("auto", Auto), ("gpu", Gpu), ("cpu", Cpu)];
            choose(value, &choices).map(|choice| settings.device = choice)
        },
    },
    Setting {
        name: "gpuAdapter",
        expected: "auto, or an index or a name from `penstock devices`",
        get: |settings| show(settings.gpu.adapter.as_ref()),
        set: |settings, value| {
            let name = |value: &str| (!value.is_empty()).then(|| value.to_owned());
            or_auto(value, name).map(|adapter| settings.gpu.adapter = adapter)
        },
    },
    Setting {
        name: "gpuFusion",
        expected: "on or off",
        get: |settings| show_switch(settings.gpu_fusion),
        set: |settings, value| switch(value).map(|on| settings.gpu_fusion = on),
    },
    Setting {
        name: "rewrites",
        expected: "on or off",
        get: |settings| show_switch(settings.rewrites),
        set: |settings, value| switch(value).map(|on| settings.rewrites = on),
    },
    Setting {
        name: "gpuMemoryGB",
        expected: "auto, or a positive number",
        get: |settings| show_size(settings.gpu.memory_bytes, GB),
        set: |settings, value| size(value, GB).map(|bytes| settings.gpu.memory_bytes = bytes),
    },
    Setting {
        name: "gpuMaxBindings",
        expected: "auto, or a whole number from 8 up",
        get: |settings| show(settings.gpu.max_bindings),
        set: |settings, value| {
            let count = |value: &str| value.parse().ok().filter(|count| *count >= 8);
            or_auto(value, count).map(|count| settings.gpu.max_bindings = count)
        },
    },
    Setting {
        name: "gpuMaxBindingMB",
        expected: "auto, or a number from 1 up",
        get: |settings| show_size(settings.gpu.max_binding_bytes, MB),
        set: |settings, value| {
            let bytes = size(value, MB).filter(|bytes| bytes.is_none_or(|bytes| bytes >= 1 << 20));
            bytes.map(|bytes| settings.gpu.max_binding_bytes = bytes)
        },
    },
    Setting {
        name: "gpuFeatures",
        expected: "all or baseline",
        get: |settings| if settings.gpu.baseline_features { "baseline" } else { "all" }.to_owned(),
        set: |settings, value| {
            let baseline = choose(value, &[("all", false), ("baseline", true)]);
            baseline.map(|baseline| settings.gpu.baseline_features = baseline)
        },
    },
    Setting {
        name: "spoolMemoryGB",
        expected: "auto, or a positive number",
        get: |settings| show_size(settings.spool_memory_bytes, GB),
        set: |settings, value| size(value, GB).map(|bytes| settings.spool_memory_bytes = bytes),
    },
    Setting {
        name: "limitQueryMemoryGB",
        expected: "off, or a positive number",
        get: |settings| show_limit(settings.query_memory_bytes),
        set: |settings, value| limit(value).map(|bytes| settings.query_memory_bytes = bytes),
    },
    Setting {
        name: "maxSpoolGB",
        expected: "off, or a positive number",
        get: |settings| show_limit(settings.max_spool_bytes),
        set: |settings, value| limit(value).map(|bytes| settings.max_spool_bytes = bytes),
    },
    Setting {
        name: "tempPath",
        expected: "auto, or a folder",
        get: |settings| show(settings.temp_path.as_ref().map(|path| path.display())),
        set: |settings, value| {
            let folder = |value: &str| std::path::absolute(value).ok();
            or_auto(value, folder).map(|folder| settings.temp_path = folder)
        },
    },
    Setting {
        name: "chunkRows",
        expected: "a whole number from 1 to 67108864",
        get: |settings| settings.chunk_rows.to_string(),
        set: |settings, value| {
            let rows = value.parse().ok().filter(|rows| (1..=MAX_CHUNK_ROWS).contains(rows));
            rows.map(|rows| settings.chunk_rows = rows)
        },
    },
    Setting {
        name: "upkeep",
        expected: "on or off",
        get: |settings| show_switch(settings.upkeep),
        set: |settings, value| switch(value).map(|on| settings.upkeep = on),
    },
    Setting {
        name: "database",
        expected: "a database's name",
        get: |settings| settings.database.clone(),
        set: |settings, value| {
            (!value.is_empty()).then(|| value.clone_into(&mut settings.database))
        },
    },
];

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            database: crate::sql::statements::schemas::MASTER.to_owned(),
            upkeep: true,
            device: DeviceChoice::Auto,
            gpu: GpuSettings::default(),
            gpu_fusion: true,
            rewrites: true,
            spool_memory_bytes: None,
            query_memory_bytes: None,
            max_spool_bytes: None,
            temp_path: None,
            chunk_rows: 1 << 20,
        }
    }
}

impl Settings {
    /// Changes one setting. Names are case-insensitive.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let setting = find(name)?;
        (setting.set)(self, value.trim()).ok_or_else(|| Error::BadSetting {
            name: setting.name,
            value: value.to_owned(),
            expected: setting.expected,
        })
    }

    /// One setting's proper name and its value, as [`Settings::set`] takes it.
    pub fn get(&self, name: &str) -> Result<(&'static str, String)> {
        find(name).map(|setting| (setting.name, (setting.get)(self)))
    }

    /// The adapter that `device = gpu` would use, or why there is none. Opens no device.
    pub fn adapter(&self) -> Result<crate::AdapterReport> {
        Ok(crate::gpu::choose_adapter(&self.gpu)?)
    }

    /// What the host may hold for statements and caches.
    pub(crate) fn host_memory_bytes(&self) -> u64 {
        self.spool_memory_bytes.unwrap_or_else(|| usable_memory_bytes() / 2)
    }

    /// What each setting takes, in the order of [`Settings::iter`].
    pub(crate) fn expectations() -> impl Iterator<Item = &'static str> {
        SETTINGS.iter().map(|setting| setting.expected)
    }

    /// Every setting's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, String)> {
        SETTINGS.iter().map(|setting| (setting.name, (setting.get)(self)))
    }
}

/// The machine's memory, or the container's share of it. Where neither can be read, 8 GB.
fn usable_memory_bytes() -> u64 {
    let first_number = |path: &str| {
        let text = std::fs::read_to_string(path).ok()?;
        text.split_whitespace().find_map(|word| word.parse::<u64>().ok())
    };
    let machine = first_number("/proc/meminfo").map(|kilobytes| kilobytes << 10);
    let cgroups = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    cgroups.into_iter().filter_map(first_number).chain(machine).min().unwrap_or(8 << 30)
}

fn find(name: &str) -> Result<&'static Setting> {
    let found = SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Error::UnknownSetting { name: name.to_owned() })
}

fn choose<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)).map(|(_, choice)| *choice)
}

fn switch(value: &str) -> Option<bool> {
    choose(value, &[("on", true), ("true", true), ("off", false), ("false", false)])
}

fn show_switch(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.to_owned()
}

fn or_auto<T>(value: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    if value.eq_ignore_ascii_case("auto") { Some(None) } else { parse(value).map(Some) }
}

fn size(value: &str, unit_bytes: f64) -> Option<Option<u64>> {
    or_auto(value, |value| {
        let units: f64 = value.parse().ok()?;
        (units.is_finite() && units > 0.0).then_some((units * unit_bytes).ceil() as u64)
    })
}

fn limit(value: &str) -> Option<Option<u64>> {
    if value.eq_ignore_ascii_case("off") { Some(None) } else { size(value, GB)?.map(Some) }
}

fn show_limit(bytes: Option<u64>) -> String {
    if bytes.is_some() { show_size(bytes, GB) } else { "off".to_owned() }
}

fn show(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "auto".to_owned(), |value| value.to_string())
}

fn show_size(bytes: Option<u64>, unit_bytes: f64) -> String {
    // Rounding hides the part of a byte that `size` added.
    show(bytes.map(|bytes| (bytes as f64 / unit_bytes * 1e6).round() / 1e6))
}
