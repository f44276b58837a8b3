//! Files in and out.

mod parquet;
mod text_files;
mod text_forms;
mod text_loads;
