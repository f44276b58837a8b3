//! What the readers of all formats share while a statement runs.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;

use super::hive;
use super::location::Place;
use super::rejects::Rejects;
use crate::exec::{self, Statement, carrier};
use crate::monitor::{Counters, Stage};
use crate::plan::files::{FileColumn, FileEntry, Files};
use crate::plan::{Field, Node, NodeId};
use crate::{Error, Result};

pub struct Scan {
    pub files: Files,
    pub place: Place,
    /// The columns that are in the files, whether or not they are read.
    pub inside: Vec<FileColumn>,
    /// Which of `inside` to read. Where bad rows are skipped it is all of them, so that every
    /// query sees the same rows.
    pub wanted: Vec<usize>,
    pub rejects: Rejects,
    pub statement: Arc<Statement>,
    node: NodeId,
    output: Vec<Field>,
    /// For each output column, its place among `wanted`. `None` for a partition's column.
    pub sources: Vec<Option<usize>>,
    schema: SchemaRef,
}

impl Scan {
    pub fn new(node: &Node, files: &Files, statement: &Arc<Statement>) -> Result<Scan> {
        let options = &files.options;
        let places: Vec<usize> =
            (0..files.all.len()).filter(|place| !files.all[*place].is_partition).collect();
        let is_wanted =
            |at: &usize| options.errors.continues || files.columns.contains(&places[*at]);
        let wanted: Vec<usize> = (0..places.len()).filter(is_wanted).collect();
        let source = |place: &usize| wanted.iter().position(|at| places[*at] == *place);
        if options.client.is_none() {
            statement.nodes.counters(node.id, Stage::Locate).emit(files.entries.len() as u64, 1);
        }
        let counters = statement.nodes.counters(node.id, Stage::Main);
        Ok(Scan {
            place: Place::of(&options.location, &options.s3)?,
            inside: places.iter().map(|place| files.all[*place].clone()).collect(),
            sources: files.columns.iter().map(source).collect(),
            wanted,
            rejects: Rejects::new(files, statement, counters)?,
            statement: statement.clone(),
            node: node.id,
            output: node.output.clone(),
            schema: node.schema(),
            files: files.clone(),
        })
    }

    pub fn counters(&self, stage: Stage) -> Arc<Counters> {
        self.statement.nodes.counters(self.node, stage)
    }

    /// The node's output, from the `wanted` columns of one file, each in its SQL type or a narrower decimal.
    pub fn batch(&self, file: &FileEntry, wanted: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let column = |(position, source): (usize, &Option<usize>)| {
            self.column(file, position, source.map(|at| &wanted[at]), rows)
        };
        let columns = self.sources.iter().enumerate().map(column);
        exec::batch(&self.schema, columns.collect::<Result<_>>()?, rows)
    }

    /// The output column at `position`, from its `values` in the file, or else from the file's path.
    pub fn column(
        &self,
        file: &FileEntry,
        position: usize,
        values: Option<&ArrayRef>,
        rows: usize,
    ) -> Result<ArrayRef> {
        let (field, column) =
            (&self.output[position], &self.files.all[self.files.columns[position]]);
        let Some(values) = values else {
            return carrier::from_sql(&hive::values(&file.path, column, rows)?, field.class());
        };
        if let Some(values) = carrier::if_true_to(values, field)? {
            return Ok(values);
        }
        carrier::check_limit(values)?;
        let cause = format!("its statistics of column \"{}\" are wrong", column.name);
        Err(Error::PastSample { cause: super::file_error(&file.path, cause).into() })
    }
}
