//! Runs `.slt` files, each in a new database.
//!
//! On the GPU a node that stays on the CPU fails the test, unless the file names its reason in a
//! line `# fallback: <part of the reason>`.

use std::path::{Path, PathBuf};

use penstock::{Connection, Database, Error};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::{
    Assignments, BASELINE_GPU, CPU, GPU, METAL_LIKE_GPU, fallbacks, messages, settings, texts,
};

/// The settings under which every file must pass.
pub const PROFILES: [(&str, Assignments, Assignments); 8] = [
    ("cpu", CPU, &[]),
    ("cpu_tiny_chunks", CPU, &[("chunkRows", "3")]),
    ("cpu_spooling", CPU, &[("spoolMemoryGB", "1e-9")]),
    ("gpu", GPU, &[]),
    ("gpu_baseline_tiny_chunks", BASELINE_GPU, &[("chunkRows", "3"), ("gpuMaxBindingMB", "1")]),
    ("gpu_spooling", GPU, &[("gpuMemoryGB", "1e-9"), ("spoolMemoryGB", "1e-9")]),
    ("gpu_metal_like", METAL_LIKE_GPU, &[]),
    ("gpu_unfused", GPU, &[("gpuFusion", "off")]),
];

/// Reasons that say nothing about the query.
const ALWAYS_EXPECTED: [&str; 2] = ["its consumer is on the CPU", "keep their order"];

struct Session {
    connection: Connection,
    /// Asks for the nodes, so that the file's own `LAST_STATEMENT_ID()` is undisturbed.
    observer: Connection,
    expected_fallbacks: Vec<String>,
}

impl DB for Session {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let rows = self.connection.query(sql)?;
        let Some(columns) = rows.schema().map(|schema| schema.fields().len()) else {
            return Ok(DBOutput::StatementComplete(rows.rows_written()));
        };
        let statement_id = rows.statement_id();
        let mut rows = texts(rows)?;
        rows.iter_mut()
            .flatten()
            .filter(|text| text.is_empty())
            .for_each(|text| text.push_str("(empty)"));
        let is_expected =
            |node: &Vec<String>| self.expected_fallbacks.iter().any(|part| node[1].contains(part));
        if let Some(node) =
            fallbacks(&mut self.observer, statement_id).into_iter().find(|node| !is_expected(node))
        {
            return Err(Error::Invalid {
                message: format!("unexpected fallback: {}", node.join(": ")),
            });
        }
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; columns], rows })
    }
}

/// Every `.slt` file in the folders of `root`.
pub fn find(root: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for topic in root.read_dir()? {
        for file in topic?.path().read_dir()? {
            files.push(file?.path());
        }
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    files.sort();
    Ok(files)
}

/// Runs one file under one of [`PROFILES`], and checks that its kernels suit every backend.
pub fn run(file: &Path, profile: &str) -> Result<(), String> {
    let (_, device, extra) =
        PROFILES.iter().find(|(name, ..)| *name == profile).ok_or("no such profile")?;
    let script = std::fs::read_to_string(file).map_err(|error| error.to_string())?;
    let named = script.lines().filter_map(|line| line.strip_prefix("# fallback: "));
    let expected_fallbacks: Vec<String> = named.chain(ALWAYS_EXPECTED).map(str::to_owned).collect();
    let database = Database::temporary(settings(&[*device, *extra].concat()))
        .map_err(|error| error.to_string())?;

    let session = || Session {
        connection: database.connect(),
        observer: database.connect(),
        expected_fallbacks: expected_fallbacks.clone(),
    };
    let mut runner = Runner::new(|| std::future::ready(Ok(session())));
    runner
        .run_script_with_name(&script, file.display().to_string())
        .map_err(|error| error.display(false).to_string())?;

    for (name, source) in database.connect().kernel_sources() {
        penstock_shaders::validate(&source)
            .map_err(|error| format!("{}: kernel {name}: {error}", file.display()))?;
    }
    match messages::logged().first() {
        Some(message) => Err(format!("{}: a message was logged: {message}", file.display())),
        None => Ok(()),
    }
}
