//! From a command line to an open run: locks, checks, and what the last driver left.

mod checks;
mod inputs;
mod opening;
mod probe;
mod reopen;
mod retired;
mod succession;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

pub use checks::pushes_to_default;
pub(super) use checks::{check_signer, forge};
pub use inputs::{Inputs, Spec};
use opening::Opening;
pub(super) use opening::is_made_for;
pub(super) use probe::Prober;
pub(super) use reopen::choose_slots_folder;
pub(super) use reopen::environment;
use succession::Succession;

use super::checkpoint::{self, Checkpoints};
use super::drive::Driver;
use super::own_files::OwnFiles;
use super::signals::Interrupt;
use crate::agent::Roster;
use crate::config::{Settings, Timed};
use crate::engine::{Request, Sha, State};
use crate::git::{Repository, Status};
use crate::plan::Graph;
use crate::problem::{AboutFile, Problem, Problems, Result};
use crate::process::{Masker, wait_for_absence};
use crate::store::{Paths, RunLock, Source, StateFile, Stored};
use crate::ui;

/// A crashed driver's jobs get a few seconds' grace; its last git command may need longer.
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(120);

/// A start that has passed its checks. Nothing of the run is written yet.
struct Checked {
    repository: Repository,
    settings: Settings,
    flags: Vec<String>,
    spec: Spec,
    graph: Arc<Graph>,
    ticket_files: Vec<String>,
    roster: Roster,
    masker: Masker,
    status: Status,
    succession: Succession,
    opening: Option<Opening>,
    requests: Vec<Request>,
    /// Why the answers file does not count.
    ignored_answers: Option<String>,
    probes: probe::Probes,
}

/// `None` after a dry run.
pub(super) async fn open(
    mut repository: Repository,
    flags: Vec<String>,
    interrupt: &Interrupt,
) -> Result<Option<Driver>, Problems> {
    let paths = Paths::new(&repository);
    let file = StateFile::new(&paths);
    let (branch, stored) = look(&repository, &file).await?;
    let (early, _) = Inputs::new(&repository, stored.as_ref()).await?.settings(&flags).await?;
    let dry_run = early.dry_run;
    let mut locks = Vec::new();
    let mut stored = stored;
    let mut supervisor = interrupt.supervisor.clone().with_grace(early.grace);
    if let Some(branch) = branch.as_ref().filter(|_| !dry_run) {
        locks.push(lock_unless_interrupted(&repository, branch, interrupt).await?);
        let again;
        (again, stored) = look(&repository, &file).await?;
        if again.as_ref() != Some(branch) {
            return Err(Problem::new("another driver started here at the same moment; run the command again").into());
        }
        if file.is_open() && !paths.ledger().exists() {
            OwnFiles::restore_lost(&paths)?;
        }
    }
    let mut on_origin = None;
    if early.checkpoint && !dry_run {
        let held = (branch.as_deref(), &mut locks);
        on_origin = Some(checkpoint::pick_up(&repository, &early, stored.as_ref(), held, interrupt).await?);
        stored = file.load()?;
    }
    let inputs = Inputs::new(&repository, stored.as_ref()).await?;
    let (settings, flags) = inputs.settings(&flags).await?;
    repository.git =
        repository.git.with_limit(settings.limit(Timed::Git)).supervised_by(supervisor.clone(), interrupt.stop.clone());
    if let Some(stage) =
        settings.stage_json.as_ref().map(|file| paths.root.join(file)).filter(|file| !dry_run && file.exists())
    {
        std::fs::remove_file(&stage).about(&stage)?;
    }
    if let Some(stored) = stored.as_ref().filter(|_| file.is_open() && !dry_run) {
        reopen::mend_after_crash(&repository, &paths, &stored.state).await?;
    }

    if let Some((stored, asked)) = stored.as_ref().zip(settings.branch.as_ref()) {
        succession::check_asked_branch(&stored.state, asked)?;
    }
    let checked = checks::run(repository, &paths, inputs, settings, flags, stored, interrupt).await?;
    if dry_run {
        let tickets = crate::text::count(checked.graph.len(), "ticket");
        ui::print(format!("The checks pass, with {tickets}.\nmax frontier width: {}\n", checked.graph.width()));
        return Ok(None);
    }
    if let Some(opening) = checked.opening.as_ref().filter(|opening| branch.as_ref() != Some(&opening.branch)) {
        locks.push(lock_unless_interrupted(&checked.repository, &opening.branch, interrupt).await?);
    }
    if let Some(lock) = locks.last() {
        supervisor = supervisor.with_presence(lock.presence()).about(lock.presence())?;
    }
    let mut driver = reopen::assemble(checked, paths, file, supervisor, locks, interrupt).await?;
    driver.file.masker = driver.context.masker.clone();
    driver.checkpoints = on_origin.map(|origin| Checkpoints::start(driver.context.clone(), &origin));
    Ok(Some(driver))
}

/// The branch to lock, and the stored run. HEAD is read first, since a driver that is just starting writes its state
/// and only then leaves the branch.
async fn look(repository: &Repository, file: &StateFile) -> Result<(Option<String>, Option<Stored>)> {
    let head = repository.git.current_branch().await?;
    let stored = file.load()?;
    Ok((stored.as_ref().map(|stored| stored.state.run.pr_branch.clone()).or(head), stored))
}

/// Takes a branch's lock, and waits until nothing that an earlier driver of it started is alive.
pub async fn lock(repository: &Repository, branch: &str) -> Result<RunLock> {
    let lock = RunLock::take(&repository.common, branch)?;
    let absent = async |patience| wait_for_absence(lock.presence(), patience).await.about(lock.presence());
    if !absent(Duration::ZERO).await? {
        writeln!(std::io::stderr(), "Waiting for the last driver's jobs to end.").ok();
    }
    if !absent(CLEAN_UP_PATIENCE).await? {
        let problem =
            Problem::in_file(lock.presence(), "a process of the last driver is still running, and holds this file");
        return Err(problem.hint("wait for it, or find it with `fuser` or `lsof` and end it"));
    }
    super::launch::end_leftovers(repository, branch).await?;
    Ok(lock)
}

async fn lock_unless_interrupted(repository: &Repository, branch: &str, interrupt: &Interrupt) -> Result<RunLock> {
    let locked = interrupt.stop.run_until_cancelled(lock(repository, branch)).await;
    locked.unwrap_or_else(|| Err(Problem::new("interrupted")))
}

fn is_recovered(stored: &Stored) -> Option<&Problem> {
    match &stored.source {
        Source::Backup(problem) => Some(problem),
        Source::Own => None,
    }
}

pub(super) fn new_state(branch: &str, start: Sha) -> State {
    let unique = format!("{branch} {} {}", std::process::id(), jiff::Timestamp::now());
    State::new(crate::engine::digest(&unique), branch.to_owned(), start)
}
