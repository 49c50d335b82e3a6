//! Short commands, at the price of one `posix_spawn`.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::signal::killpg;
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use super::command::Collected;
use super::pipes::Pipes;
use super::{Command, Exit, GRACE, Input, Output, POLL, Pipe, Supervisor, presence, table};
use crate::text;

impl Supervisor {
    /// Runs a short command in a process group of its own, without a shim. What it leaves running is left alone,
    /// as git's background maintenance must be.
    pub async fn quick(&self, command: Command) -> io::Result<Output> {
        let (mut child, mut pipes) = self.spawn_directly(&command).map_err(|error| command.cannot_start(error))?;
        let mut unfinished = Unfinished(leader_of(&child));
        let mut collected = Collected::default();
        let mut sink = |pipe, bytes: &[u8]| collected.push(pipe, bytes);

        let waited =
            pipes.pump_until(timeout(command.limit, feed_and_wait(&mut child, &command.input)), &mut sink).await;
        let mut culprits = None;
        if let (Some(leader), Err(_)) = (unfinished.0.take(), &waited) {
            culprits = still_running(leader);
            pipes.pump_until(self.end_group(&mut child, leader), &mut sink).await;
        }
        pipes.drain(&mut sink);
        if let Some(culprits) = culprits {
            sink(Pipe::Err, format!("\nstill running at the time limit: {culprits}\n").as_bytes());
        }
        Ok(collected.ended(waited.map_or(Ok(Exit::TimedOut), |status| status.map(Exit::from))?))
    }

    fn spawn_directly(&self, command: &Command) -> io::Result<(Child, Pipes)> {
        let input = match &command.input {
            Input::Nothing => {
                self.presence().and_then(|file| presence::hold(file).ok()).map_or(Stdio::null(), Stdio::from)
            }
            Input::Bytes(_) => Stdio::piped(),
            Input::File(file) => File::open(file)?.into(),
        };
        spawn_in_own_group(command, input)
    }

    async fn end_group(&self, child: &mut Child, leader: Pid) {
        table::ask_to_end(table::whole_group(leader));
        let emptied = async {
            let _ = child.wait().await;
            while killpg(leader, None).is_ok() {
                sleep(POLL).await;
            }
        };
        if !matches!(self.hurried().run_until_cancelled(timeout(GRACE, emptied)).await, Some(Ok(()))) {
            table::force_to_end(table::whole_group(leader));
            let _ = timeout(GRACE, child.wait()).await;
        }
    }
}

pub(super) fn spawn_in_own_group(command: &Command, input: Stdio) -> io::Result<(Child, Pipes)> {
    let (mut child, (pipes, [out, err])) = (command.to_std()?, Pipes::new()?);
    child.process_group(0).stdin(input).stdout(out).stderr(err);
    Ok((tokio::process::Command::from(child).spawn()?, pipes))
}

/// `None` once the child has been waited for.
pub(super) fn leader_of(child: &Child) -> Option<Pid> {
    child.id().map(|id| Pid::from_raw(id.cast_signed()))
}

async fn feed_and_wait(child: &mut Child, input: &Input) -> io::Result<std::process::ExitStatus> {
    if let (Some(mut pipe), Input::Bytes(bytes)) = (child.stdin.take(), input) {
        tokio::select! {
            // A child need not read its input.
            _ = pipe.write_all(bytes) => {}
            status = child.wait() => return status,
        }
    }
    child.wait().await
}

/// What a command was waiting for, such as a hook or a signer.
fn still_running(leader: Pid) -> Option<String> {
    let mut under = table::descendants(leader);
    if under.is_empty() {
        under = table::all().into_iter().filter(|process| process.group == leader && process.pid != leader).collect();
    }
    let names = under.iter().map(|process| text::shorten(&process.command_line(), 200));
    let names: Vec<_> = names.filter(|name| !name.is_empty()).take(5).collect();
    (!names.is_empty()).then(|| names.join("; "))
}

/// Ends the group of a command whose future is dropped, since its time limit goes with the future.
struct Unfinished(Option<Pid>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            table::ask_to_end(table::whole_group(leader));
        }
    }
}
