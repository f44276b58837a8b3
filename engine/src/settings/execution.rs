//! The settings that say where and how statements run.

use super::values::*;
use super::{DeviceChoice, Scope, Setting};

const MAX_CHUNK_ROWS: usize = 1 << 26;

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "device",
        scope: Scope::Session,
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
        scope: Scope::Superuser,
        expected: "auto, or an index or a name from `penstock devices`",
        get: |settings| show(settings.gpu.adapter.as_ref()),
        set: |settings, value| {
            let name = |value: &str| (!value.is_empty()).then(|| value.to_owned());
            or_auto(value, name).map(|adapter| settings.gpu.adapter = adapter)
        },
    },
    Setting {
        name: "gpuFusion",
        scope: Scope::Session,
        expected: "on or off",
        get: |settings| show_switch(settings.gpu_fusion),
        set: |settings, value| switch(value).map(|on| settings.gpu_fusion = on),
    },
    Setting {
        name: "rewrites",
        scope: Scope::Session,
        expected: "on or off",
        get: |settings| show_switch(settings.rewrites),
        set: |settings, value| switch(value).map(|on| settings.rewrites = on),
    },
    Setting {
        name: "reusePlans",
        scope: Scope::Session,
        expected: "on or off",
        get: |settings| show_switch(settings.reuses_plans),
        set: |settings, value| switch(value).map(|on| settings.reuses_plans = on),
    },
    Setting {
        name: "gpuMemoryGB",
        scope: Scope::Superuser,
        expected: "auto, or a positive number",
        get: |settings| show_size(settings.gpu.memory_bytes, GB),
        set: |settings, value| size(value, GB).map(|bytes| settings.gpu.memory_bytes = bytes),
    },
    Setting {
        name: "gpuMaxBindings",
        scope: Scope::Superuser,
        expected: "auto, or a whole number from 8 up",
        get: |settings| show(settings.gpu.max_bindings),
        set: |settings, value| {
            let count = |value: &str| value.parse().ok().filter(|count| *count >= 8);
            or_auto(value, count).map(|count| settings.gpu.max_bindings = count)
        },
    },
    Setting {
        name: "gpuMaxBindingMB",
        scope: Scope::Superuser,
        expected: "auto, or a number from 1 up",
        get: |settings| show_size(settings.gpu.max_binding_bytes, MB),
        set: |settings, value| {
            let bytes = size(value, MB).filter(|bytes| bytes.is_none_or(|bytes| bytes >= 1 << 20));
            bytes.map(|bytes| settings.gpu.max_binding_bytes = bytes)
        },
    },
    Setting {
        name: "gpuFeatures",
        scope: Scope::Superuser,
        expected: "all or baseline",
        get: |settings| if settings.gpu.baseline_features { "baseline" } else { "all" }.to_owned(),
        set: |settings, value| {
            let baseline = choose(value, &[("all", false), ("baseline", true)]);
            baseline.map(|baseline| settings.gpu.baseline_features = baseline)
        },
    },
    Setting {
        name: "spoolMemoryGB",
        scope: Scope::Global,
        expected: "auto, or a positive number",
        get: |settings| show_size(settings.spool_memory_bytes, GB),
        set: |settings, value| size(value, GB).map(|bytes| settings.spool_memory_bytes = bytes),
    },
    Setting {
        name: "limitQueryMemoryGB",
        scope: Scope::Session,
        expected: "off, or a positive number",
        get: |settings| show_limit(settings.query_memory_bytes),
        set: |settings, value| limit(value).map(|bytes| settings.query_memory_bytes = bytes),
    },
    Setting {
        name: "maxSpoolGB",
        scope: Scope::Superuser,
        expected: "off, or a positive number",
        get: |settings| show_limit(settings.max_spool_bytes),
        set: |settings, value| limit(value).map(|bytes| settings.max_spool_bytes = bytes),
    },
    Setting {
        name: "tempPath",
        scope: Scope::Superuser,
        expected: "auto, or a folder",
        get: |settings| show(settings.temp_path.as_ref().map(|path| path.display())),
        set: |settings, value| or_auto(value, path).map(|folder| settings.temp_path = folder),
    },
    Setting {
        name: "chunkRows",
        scope: Scope::Session,
        expected: "a whole number from 1 to 67108864",
        get: |settings| settings.chunk_rows.to_string(),
        set: |settings, value| {
            let rows = value.parse().ok().filter(|rows| (1..=MAX_CHUNK_ROWS).contains(rows));
            rows.map(|rows| settings.chunk_rows = rows)
        },
    },
    Setting {
        name: "upkeep",
        scope: Scope::Superuser,
        expected: "on or off",
        get: |settings| show_switch(settings.upkeep),
        set: |settings, value| switch(value).map(|on| settings.upkeep = on),
    },
    Setting {
        name: "database",
        scope: Scope::Session,
        expected: "a database's name",
        get: |settings| settings.database.clone(),
        set: |settings, value| {
            (!value.is_empty()).then(|| value.clone_into(&mut settings.database))
        },
    },
];
