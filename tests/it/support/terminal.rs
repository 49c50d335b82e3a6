//! A command whose stdin and stderr are a pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use nix::pty::{Winsize, openpty};

use super::project::wait_until;

/// The command is killed when this is dropped.
pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: tempfile::NamedTempFile,
}

impl Terminal {
    pub fn run(mut command: Command, columns: u16) -> Self {
        let ends = openpty(&Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let child =
            command.stdin(ends.slave.try_clone().unwrap()).stderr(ends.slave).stdout(Stdio::null()).spawn().unwrap();
        let (keyboard, screen) = (File::from(ends.master), tempfile::NamedTempFile::new().unwrap());
        let (mut from, mut to) = (keyboard.try_clone().unwrap(), screen.reopen().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        Self { child, keyboard, screen }
    }

    /// All that was written to it, control sequences included.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.screen).unwrap()).into_owned()
    }

    pub fn wait_for(&self, text: &str) {
        wait_until(text, || self.screen().contains(text));
    }

    pub fn type_in(&self, text: &str) {
        (&self.keyboard).write_all(text.as_bytes()).unwrap();
    }

    pub fn resize(&self, columns: u16) {
        let resized = Command::new("stty")
            .args(["columns", &columns.to_string()])
            .stdin(self.keyboard.try_clone().unwrap())
            .status();
        assert!(resized.unwrap().success());
    }

    pub fn finish(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
