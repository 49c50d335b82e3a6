//! Stderr: the board on a terminal, and otherwise plain lines with a heartbeat.

use std::io::Write;
use std::time::{Duration, Instant};

use console::{Term, measure_text_width};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::board::Board;

/// CI systems end a job that prints nothing for some minutes.
const HEARTBEAT: Duration = Duration::from_secs(60);

pub struct Progress {
    pub board: Board,
    terminal: Term,
    /// Set while the board is on the screen.
    bar: Option<ProgressBar>,
    /// The width of each line of the board as it was last drawn.
    drawn: Vec<usize>,
    last_line: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            board: Board::default(),
            terminal: Term::stderr(),
            bar: None,
            drawn: Vec::new(),
            last_line: Instant::now(),
        }
    }
}

impl Progress {
    pub fn is_live(&self) -> bool {
        self.bar.is_some()
    }

    /// Puts the board on the screen, if there is one.
    pub fn show(&mut self) {
        let target = ProgressDrawTarget::stderr();
        if self.bar.is_none() && !target.is_hidden() {
            let style = ProgressStyle::with_template("{msg}").expect("a valid template");
            self.bar = Some(ProgressBar::with_draw_target(None, target).with_style(style));
        }
    }

    pub fn hide(&mut self) {
        self.drawn.clear();
        self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
    }

    pub fn line(&mut self, text: &str) {
        self.last_line = Instant::now();
        match &self.bar {
            Some(bar) => bar.println(text),
            None => drop(std::io::stderr().write_all(format!("{text}\n").as_bytes())),
        }
    }

    /// Draws the board. Without one, returns the heartbeat when it is due.
    pub fn refresh(&mut self) -> Option<String> {
        let now = Instant::now();
        let Some(bar) = &self.bar else {
            return (now.duration_since(self.last_line) >= HEARTBEAT).then(|| self.board.heartbeat(now));
        };
        let (height, width) = self.terminal.size();
        let width = usize::from(width).max(2);
        // A terminal that was narrowed has wrapped the old board, and the bar clears only the lines that it wrote.
        let wrapped: usize = self.drawn.iter().map(|drawn| drawn.saturating_sub(1) / width).sum();
        if wrapped > 0 {
            bar.suspend(|| self.terminal.clear_last_lines(wrapped).ok());
        }
        let lines = self.board.lines(width - 1, height.into(), now);
        self.drawn = lines.iter().map(|line| measure_text_width(line)).collect();
        // The bar pads its last line to the full width.
        self.drawn.last_mut().into_iter().for_each(|last| *last = width);
        bar.set_message(lines.join("\n"));
        None
    }
}
