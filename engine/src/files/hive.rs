//! Columns whose values are in the names of folders, as in `year=2024/`.

use datafusion::arrow::array::{ArrayRef, new_null_array};

use crate::Result;
use crate::plan::files::{FileColumn, FileEntry, FileOptions};

/// The partitions' columns, each with `is_partition` set.
pub fn columns(_: &FileOptions, _: &[FileEntry]) -> Result<Vec<FileColumn>> {
    Ok(Vec::new())
}

/// The value that a file's path has for `column`, `rows` times, in the column's type.
pub fn values(_: &str, column: &FileColumn, rows: usize) -> Result<ArrayRef> {
    Ok(new_null_array(&column.data_type, rows))
}
