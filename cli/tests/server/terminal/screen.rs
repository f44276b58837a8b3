//! A program on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use penstock_tests::server::{PATIENCE, wait_for};

pub const CTRL_C: &str = "\x03";
pub const UP: &str = "\x1b[A";
/// What the editor writes when it starts to read keys.
const READY: &str = "\x1b[?2004h";

pub struct Screen {
    pub process: Child,
    keyboard: File,
    drawn: Arc<Mutex<Vec<u8>>>,
    /// How much of it has been looked at.
    seen: usize,
}

impl Screen {
    pub fn start(mut command: Command, columns: u16) -> Screen {
        let mut size = libc::winsize { ws_row: 40, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: each pointer is null or to a local, and nothing else owns the new descriptors.
        let [ours, theirs] = unsafe {
            assert_eq!(
                libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), &raw mut size),
                0
            );
            // Copies are closed on exec, so that other tests' children do not keep them.
            [ours, theirs].map(|end| File::from_raw_fd(end).try_clone().unwrap())
        };
        command
            .stdin(theirs.try_clone().unwrap())
            .stdout(theirs.try_clone().unwrap())
            .stderr(theirs);
        // SAFETY: these calls may be made between fork and exec. They make Ctrl-C reach it.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            })
        };
        let process = command.env("TERM", "xterm").env_remove("NO_COLOR").spawn().unwrap();
        let screen = Screen { process, keyboard: ours, drawn: Arc::default(), seen: 0 };
        let (mut from, drawn) = (screen.keyboard.try_clone().unwrap(), screen.drawn.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = from.read(&mut bytes) {
                drawn.lock().unwrap().extend(&bytes[..count]);
            }
        });
        screen
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and returns what has been drawn up to its end, escapes and all.
    pub fn until(&mut self, text: &str) -> String {
        let started = Instant::now();
        wait_for(text, || {
            let drawn = self.drawn.lock().unwrap();
            let new = &drawn[self.seen..];
            let found = new.windows(text.len()).position(|part| part == text.as_bytes());
            assert!(
                started.elapsed() < PATIENCE / 2,
                "no {text:?} in:\n{}",
                String::from_utf8_lossy(new)
            );
            let end = found? + text.len();
            self.seen += end;
            Some(String::from_utf8_lossy(&new[..end]).into_owned())
        })
    }

    /// Waits for the next prompt, and returns the plain text up to its end.
    pub fn prompt(&mut self) -> String {
        let drawn = self.until(READY) + &self.until("> ");
        console::strip_ansi_codes(&drawn).replace('\r', "")
    }

    /// What follows a line that is typed, up to the next prompt's end.
    pub fn enter(&mut self, line: &str) -> String {
        self.press(&format!("{line}\r"));
        self.until("\x1b[?2004l");
        self.prompt().trim_start_matches('\n').to_owned()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the terminal to end", || self.process.try_wait().unwrap())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
