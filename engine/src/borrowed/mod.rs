//! What we take from Arrow and DataFusion while a query runs: the function library and
//! Parquet. Users never see their operators' names.

pub mod aggregate;
pub mod call;
pub mod cast;
mod covariance;
pub mod library;
pub mod messages;
pub mod moments;
mod ordered_set;
mod percentile;
pub mod scalars;
