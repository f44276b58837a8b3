//! Ctrl-C, and the signals that end the process.
//!
//! At the keyboard Ctrl-C cancels a statement. Otherwise it, or SIGTERM or SIGHUP, makes the main
//! thread unwind, so that the database closes, and then ends the process as the signal would have.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::Duration;

use parking_lot::Mutex;

use super::link::Cancel;

/// How long the main thread has to unwind, in tries at cancelling.
const TRIES: u32 = 100;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Signals(Arc<State>);

#[derive(Default)]
struct State {
    cancel: Mutex<Option<Cancel>>,
    is_typed: AtomicBool,
    is_interrupted: AtomicBool,
    /// The signal that is ending the process, or 0.
    ending: AtomicI32,
}

impl Signals {
    /// To be called on the thread that reads and prints.
    pub fn watch() -> io::Result<Signals> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut system = runtime.block_on(async { System::new() })?;
        let signals = Signals::default();
        let own = signals.clone();
        std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            let signal = loop {
                let signal = runtime.block_on(system.next());
                own.0.is_interrupted.store(true, SeqCst);
                if signal != libc::SIGINT || !own.0.is_typed.load(SeqCst) {
                    break signal;
                }
                own.cancel();
            };
            own.0.ending.store(signal, SeqCst);
            system.release_main_thread();
            for _ in 0..TRIES {
                own.cancel();
                std::thread::sleep(BETWEEN_TRIES);
            }
            own.end();
        })?;
        Ok(signals)
    }

    pub fn cancel_with(&self, cancel: Cancel) {
        *self.0.cancel.lock() = Some(cancel);
    }

    fn cancel(&self) {
        let cancel = self.0.cancel.lock().clone();
        cancel.inspect(|cancel| cancel());
    }

    /// From here on Ctrl-C ends only what was typed last.
    pub fn await_typing(&self) {
        self.0.is_typed.store(true, SeqCst);
        self.0.is_interrupted.store(false, SeqCst);
    }

    pub fn is_ending(&self) -> bool {
        self.0.ending.load(SeqCst) != 0
    }

    pub fn is_interrupted(&self) -> bool {
        self.0.is_interrupted.load(SeqCst) || self.is_ending()
    }

    /// Ends the process if a signal has asked for that.
    pub fn obey(&self) {
        if self.is_ending() {
            self.end();
        }
    }

    fn end(&self) {
        let signal = self.0.ending.load(SeqCst);
        // SAFETY: neither call touches memory. A shell stops its own script only for a real signal.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[cfg(unix)]
use unix::System;

#[cfg(unix)]
mod unix {
    use std::io::{self, Write};
    use std::os::fd::AsRawFd;

    use libc::{SIGHUP, SIGINT, SIGTERM, STDIN_FILENO, STDOUT_FILENO};
    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub struct System {
        signals: Vec<(i32, Signal)>,
        /// A `pthread_t`, which on some systems is a pointer that cannot be sent.
        main_thread: usize,
        /// As they were before the editor or the password's prompt changed them.
        terminal_modes: Option<libc::termios>,
    }

    /// As `nohup` and a shell's `&` arrange.
    fn is_ignored(signal: i32) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    }

    impl System {
        pub fn new() -> io::Result<System> {
            let heeded =
                [SIGINT, SIGHUP].into_iter().filter(|it| !is_ignored(*it)).chain([SIGTERM]);
            let signals = heeded.map(|it| Ok((it, signal(SignalKind::from_raw(it))?)));
            // SAFETY: zeros are a valid `termios`, which is all that `tcgetattr` writes to.
            let (main_thread, terminal_modes) = unsafe {
                let mut modes = std::mem::zeroed();
                (
                    libc::pthread_self() as usize,
                    (libc::tcgetattr(STDIN_FILENO, &mut modes) == 0).then_some(modes),
                )
            };
            Ok(System { signals: signals.collect::<io::Result<_>>()?, main_thread, terminal_modes })
        }

        pub async fn next(&mut self) -> i32 {
            let each = self.signals.iter_mut().map(|(number, signal)| {
                Box::pin(async move { signal.recv().await.map_or(SIGTERM, |()| *number) })
            });
            futures::future::select_all(each).await.0
        }

        /// It may be waiting for input, or for a reader of its output. A signal makes it repeat
        /// that call, which then finds `/dev/null` and returns.
        pub fn release_main_thread(&self) {
            let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") else {
                return;
            };
            // SAFETY: the descriptors stay open, the modes are whole, and the main thread lasts as
            // long as the process. SIGTERM has our handler.
            unsafe {
                if let Some(modes) = &self.terminal_modes {
                    libc::tcsetattr(STDIN_FILENO, libc::TCSANOW, modes);
                }
                libc::dup2(null.as_raw_fd(), STDIN_FILENO);
                libc::dup2(null.as_raw_fd(), STDOUT_FILENO);
                libc::pthread_kill(self.main_thread as libc::pthread_t, SIGTERM);
            }
            if self.terminal_modes.is_some() && console::user_attended_stderr() {
                const END_BRACKETED_PASTE: &str = "\x1b[?2004l";
                writeln!(io::stderr(), "{END_BRACKETED_PASTE}").ok();
            }
        }
    }
}

#[cfg(windows)]
struct System(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl System {
    fn new() -> io::Result<System> {
        tokio::signal::windows::ctrl_c().map(System)
    }

    async fn next(&mut self) -> i32 {
        self.0.recv().await;
        libc::SIGINT
    }

    /// Ctrl-C ends a read of the console by itself.
    fn release_main_thread(&self) {}
}
