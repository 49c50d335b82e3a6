//! How a job's command is started: as it is, or inside `srun`, the user's wrapper and the sandbox, in that order.

mod sandbox;
mod slurm;
mod wrap;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use sandbox::Sandbox;
use slurm::Slurm;
pub use slurm::end_leftovers;
use tokio_util::sync::CancellationToken;
use wrap::{Ended, Wrapped};

use crate::agent::cli::Adapter;
use crate::config::{Placeholder, Role, Settings, Timed, Wrapper};
use crate::engine::{Event, Job, JobId, Lane, Run, SlotId};
use crate::git::Repository;
use crate::problem::{Problem, Problems, Result};
use crate::process::{Command, Exit, Masker, Pipe, Services, Supervisor};

/// This many failures of the wrapper in a row stop the run.
const TRIES: u32 = 4;
/// A job that starts sooner than this is not shown as queued.
const QUEUED_AFTER: Duration = Duration::from_secs(1);
/// However short the job's own limit, a wrapper has this long to start it.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// What a command is for.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    Agent { role: Role, adapter: &'a dyn Adapter, report: &'a Path },
    Gate,
    Test,
    Prepare,
    Teardown,
}

impl Work<'_> {
    fn name(self) -> &'static str {
        match self {
            Work::Agent { role, .. } => role.name(),
            Work::Gate => "gate",
            Work::Test => "test",
            Work::Prepare => "prepare",
            Work::Teardown => "teardown",
        }
    }
}

/// Why a command has no exit of its own. None of these says anything about the work.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The command cannot be started, with or without a wrapper.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It was cut off, perhaps halfway through a change to its slot. Its job is to be done again.
    #[error("{0}")]
    Lost(String),
    #[error(transparent)]
    Lasting(#[from] Problem),
}

pub struct Launcher {
    settings: Settings,
    supervisor: Supervisor,
    masker: Masker,
    root: PathBuf,
    common: PathBuf,
    sandbox: Option<Sandbox>,
    slurm: Option<Slurm>,
    report: Rc<dyn Fn(Event)>,
    /// The job that has each slot.
    jobs: RefCell<BTreeMap<SlotId, (JobId, Lane)>>,
    /// The wrapper's failures in a row, for each lane's kind of work.
    failures: RefCell<BTreeMap<(Option<Lane>, &'static str), u32>>,
}

/// One command on its way.
pub struct Launch<'a> {
    launcher: &'a Launcher,
    work: Work<'a>,
    slot: Option<SlotId>,
    started: CancellationToken,
}

impl Launcher {
    /// With no `run`, as during the checks, nothing is sent to the cluster.
    pub fn new(
        repository: &Repository,
        settings: &Settings,
        run: Option<&Run>,
        supervisor: &Supervisor,
        masker: &Masker,
    ) -> Self {
        Self {
            settings: settings.clone(),
            supervisor: supervisor.clone(),
            masker: masker.clone(),
            root: repository.root.clone(),
            common: repository.common.clone(),
            sandbox: settings.launch.sandbox.then(|| Sandbox::new(repository, run)),
            slurm: settings.launch.cluster.and(run).map(|run| Slurm::new(repository, run, supervisor)),
            report: Rc::new(drop),
            jobs: RefCell::default(),
            failures: RefCell::default(),
        }
    }

    pub fn reporting(self, report: Rc<dyn Fn(Event)>) -> Self {
        Self { report, ..self }
    }

    /// Refuses a run whose jobs could not be started as its settings say.
    pub async fn check(&self, stop: &CancellationToken) -> Result<(), Problems> {
        let (launch, mut problems) = (&self.settings.launch, Problems::default());
        if launch.sandbox_offline && !launch.sandbox {
            problems.push(Problem::new("--sandbox-offline cuts no network without the sandbox").hint("add --sandbox"));
        }
        if let Some(sandbox) = &self.sandbox {
            problems.keep(self.try_sandbox(sandbox, stop).await);
        }
        if launch.cluster.is_some() {
            let agents = Role::ALL.into_iter().filter(|_| launch.cluster_agents).map(Timed::Role);
            let longest = agents.chain([Timed::Gate, Timed::Prepare]).map(|timed| self.settings.limit(timed)).max();
            problems.keep(slurm::check(launch, &self.supervisor, &self.root, longest.unwrap_or_default()).await);
        }
        problems.or(())
    }

    async fn try_sandbox(&self, sandbox: &Sandbox, stop: &CancellationToken) -> Result<()> {
        which::which("bwrap").map_err(|_| {
            Problem::new("--sandbox needs bwrap, which is not on PATH")
                .hint("install bubblewrap; on macOS, run the jobs in a container with --wrap")
        })?;
        let mut command = Command::new(["true"], &self.root, LEAST_PATIENCE);
        let prefix = sandbox.confine(&self.settings, Work::Gate, false, &mut command)?.prefix;
        let (supervisor, started) = (&self.supervisor, &CancellationToken::new());
        let trial = Wrapped { supervisor, prefix, patience: LEAST_PATIENCE, linger: LEAST_PATIENCE, started };
        let why = match trial.run(command, false, stop, |_, _| {}).await.map_err(Problem::new)? {
            Ended::Job(exit, _) if exit.success() => return Ok(()),
            Ended::Job(exit, _) => format!("`true` ended with {exit}"),
            Ended::NotStarted(why) | Ended::Lost(why) => why,
        };
        Err(Problem::new(format!("the sandbox cannot start: {why}"))
            .hint("bubblewrap needs user namespaces, which a container or AppArmor may forbid; or use --no-sandbox"))
    }

    /// Gives the job its slot, once nothing of an earlier job can write there.
    pub async fn admit(&self, job: &Job) -> Result<()> {
        let Some(place) = job.kind.place() else { return Ok(()) };
        self.jobs.borrow_mut().insert(place.slot, (job.id, job.lane));
        match &self.slurm {
            Some(slurm) => slurm.vacate(place.slot).await,
            None => Ok(()),
        }
    }

    /// Fetches the report that an agent in the sandbox wrote, also under an earlier driver.
    pub fn collect(&self, report: &Path) -> Result<()> {
        self.sandbox.iter().try_for_each(|sandbox| sandbox.collect(report))
    }

    /// The CLI may then be installed only where the wrapper leads.
    pub fn wraps_agents(&self) -> bool {
        self.settings.launch.wrap_agent.is_some() || self.settings.launch.wrap.is_some()
    }

    /// `slot` is `None` for a command of the checks.
    pub fn launch<'a>(&'a self, work: Work<'a>, slot: Option<SlotId>) -> Launch<'a> {
        Launch { launcher: self, work, slot, started: CancellationToken::new() }
    }
}

impl Launch<'_> {
    /// Returns when the command itself has started, after any time in a queue.
    pub async fn started(&self) {
        self.started.cancelled().await;
    }

    /// Only what `--prepare` leaves running lives on, as services.
    pub async fn run(
        &self,
        command: Command,
        stop: &CancellationToken,
        mut sink: impl FnMut(Pipe, &[u8]),
    ) -> Result<(Exit, Services), Failure> {
        let launcher = self.launcher;
        if self.wrapper().is_none() && self.cluster().is_none() && launcher.sandbox.is_none() {
            self.started.cancel();
            return Ok(supervise(&launcher.supervisor, command, self.serves(), stop, sink).await?);
        }
        let (lane, name) = (self.job().map(|(_, lane)| lane), self.work.name());
        loop {
            let (why, lost) = match self.try_once(command.clone(), stop, &mut sink).await? {
                Ended::Job(exit, services) => {
                    launcher.failures.borrow_mut().remove(&(lane, name));
                    return Ok((exit, services));
                }
                Ended::NotStarted(why) => (why, false),
                Ended::Lost(why) => (why, true),
            };
            let why = format!("the wrapper of the {name} job failed: {}", launcher.masker.mask(&why));
            let failures = *launcher.failures.borrow_mut().entry((lane, name)).and_modify(|it| *it += 1).or_insert(1);
            if failures >= TRIES {
                let problem = Problem::new(format!("{failures} times in a row, {why}"));
                return Err(problem
                    .hint("no ticket is blamed; mend the wrapper or the cluster, and start again")
                    .into());
            }
            (launcher.report)(Event::note(lane, format!("{why}; it is tried again")));
            stop.run_until_cancelled(tokio::time::sleep(launcher.settings.backoff * (1 << (failures - 1)))).await;
            if lost {
                return Err(Failure::Lost(why));
            }
        }
    }

    async fn try_once(
        &self,
        mut command: Command,
        stop: &CancellationToken,
        sink: impl FnMut(Pipe, &[u8]),
    ) -> Result<Ended, Failure> {
        let Launcher { settings, supervisor, sandbox, .. } = self.launcher;
        // The driver's temp folder, where Python would keep its bytecode, is not the job's.
        command = command.env_remove("PYTHONPYCACHEPREFIX").env("PYTHONDONTWRITEBYTECODE", "1");
        let confine = |sandbox: &Sandbox| sandbox.confine(settings, self.work, self.slot.is_some(), &mut command);
        let cell = sandbox.as_ref().map(confine).transpose()?;
        let (mut prefix, mut patience, mut linger) = (Vec::new(), command.limit.max(LEAST_PATIENCE), command.limit);
        if let Some((slurm, slot)) = self.cluster() {
            prefix = slurm.send(&settings.launch, slot, &mut command)?;
            (patience, linger) = (settings.max_wait, slurm::LINGER);
        }
        prefix.extend(self.wrapper().into_iter().flat_map(|wrapper| self.fill(wrapper, &command)));
        prefix.extend(cell.iter().flat_map(|cell| cell.prefix.iter().cloned()));

        let wrapped = Wrapped { supervisor, prefix, patience, linger, started: &self.started };
        let over = CancellationToken::new();
        let running = async {
            let _over = over.drop_guard_ref();
            wrapped.run(command, self.serves(), stop, sink).await
        };
        let (ended, ()) = tokio::join!(running, self.show_queue(&over));
        if let Some((slurm, slot)) = self.cluster() {
            slurm.vacate(slot).await?;
        }
        if let (Work::Agent { report, .. }, Some(_)) = (self.work, self.slot) {
            self.launcher.collect(report)?;
        }
        Ok(ended?)
    }

    async fn show_queue(&self, over: &CancellationToken) {
        let Some((job, lane)) = self.cluster().and(self.job()) else { return };
        let waiting = || over.run_until_cancelled(self.started());
        if tokio::time::timeout(QUEUED_AFTER, waiting()).await.is_err() {
            (self.launcher.report)(Event::Queued { job, lane });
            waiting().await;
            (self.launcher.report)(Event::Dequeued { job, lane });
        }
    }

    fn fill(&self, wrapper: &Wrapper, command: &Command) -> Vec<OsString> {
        let mut words = wrapper.fill(|placeholder| match placeholder {
            Placeholder::Slot => command.cwd.clone().into(),
            Placeholder::Root => self.launcher.root.clone().into(),
            Placeholder::Git => self.launcher.common.clone().into(),
            Placeholder::Role => self.work.name().into(),
            Placeholder::Timeout => command.limit.as_secs_f64().ceil().to_string().into(),
        });
        // As with every path in the settings, and not the slot's copy, which the job can edit.
        if words[0].as_encoded_bytes().contains(&b'/') {
            words[0] = self.launcher.root.join(&words[0]).into();
        }
        words
    }

    fn wrapper(&self) -> Option<&Wrapper> {
        let launch = &self.launcher.settings.launch;
        let own = if matches!(self.work, Work::Agent { .. }) { &launch.wrap_agent } else { &launch.wrap_gate };
        own.as_ref().or(launch.wrap.as_ref())
    }

    fn cluster(&self) -> Option<(&Slurm, SlotId)> {
        let goes = self.launcher.settings.launch.cluster_agents || !matches!(self.work, Work::Agent { .. });
        self.launcher.slurm.as_ref().zip(self.slot).filter(|_| goes)
    }

    fn job(&self) -> Option<(JobId, Lane)> {
        self.launcher.jobs.borrow().get(&self.slot?).copied()
    }

    fn serves(&self) -> bool {
        matches!(self.work, Work::Prepare)
    }
}

async fn supervise(
    supervisor: &Supervisor,
    command: Command,
    serves: bool,
    stop: &CancellationToken,
    sink: impl FnMut(Pipe, &[u8]),
) -> io::Result<(Exit, Services)> {
    match serves {
        true => supervisor.serve(command, stop, sink).await,
        false => Ok((supervisor.stream(command, stop, sink).await?, Services::default())),
    }
}
