//! A command of the user's that runs in a slot outside any job, with the variables that a job there has.

use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::context::in_slot;
use super::start;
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
        Some(self.run("--teardown", line, folder, slot, Timed::Prepare))
    }

    /// A failure quotes the end of the output.
    pub async fn run(&self, flag: &str, line: &str, folder: &Path, slot: SlotId, timed: Timed) -> Result<()> {
        let (paths, scratch) = (Paths::new(self.repository), tempfile::tempdir().about(&std::env::temp_dir())?);
        let mut command = Command::new(["sh", "-c", line], folder, self.settings.limit(timed));
        command.env = start::environment(self.repository, self.settings, &paths, self.run, scratch.path())?;
        let path = scratch.path().join("output");
        let mut log = Log::create(&path, Masker::of_environment()).about(&path)?;
        let command = in_slot(command, folder, &paths.root, slot, None);
        let exit = self.supervisor.stream(command, self.stop, |pipe, bytes| log.write(pipe, bytes)).await;
        let exit = exit.about(folder)?;
        log.finish().about(&path)?;
        if exit.success() {
            return Ok(());
        }
        Err(Problem::new(format!("{flag} failed ({exit}): {}", Log::tail(&path, 1000).unwrap_or_default().trim())))
    }
}
