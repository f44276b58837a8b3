//! Collects the warnings and errors that wgpu logs, which include the validation layer's.

use std::sync::Mutex;

use log::{Level, LevelFilter, Log, Metadata, Record};

static MESSAGES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record) {
        let message = record.args().to_string();
        // The loader also reports each installed driver that has no device on this machine.
        let is_about_us = // A test makes the message log fail on purpose.
            record.target().starts_with("penstock") && !record.target().contains("monitor::log")
            || message.contains("VALIDATION")
            || message.contains("PERFORMANCE");
        if is_about_us && let Ok(mut messages) = MESSAGES.lock() {
            messages.push(message);
        }
    }

    fn flush(&self) {}
}

pub fn listen() {
    if log::set_logger(&Collector).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Everything logged so far by any thread, so that a message fails every test that asks later.
pub fn logged() -> Vec<String> {
    MESSAGES.lock().map(|messages| messages.clone()).unwrap_or_default()
}
