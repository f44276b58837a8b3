//! Every setting, in one table that `SET`, `--set` and the configuration file all go through.

mod execution;
mod file;
mod operation;
mod session;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use operation::ServerSettings;
pub(crate) use operation::{LogSettings, Rotation};
pub(crate) use session::{POSTGRES_VERSION, show_names};

use crate::sql::statements::schemas::{MASTER, PUBLIC};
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

/// How much a profile shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProfileKind {
    Full,
    /// Rows alone.
    Lite,
}

/// The settings of a database, which each of its connections starts with and may change.
#[derive(Clone, Debug, PartialEq)]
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
    pub(crate) search_path: Vec<String>,
    pub(crate) application_name: String,
    pub(crate) is_read_only: bool,
    pub(crate) shows_notices: bool,
    pub(crate) statement_timeout: Option<Duration>,
    pub(crate) queue_timeout: Option<Duration>,
    pub(crate) lock_timeout: Option<Duration>,
    pub(crate) max_statements: Option<usize>,
    pub(crate) node_info_interval: Option<Duration>,
    pub(crate) slow_time: Option<Duration>,
    pub(crate) profiles_all: bool,
    pub(crate) profile_kind: ProfileKind,
    pub(crate) reuses_plans: bool,
    pub(crate) log: LogSettings,
    server: ServerSettings,
    folder: Option<PathBuf>,
    /// Those given to [`Settings::set`], which override what ALTER SYSTEM has stored.
    insisted: Vec<&'static str>,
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

/// Who changes a setting, and for whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Any role, for its own connection.
    Session,
    Superuser,
    /// It has one value for the whole database.
    Global,
    /// The server reads it when it starts.
    Start,
}

pub(crate) struct Setting {
    pub name: &'static str,
    pub scope: Scope,
    pub expected: &'static str,
    pub get: fn(&Settings) -> String,
    /// `None` refuses the value.
    set: fn(&mut Settings, &str) -> Option<()>,
}

impl Setting {
    pub fn all() -> impl Iterator<Item = &'static Setting> {
        [execution::SETTINGS, operation::SETTINGS, session::SETTINGS].into_iter().flatten()
    }

    pub fn named(name: &str) -> Result<&'static Setting> {
        let found = Setting::all().find(|setting| setting.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::UnknownSetting { name: name.to_owned() })
    }

    pub fn assign(&self, settings: &mut Settings, value: &str) -> Result<()> {
        (self.set)(settings, value.trim()).ok_or_else(|| Error::BadSetting {
            name: self.name,
            value: value.to_owned(),
            expected: self.expected,
        })
    }
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            database: MASTER.to_owned(),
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
            search_path: vec![PUBLIC.to_owned()],
            application_name: String::new(),
            is_read_only: false,
            shows_notices: true,
            statement_timeout: None,
            queue_timeout: None,
            lock_timeout: None,
            max_statements: Some(32),
            node_info_interval: Some(Duration::from_secs(60)),
            slow_time: Some(Duration::from_secs(5)),
            profiles_all: false,
            profile_kind: ProfileKind::Full,
            reuses_plans: true,
            log: LogSettings::default(),
            server: ServerSettings::default(),
            folder: None,
            insisted: Vec::new(),
        }
    }
}

impl Settings {
    /// Changes one setting. Names are case-insensitive.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let setting = Setting::named(name)?;
        setting.assign(self, value).map(|()| self.insisted.push(setting.name))
    }

    /// One setting's proper name and its value, as [`Settings::set`] takes it.
    pub fn get(&self, name: &str) -> Result<(&'static str, String)> {
        Setting::named(name).map(|setting| (setting.name, (setting.get)(self)))
    }

    /// Every setting's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, String)> {
        Setting::all().map(|setting| (setting.name, (setting.get)(self)))
    }

    /// The settings that PostgreSQL's clients expect to be told of, and `database`, for a prompt.
    pub fn reported(&self) -> impl Iterator<Item = (&'static str, String)> {
        let reported =
            session::SETTINGS.iter().take(session::REPORTED).chain(Setting::named("database"));
        reported.map(|setting| (setting.name, (setting.get)(self)))
    }

    pub fn server(&self) -> &ServerSettings {
        &self.server
    }

    /// The database's folder, if a configuration file has named one.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The adapter that `device = gpu` would use, or why there is none. Opens no device.
    pub fn adapter(&self) -> Result<crate::AdapterReport> {
        Ok(crate::gpu::choose_adapter(&self.gpu)?)
    }

    /// Takes a value that ALTER SYSTEM has stored.
    pub(crate) fn recall(&mut self, name: &str, value: &str) -> Result<()> {
        let setting = Setting::named(name)?;
        if self.insisted.contains(&setting.name) { Ok(()) } else { setting.assign(self, value) }
    }

    /// What the host may hold for statements and caches.
    pub(crate) fn host_memory_bytes(&self) -> u64 {
        self.spool_memory_bytes.unwrap_or_else(|| usable_memory_bytes() / 2)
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
