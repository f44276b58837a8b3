//! A bar on standard error, while a statement takes long.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::{Condvar, Mutex, MutexGuard};
use penstock::FileProgress;

use super::link::{Aside, Link};

/// A shorter statement shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);
/// Each reading is a statement of the server's.
const REMOTE_INTERVAL: Duration = Duration::from_millis(500);
const STEPS: u64 = 1000;

enum Reading {
    Files(FileProgress),
    Share(f64),
    /// What a statement is doing while its share is not known.
    State(String),
}

type Gauge = Box<dyn Fn() -> Reading + Send>;

/// Dropping it takes the bar away.
pub struct Progress(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    bar: Option<ProgressBar>,
    is_over: bool,
}

fn gauge(link: &Link, aside: &Aside) -> (Gauge, Duration) {
    let running = || Reading::State("Executing".to_owned());
    match link {
        Link::Embedded(_, connection) => {
            let watcher = connection.watcher();
            let gauge = move || match watcher.file_progress() {
                files if files.total_bytes > 0 => Reading::Files(files),
                _ => watcher.progress().map_or_else(running, Reading::Share),
            };
            (Box::new(gauge), INTERVAL)
        }
        Link::Remote(client) => {
            let (aside, id) = (aside.clone(), client.id());
            let sql = format!(
                "SELECT state, progress FROM information_schema.processlist WHERE id = {id}"
            );
            let gauge = move || match aside.texts(&sql).unwrap_or_default().pop().as_deref() {
                Some([_, share]) if let Ok(share) = share.parse() => Reading::Share(share),
                Some([state, _]) => Reading::State(crate::output::harmless(state)),
                _ => running(),
            };
            (Box::new(gauge), REMOTE_INTERVAL)
        }
    }
}

fn draw(bar: &ProgressBar, reading: Reading) {
    let (template, position, length) = match reading {
        Reading::Files(files) => (
            "{wide_bar} {percent:>3}% of {total_bytes}, {bytes_per_sec}, {eta} left",
            files.read_bytes,
            files.total_bytes,
        ),
        Reading::Share(share) => {
            ("{wide_bar} {percent:>3}% after {elapsed}", (share * STEPS as f64) as u64, STEPS)
        }
        Reading::State(state) => {
            bar.set_message(state);
            ("{spinner} {msg} after {elapsed}", 0, STEPS)
        }
    };
    bar.set_style(
        ProgressStyle::with_template(template).expect("the template is a valid constant"),
    );
    bar.update(|state| {
        state.set_len(length);
        state.set_pos(position);
    });
}

impl Progress {
    pub fn start(link: &Link, aside: &Aside) -> Progress {
        let progress = Progress(Arc::default());
        if !io::stderr().is_terminal() {
            return progress;
        }
        let (shared, (gauge, interval), started) =
            (progress.0.clone(), gauge(link, aside), Instant::now());
        std::thread::spawn(move || {
            let (mut state, mut wait) = (shared.0.lock(), DELAY);
            while shared.1.wait_while_for(&mut state, |state| !state.is_over, wait).timed_out() {
                // A slow server must not hold up the result.
                let reading = MutexGuard::unlocked(&mut state, &gauge);
                if !state.is_over {
                    let new = || ProgressBar::no_length().with_elapsed(started.elapsed());
                    draw(state.bar.get_or_insert_with(new), reading);
                }
                wait = interval;
            }
        });
        progress
    }

    pub fn hide(&self) {
        let mut state = self.0.0.lock();
        state.is_over = true;
        state.bar.take().inspect(ProgressBar::finish_and_clear);
        self.0.1.notify_all();
    }

    /// Standard output, whose first byte takes the bar away. Through a pipe it may reach the screen too.
    pub fn before(&self, out: impl Write) -> impl Write {
        struct Hiding<'a, W>(&'a Progress, W);
        impl<W: Write> Write for Hiding<'_, W> {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.hide();
                self.1.write(bytes)
            }

            fn flush(&mut self) -> io::Result<()> {
                self.1.flush()
            }
        }
        Hiding(self, out)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.hide();
    }
}
