//! Programs that answer one question after another, and so are started once and not for each.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::command::Collected;
use super::pipes::Pipes;
use super::quick::{leader_of, spawn_in_own_group};
use super::{Command, Exit, Input, Output, Pipe, Supervisor, table};

/// Dropping it closes the program's input, which ends it.
#[derive(Debug)]
pub(super) struct Dialogue {
    child: Child,
    input: ChildStdin,
    pipes: Pipes,
    began: Instant,
}

/// The program that runs for one command line, if any does. Questions take turns.
pub(super) type Line = std::sync::Arc<tokio::sync::Mutex<Option<Dialogue>>>;

impl Supervisor {
    /// Writes the command's input to the program, and reads until its output ends with `end`; the exit is then 0.
    /// A program that is not older than `lifespan` is used again. The input must be safe to send twice.
    pub async fn ask(&self, command: Command, end: &[u8], lifespan: Duration) -> io::Result<Output> {
        let line = if lifespan.is_zero() { Line::default() } else { self.line(&command) };
        let mut kept = line.lock().await;
        if let Some(old) = kept.take_if(|dialogue| dialogue.began.elapsed() > lifespan) {
            old.end().await;
        }
        loop {
            // Taken out, so that a caller who gives up halfway leaves no stale answer for the next.
            let (earlier, start) = (kept.take(), || Dialogue::start(&command).map_err(|it| command.cannot_start(it)));
            let was_kept = earlier.is_some();
            let mut dialogue = earlier.map_or_else(start, Ok)?;
            let (output, is_alive) = dialogue.ask(&command, end).await?;
            match (is_alive, !lifespan.is_zero()) {
                (true, true) => *kept = Some(dialogue),
                (true, false) => dialogue.end().await,
                // Somebody may have ended it while it waited.
                (false, _) if was_kept && output.exit != Exit::TimedOut => continue,
                (false, _) => {}
            }
            return Ok(output);
        }
    }
}

impl Dialogue {
    fn start(command: &Command) -> io::Result<Self> {
        let (mut child, pipes) = spawn_in_own_group(command, Stdio::piped())?;
        let input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { child, input, pipes, began: Instant::now() })
    }

    /// Also says whether the program answered and lives on.
    async fn ask(&mut self, command: &Command, end: &[u8]) -> io::Result<(Output, bool)> {
        let Input::Bytes(question) = &command.input else { return Err(io::ErrorKind::InvalidInput.into()) };
        let (mut collected, answered) = (Collected::default(), Notify::new());
        let mut sink = |pipe, bytes: &[u8]| {
            collected.push(pipe, bytes);
            if pipe == Pipe::Out && collected.stdout().ends_with(end) {
                answered.notify_one();
            }
        };
        let Self { child, input, pipes, .. } = self;
        let leader = leader_of(child);
        let exchange = async {
            // If it has died, its exit says more than this error.
            let _ = input.write_all(question).await;
            tokio::select! {
                () = answered.notified() => Ok(None),
                status = child.wait() => status.map(|status| Some(Exit::from(status))),
            }
        };
        let exit = match pipes.pump_until(timeout(command.limit, exchange), &mut sink).await {
            Ok(exit) => exit?,
            Err(_) => {
                leader.map(table::whole_group).into_iter().for_each(table::force_to_end);
                Some(Exit::TimedOut)
            }
        };
        match exit {
            None => Ok((collected.ended(Exit::Code(0)), true)),
            Some(Exit::Code(0)) => Err(io::Error::other("it ended with no answer")),
            Some(exit) => {
                pipes.drain(&mut sink);
                Ok((collected.ended(exit), false))
            }
        }
    }

    pub async fn end(mut self) {
        drop(self.input);
        let _ = self.child.wait().await;
    }
}
