//! A bar on standard error, while a statement takes long to read its files.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use penstock::Watcher;

/// A shorter statement shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "{wide_bar} {percent:>3}% of {total_bytes}, {bytes_per_sec}, {eta} left";

/// Runs `statement`, and takes the bar away again before anything else is printed.
pub fn shown_during<T>(watcher: Watcher, statement: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return statement();
    }
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut bar, mut wait) = (None, DELAY);
            while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                let progress = watcher.file_progress();
                if progress.total_bytes > 0 {
                    let bar = bar.get_or_insert_with(new_bar);
                    bar.set_length(progress.total_bytes);
                    bar.set_position(progress.read_bytes);
                }
                wait = INTERVAL;
            }
            bar.inspect(ProgressBar::finish_and_clear);
        });
        let _running = running;
        statement()
    })
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is a valid constant");
    ProgressBar::no_length().with_style(style)
}
