//! Files in and out.

mod export;
mod folder;
mod late_columns;
mod locations;
mod parquet;
mod s3;
mod text_files;
mod text_forms;
mod text_loads;
