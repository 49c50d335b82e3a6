//! A command of the user's that runs in a slot outside any job, with the variables that a job there has.

use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::environment::{in_slot, run_environment};
use super::launch::{Failure, Launcher, Work};
use crate::config::{Settings, Timed};
use crate::engine::{Run, SlotId};
use crate::git::Repository;
use crate::problem::{AboutFile, Problem, Result};
use crate::process::{Command, Log, Masker, Supervisor};
use crate::store::Paths;

pub struct Errands<'a> {
    /// Of the PR worktree.
    pub repository: &'a Repository,
    pub settings: &'a Settings,
    pub run: &'a Run,
    pub supervisor: &'a Supervisor,
    pub stop: &'a CancellationToken,
}

impl Errands<'_> {
    /// `None` if there is no `--teardown`.
    pub fn teardown<'a>(&'a self, folder: &'a Path, slot: SlotId) -> Option<impl Future<Output = Result<()>> + 'a> {
        let line = self.settings.teardown.as_ref()?;
        Some(self.run("--teardown", line, folder, slot, Work::Teardown))
    }

    /// A failure quotes the end of the output.
    pub async fn run(&self, flag: &str, line: &str, folder: &Path, slot: SlotId, work: Work<'_>) -> Result<()> {
        let timed = if matches!(work, Work::Teardown) { Timed::Prepare } else { Timed::Gate };
        let (paths, scratch) = (Paths::new(self.repository), tempfile::tempdir().about(&std::env::temp_dir())?);
        let mut command = Command::new(["sh", "-c", line], folder, self.settings.limit(timed));
        command.env = run_environment(self.repository, self.settings, self.run, scratch.path())?;
        let (path, masker) = (scratch.path().join("output"), Masker::of_environment());
        let launcher = Launcher::new(self.repository, self.settings, Some(self.run), self.supervisor, &masker);
        let mut log = Log::create(&path, masker).about(&path)?;
        let command = in_slot(command, folder, &paths.root, slot, None);
        let (exit, services) = loop {
            let launch = launcher.launch(work, Some(slot));
            match launch.run(command.clone(), self.stop, |pipe, bytes| log.write(pipe, bytes)).await {
                Ok(ended) => break ended,
                Err(Failure::Lost(_)) => {}
                Err(Failure::Io(error)) => return Err(Problem::in_file(folder, error)),
                Err(Failure::Lasting(problem)) => return Err(problem),
            }
        };
        services.end().await;
        log.finish().about(&path)?;
        if exit.success() {
            return Ok(());
        }
        Err(Problem::new(format!("{flag} failed ({exit}): {}", Log::tail(&path, 1000).unwrap_or_default().trim())))
    }
}
