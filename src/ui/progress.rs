//! Stderr: the board on a terminal, and otherwise plain lines with a heartbeat.

use std::io::Write;
use std::time::{Duration, Instant};

use console::Term;

use super::board::Board;

/// CI systems end a job that prints nothing for some minutes.
const HEARTBEAT: Duration = Duration::from_secs(60);
const CLEAR_TO_THE_END: &str = "\r\x1b[J";
/// As wide as the time that leads a line.
const INDENT: &str = "         ";

/// The cursor rests on the board's first line, so one sequence clears the board however a resize has wrapped it.
/// A progress-bar library counts lines back from the last one, which after a resize eats the ledger or leaves rubble.
pub struct Progress {
    pub board: Board,
    terminal: Term,
    live: bool,
    last_line: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        Self { board: Board::default(), terminal: Term::stderr(), live: false, last_line: Instant::now() }
    }
}

fn write(text: &str) {
    std::io::stderr().write_all(text.as_bytes()).ok();
}

impl Progress {
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Puts the board on the screen, if there is one.
    pub fn show(&mut self) {
        self.live = self.terminal.is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    }

    pub fn hide(&mut self) {
        if std::mem::take(&mut self.live) {
            write(CLEAR_TO_THE_END);
        }
    }

    pub fn line(&mut self, text: &str) {
        self.last_line = Instant::now();
        if !self.live {
            return write(&format!("{text}\n"));
        }
        let options = textwrap::Options::new(self.width()).subsequent_indent(INDENT).break_words(false);
        self.draw(&(textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"));
    }

    /// Draws the board. Without one, returns the heartbeat when it is due.
    pub fn refresh(&self) -> Option<String> {
        if self.live {
            self.draw("");
        }
        (!self.live && self.last_line.elapsed() >= HEARTBEAT).then(|| self.board.heartbeat(Instant::now()))
    }

    /// One short of the terminal's, since some terminals wrap as soon as the last column is written.
    fn width(&self) -> usize {
        usize::from(self.terminal.size().1).max(2) - 1
    }

    fn draw(&self, above: &str) {
        let lines = self.board.lines(self.width(), self.terminal.size().0.into(), Instant::now());
        write(&format!("{CLEAR_TO_THE_END}{above}{}\r\x1b[{}A", lines.join("\n"), lines.len() - 1));
    }
}
