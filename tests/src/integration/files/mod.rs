//! Files in and out.

mod parquet;
