//! The driver's side of a job that runs under a shim.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::command::Collected;
use super::pipes::Pipes;
use super::protocol::{HURRY, Order, Report, SHIM_FLAG, STOP};
use super::{Command, Exit, GRACE, Output, Pipe, presence, table};

#[derive(Debug, Clone)]
pub struct Supervisor {
    shim: PathBuf,
    presence: Option<PathBuf>,
    grace: Duration,
    hurried: CancellationToken,
}

impl Supervisor {
    /// `shim` is a program whose `main` starts with [`run_shim_if_asked`](super::run_shim_if_asked).
    pub fn new(shim: PathBuf) -> Self {
        Self { shim, presence: None, grace: GRACE, hurried: CancellationToken::new() }
    }

    pub fn of_this_program() -> io::Result<Self> {
        // This link leads to the running image even after an upgrade has replaced the file.
        let image = Path::new("/proc/self/exe");
        Ok(Self::new(if image.exists() { image.to_owned() } else { std::env::current_exe()? }))
    }

    /// Makes children hold `file`, for [`wait_for_absence`](super::wait_for_absence). The driver itself does not hold it.
    pub fn with_presence(self, file: &Path) -> io::Result<Self> {
        presence::hold(file)?;
        Ok(Self { presence: Some(std::path::absolute(file)?), ..self })
    }

    /// How long a job has between TERM and KILL.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// From now on every stop, also one under way, skips the grace.
    pub fn hurry(&self) {
        self.hurried.cancel();
    }

    pub fn hurried(&self) -> &CancellationToken {
        &self.hurried
    }

    pub(super) fn presence(&self) -> Option<&Path> {
        self.presence.as_deref()
    }

    /// Like [`stream`](Self::stream), with the output kept in memory.
    pub async fn capture(&self, command: Command, stop: &CancellationToken) -> io::Result<Output> {
        let mut collected = Collected::default();
        let exit = self.stream(command, stop, |pipe, bytes| collected.push(pipe, bytes)).await?;
        Ok(collected.ended(exit))
    }

    /// Runs a job until its main process exits, its time is up or `stop` is cancelled. Returns when no descendant is left.
    pub async fn stream(
        &self,
        command: Command,
        stop: &CancellationToken,
        sink: impl FnMut(Pipe, &[u8]),
    ) -> io::Result<Exit> {
        Ok(self.run(&command, false, stop, sink).await?.0)
    }

    /// Like [`stream`](Self::stream), but the descendants of a main process that succeeds live on. Their later output is dropped.
    pub async fn serve(
        &self,
        command: Command,
        stop: &CancellationToken,
        sink: impl FnMut(Pipe, &[u8]),
    ) -> io::Result<(Exit, Services)> {
        self.run(&command, true, stop, sink).await
    }

    async fn run(
        &self,
        command: &Command,
        serves: bool,
        stop: &CancellationToken,
        mut sink: impl FnMut(Pipe, &[u8]),
    ) -> io::Result<(Exit, Services)> {
        if stop.is_cancelled() {
            return Ok((Exit::Stopped, Services::default()));
        }
        let order = Order::encode(command, self.presence(), serves, self.grace)?;
        let (mut shim, mut pipes) = self.start_shim(order).await.map_err(|error| {
            let error = io::Error::other(format!("its supervisor {}: {error}", self.shim.display()));
            command.cannot_start(error)
        })?;
        let exit = pipes.pump_until(shim.follow(stop), &mut sink).await.map_err(|error| command.cannot_start(error))?;
        pipes.drain(&mut sink);
        Ok(match exit {
            Some(exit) => (exit, Services::default()),
            None => (Exit::Code(0), Services::keep(shim, pipes)),
        })
    }

    async fn start_shim(&self, order: Vec<u8>) -> io::Result<(Shim, Pipes)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut lifeline = UnixStream::from_std(ours)?;
        // Under another name, it survives a `pkill -9 -f implement-spec` and cleans up.
        let mut process = tokio::process::Command::new(&self.shim)
            .arg0("job-shim")
            .arg(SHIM_FLAG)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        // If the shim died, its exit says more than this error.
        let _ = lifeline.write_all(&order).await;
        let pipes = Pipes::of(&mut process);
        Ok((Shim { process, lifeline: BufReader::new(lifeline), group: None, hurried: self.hurried.clone() }, pipes))
    }
}

/// Dropping it closes the lifeline, which ends the job.
struct Shim {
    process: Child,
    lifeline: BufReader<UnixStream>,
    group: Option<Pid>,
    hurried: CancellationToken,
}

impl Shim {
    /// Passes on stops until the job has ended, or has begun to serve (`None`).
    async fn follow(&mut self, stop: &CancellationToken) -> io::Result<Option<Exit>> {
        let mut line = Vec::new();
        let mut sent = None;
        loop {
            let request = tokio::select! {
                () = stop.cancelled(), if sent.is_none() => if self.hurried.is_cancelled() { HURRY } else { STOP },
                () = self.hurried.cancelled(), if sent == Some(STOP) => HURRY,
                _ = self.lifeline.read_until(b'\n', &mut line) => {
                    match serde_json::from_slice(&std::mem::take(&mut line)) {
                        Ok(Report::Started { group }) => self.group = Some(Pid::from_raw(group)),
                        Ok(Report::Serving) => return Ok(None),
                        Ok(Report::Ended(exit)) => return self.process.wait().await.map(|_| Some(exit)),
                        Ok(Report::NotStarted { errno, message }) => {
                            self.process.wait().await?;
                            return Err(errno.map_or_else(|| io::Error::other(message), io::Error::from_raw_os_error));
                        }
                        Err(_) => return self.died().await.map(Some),
                    }
                    continue;
                }
            };
            sent = Some(request);
            // A shim that has just ended no longer listens.
            let _ = self.lifeline.write_all(&[request]).await;
        }
    }

    /// The shim went without a word. The job's group is all that can still be reached.
    async fn died(&mut self) -> io::Result<Exit> {
        if let Some(leader) = self.group {
            table::force_to_end(table::whole_group(leader));
        }
        match self.process.wait().await?.into() {
            killed @ Exit::Signal(_) => Ok(killed),
            exit => Err(io::Error::other(format!("its supervisor failed with {exit}"))),
        }
    }
}

/// What a command left running. Dropping it ends them too, without the wait.
#[derive(Debug, Default)]
pub struct Services(Option<(DropGuard, JoinHandle<()>)>);

impl Services {
    fn keep(mut shim: Shim, mut pipes: Pipes) -> Self {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let keeper = tokio::spawn(async move { drop(pipes.pump_until(shim.follow(&stop), &mut |_, _| {}).await) });
        Self(Some((guard, keeper)))
    }

    /// Returns when all of them are gone.
    pub async fn end(self) {
        if let Some((guard, keeper)) = self.0 {
            drop(guard);
            let _ = keeper.await;
        }
    }
}
