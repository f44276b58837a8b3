//! Storage through its public interface. One binary, since each costs a link.

mod crash;
mod damage;
mod encodings;
mod fake_fs;
mod golden;
mod rows;
mod store;
mod summary;
