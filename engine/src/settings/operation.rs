//! The settings of the queue, the timeouts, the log and the server.

use std::path::PathBuf;
use std::time::Duration;

use super::values::*;
use super::{ProfileKind, Scope, Setting};

/// What `penstock serve` starts with.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ServerSettings {
    /// `host:port`.
    pub listen: String,
    pub max_connections: usize,
    pub login_timeout: Duration,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogSettings {
    pub folder: Option<PathBuf>,
    pub prefix: String,
    /// Records of a higher level are left out.
    pub level: u8,
    pub writes_csv: bool,
    pub writes_json: bool,
    pub rotation: Rotation,
    pub max_file_bytes: u64,
    pub kept_time: Option<Duration>,
    pub kept_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rotation {
    Daily,
    Weekly,
    Monthly,
    Never,
}

impl Default for ServerSettings {
    fn default() -> ServerSettings {
        ServerSettings {
            listen: "127.0.0.1:5433".to_owned(),
            max_connections: 200,
            login_timeout: Duration::from_secs(60),
            tls_certificate: None,
            tls_key: None,
        }
    }
}

impl Default for LogSettings {
    fn default() -> LogSettings {
        LogSettings {
            folder: None,
            prefix: "penstock".to_owned(),
            level: 4,
            writes_csv: true,
            writes_json: false,
            rotation: Rotation::Daily,
            max_file_bytes: 100 << 20,
            kept_time: Some(Duration::from_secs_f64(90.0 * DAY)),
            kept_bytes: Some(10 << 30),
        }
    }
}

macro_rules! time_setting {
    ($name:literal, $scope:ident, $unit:ident, $units:literal, $($field:ident).+) => {
        Setting {
            name: $name,
            scope: Scope::$scope,
            expected: concat!($units, ", a number with ms, s, min, h or d, or 0 for off"),
            get: |settings| show_time(settings.$($field).+, $unit),
            set: |settings, value| time(value, $unit).map(|time| settings.$($field).+ = time),
        }
    };
}

macro_rules! file_setting {
    ($name:literal, $field:ident) => {
        Setting {
            name: $name,
            scope: Scope::Start,
            expected: "off, or a PEM file",
            get: |settings| show_or_off(settings.server.$field.as_ref().map(|file| file.display())),
            set: |settings, value| or_off(value, path).map(|file| settings.server.$field = file),
        }
    };
}

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "maxConcurrentStatements",
        scope: Scope::Global,
        expected: "off, or a whole number from 1 up",
        get: |settings| show_or_off(settings.max_statements),
        set: |settings, value| or_off(value, count).map(|most| settings.max_statements = most),
    },
    time_setting!("statement_timeout", Session, MILLISECOND, "milliseconds", statement_timeout),
    time_setting!("queryTimeoutMinutes", Session, MINUTE, "minutes", statement_timeout),
    time_setting!("queueTimeoutMinutes", Session, MINUTE, "minutes", queue_timeout),
    time_setting!("lock_timeout", Session, MILLISECOND, "milliseconds", lock_timeout),
    time_setting!("statementLockTimeout", Session, SECOND, "seconds", lock_timeout),
    Setting {
        name: "nodeInfoLoggingSec",
        scope: Scope::Superuser,
        expected: "seconds, from 0.1 up, or 0 for off",
        get: |settings| show_time(settings.node_info_interval, SECOND),
        set: |settings, value| {
            let is_long = |time: &Option<Duration>| time.is_none_or(|it| it.as_millis() >= 100);
            time(value, SECOND).filter(is_long).map(|time| settings.node_info_interval = time)
        },
    },
    time_setting!("slowQueryMs", Superuser, MILLISECOND, "milliseconds", slow_time),
    Setting {
        name: "enable_auto_profile",
        scope: Scope::Session,
        expected: "on or off",
        get: |settings| show_switch(settings.profiles_all),
        set: |settings, value| switch(value).map(|on| settings.profiles_all = on),
    },
    Setting {
        name: "auto_profile_type",
        scope: Scope::Session,
        expected: "FULL or LITE",
        get: |settings| format!("{:?}", settings.profile_kind).to_uppercase(),
        set: |settings, value| {
            let kinds = [("full", ProfileKind::Full), ("lite", ProfileKind::Lite)];
            choose(value, &kinds).map(|kind| settings.profile_kind = kind)
        },
    },
    Setting {
        name: "logPath",
        scope: Scope::Global,
        expected: "auto, or a folder",
        get: |settings| show(settings.log.folder.as_ref().map(|folder| folder.display())),
        set: |settings, value| or_auto(value, path).map(|folder| settings.log.folder = folder),
    },
    Setting {
        name: "logFilePrefix",
        scope: Scope::Global,
        expected: "up to 64 letters, digits, - and _",
        get: |settings| settings.log.prefix.clone(),
        set: |settings, value| {
            let is_plain =
                value.chars().all(|own| own.is_ascii_alphanumeric() || "-_".contains(own));
            (is_plain && (1..=64).contains(&value.len()))
                .then(|| value.clone_into(&mut settings.log.prefix))
        },
    },
    Setting {
        name: "logClientLevel",
        scope: Scope::Global,
        expected: "a whole number from 0 (SYSTEM) to 6 (TRACE)",
        get: |settings| settings.log.level.to_string(),
        set: |settings, value| {
            value.parse().ok().filter(|level| *level <= 6).map(|level| settings.log.level = level)
        },
    },
    Setting {
        name: "logFormat",
        scope: Scope::Global,
        expected: "csv, json or both",
        get: |settings| match (settings.log.writes_csv, settings.log.writes_json) {
            (true, true) => "both".to_owned(),
            (writes_csv, _) => if writes_csv { "csv" } else { "json" }.to_owned(),
        },
        set: |settings, value| {
            let formats = [("csv", (true, false)), ("json", (false, true)), ("both", (true, true))];
            (settings.log.writes_csv, settings.log.writes_json) =
                value.split(',').try_fold((false, false), |(has_csv, has_json), word| {
                    choose(word.trim(), &formats)
                        .map(|(csv, json)| (has_csv || csv, has_json || json))
                })?;
            Some(())
        },
    },
    Setting {
        name: "logFileRotateTimeFrequency",
        scope: Scope::Global,
        expected: "daily, weekly, monthly or never",
        get: |settings| format!("{:?}", settings.log.rotation).to_lowercase(),
        set: |settings, value| {
            use Rotation::{Daily, Monthly, Never, Weekly};
            let choices =
                [("daily", Daily), ("weekly", Weekly), ("monthly", Monthly), ("never", Never)];
            choose(value, &choices).map(|rotation| settings.log.rotation = rotation)
        },
    },
    Setting {
        name: "logMaxFileSizeMB",
        scope: Scope::Global,
        expected: "a positive number",
        get: |settings| show_size(Some(settings.log.max_file_bytes), MB),
        set: |settings, value| size(value, MB)?.map(|bytes| settings.log.max_file_bytes = bytes),
    },
    time_setting!("logRetentionDays", Global, DAY, "days", log.kept_time),
    Setting {
        name: "logRetentionGB",
        scope: Scope::Global,
        expected: "off, or a positive number",
        get: |settings| show_limit(settings.log.kept_bytes),
        set: |settings, value| limit(value).map(|bytes| settings.log.kept_bytes = bytes),
    },
    Setting {
        name: "listen",
        scope: Scope::Start,
        expected: "an address and a port, such as 127.0.0.1:5433",
        get: |settings| settings.server.listen.clone(),
        set: |settings, value| {
            let (host, port) = value.rsplit_once(':')?;
            (!host.is_empty() && port.parse::<u16>().is_ok())
                .then(|| value.clone_into(&mut settings.server.listen))
        },
    },
    Setting {
        name: "maxConnections",
        scope: Scope::Start,
        expected: "a whole number from 1 up",
        get: |settings| settings.server.max_connections.to_string(),
        set: |settings, value| count(value).map(|most| settings.server.max_connections = most),
    },
    Setting {
        name: "loginTimeoutSec",
        scope: Scope::Start,
        expected: "a positive number of seconds",
        get: |settings| show_time(Some(settings.server.login_timeout), SECOND),
        set: |settings, value| {
            time(value, SECOND)?.map(|time| settings.server.login_timeout = time)
        },
    },
    file_setting!("sslCertFile", tls_certificate),
    file_setting!("sslKeyFile", tls_key),
];
