//! What to measure, and where its data and figures lie.

use std::path::PathBuf;

use penstock_cli::tpch;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::interface::Interface;
use crate::suite::Suite;

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Options {
    #[arg(long, value_enum, default_value_t = Suite::Tpch)]
    pub suite: Suite,
    #[arg(long, default_value_t = 1.0, value_parser = tpch::parse_scale)]
    pub scale: f64,
    /// With each table's rows in a random order
    #[arg(long)]
    pub shuffled: bool,
    /// With other literals in TPC-H's queries than those of its validation
    #[arg(long)]
    pub other_literals: bool,
    /// Straight from the Parquet files, with Polars as a second peer
    #[arg(long)]
    pub parquet: bool,
    #[arg(long, value_enum, default_value_t = Interface::Api)]
    pub through: Interface,
    /// Where data and figures go. Without it, `all` uses a temporary folder
    #[arg(long)]
    pub folder: Option<PathBuf>,
    /// Hot runs of each query, of which the fastest counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    #[arg(long, value_delimiter = ',', default_value = "cpu,gpu", value_parser = ["cpu", "gpu", "auto"])]
    pub devices: Vec<String>,
    /// Only these queries
    #[arg(long, value_delimiter = ',')]
    pub queries: Vec<usize>,
    /// The memory that each engine may use for its queries
    #[arg(long)]
    pub memory_gb: Option<f64>,
    /// A setting of Penstock's
    #[arg(long = "set", value_name = "NAME=VALUE")]
    pub assignments: Vec<String>,
    /// A Python that has the peers. Without it, the newest are installed into the folder
    #[arg(long)]
    pub python: Option<PathBuf>,
}

fn suffix(is_set: bool, suffix: &str) -> &str {
    if is_set { suffix } else { "" }
}

impl Options {
    /// A file that belongs to these rows.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.as_ref().ok_or("a step that runs alone needs --folder")?;
        let (suite, shuffled) = (self.suite.name(), suffix(self.shuffled, "-shuffled"));
        let folder = folder.join(format!("{suite}-{}{shuffled}", self.scale));
        std::fs::create_dir_all(&folder)?;
        Ok(folder.join(name))
    }

    /// Penstock's folder, which has only views if the queries read Parquet.
    pub fn database(&self) -> Result<PathBuf> {
        self.path(&format!("penstock{}", suffix(self.parquet, "-views")))
    }

    /// Where the times of a peer lie, for these queries of these rows.
    pub fn figures(&self, engine: &str) -> Result<PathBuf> {
        let (literals, source) =
            (suffix(self.other_literals, "-other"), suffix(self.parquet, "-parquet"));
        self.path(&format!("{engine}{literals}{source}.json"))
    }

    pub fn our_figures(&self, device: &str) -> Result<PathBuf> {
        let through = match self.through {
            Interface::Api => "",
            Interface::Terminal => "-terminal",
            Interface::Server => "-server",
        };
        self.figures(&format!("penstock-{device}{through}"))
    }

    pub fn queries(&self) -> Result<Vec<(usize, String)>> {
        let mut queries = self.suite.queries(self)?;
        queries.retain(|(number, _)| self.queries.is_empty() || self.queries.contains(number));
        Ok(queries)
    }

    pub fn all_assignments(&self) -> impl Iterator<Item = String> {
        let memory = self.memory_gb.map(|gigabytes| format!("spoolMemoryGB={gigabytes}"));
        self.assignments.iter().cloned().chain(memory)
    }
}
