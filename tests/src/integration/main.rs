//! Every integration test, in one binary. Those on the GPU fail if there is no adapter.

mod gpu;
mod sql;
