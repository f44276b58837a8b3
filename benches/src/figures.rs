//! What one step measured, as it is kept in a JSON file. `peer.py` writes the same shapes.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Default, Serialize, Deserialize)]
pub struct Load {
    pub seconds: f64,
    pub size_bytes: u64,
    pub peak_bytes: u64,
    /// Where the rows came from.
    pub source: String,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    /// The engine's version, or the adapter.
    pub description: String,
    pub peak_bytes: u64,
    pub queries: Vec<Query>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Query {
    pub number: usize,
    /// The first run after opening the database.
    pub cold_seconds: f64,
    /// The fastest of the later runs.
    pub hot_seconds: f64,
    pub rows: Vec<Vec<String>>,
    /// The columns that the engine computed in floating point.
    pub float_columns: Vec<usize>,
    /// The most rows that a host node which filters, computes, joins or groups took in.
    pub host_rows: u64,
}

pub fn save(path: &Path, figures: &impl Serialize) -> Result<()> {
    Ok(std::fs::write(path, serde_json::to_vec(figures)?)?)
}

/// `None` if that step has not run.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if path.exists() { Ok(Some(serde_json::from_slice(&std::fs::read(path)?)?)) } else { Ok(None) }
}

/// This process's peak resident memory, or 0 where the system does not say.
pub fn peak_bytes() -> u64 {
    memory_bytes("self", "VmHWM:")
}

/// One of the sizes that Linux keeps for a process.
pub fn memory_bytes(process: &str, label: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(label));
    line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) << 10
}

pub fn size_bytes(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| size_bytes(&entry?.path())).sum()
}
