//! What every job of a run shares.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::launch::Launcher;
use super::own_files::OwnFiles;
use super::protect::Protected;
use super::start::Spec;
use crate::agent::{Prompts, Roster};
use crate::config::Settings;
use crate::engine::{Event, Lane, Sha, SlotId, digest};
use crate::forge::{Forge, Kind};
use crate::git::{Change, Git, Guard, Range, Repository, quiet_environment};
use crate::plan::{Graph, Ticket};
use crate::problem::Result;
use crate::process::{Command, Masker, Services, Supervisor};
use crate::store::Paths;
use crate::ui::Journal;
use crate::workspace::{Names, Slots};

/// What would let a job act on the forge, or on the CI job around the run.
const WITHHELD: [&str; 23] = [
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITHUB_PAT",
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STEP_SUMMARY",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "GITLAB_TOKEN",
    "GITLAB_ACCESS_TOKEN",
    "GITLAB_PRIVATE_TOKEN",
    "GLAB_TOKEN",
    "GL_TOKEN",
    "OAUTH_TOKEN",
    "CI_JOB_TOKEN",
    "CI_REGISTRY_PASSWORD",
    "CI_DEPENDENCY_PROXY_PASSWORD",
    "CI_REPOSITORY_URL",
    "GITEA_TOKEN",
    "BITBUCKET_TOKEN",
];

const FIRST_PORT: u32 = 10_000;
const PORTS_PER_SLOT: u32 = 20;
/// Keeps every port below the range that the system hands out by itself.
const PORT_BLOCKS: u32 = 1100;
const REMEMBERED_DIFFS: usize = 64;

type Diff = (Sha, Sha, Rc<Vec<Change>>);
pub type Environment = Vec<(OsString, Option<OsString>)>;

/// The changes to the environment of every agent, gate and command of the user's.
pub fn job_environment(settings: &Settings) -> Environment {
    let withheld = WITHHELD.into_iter().filter(|name| !settings.pass_env.iter().any(|passed| passed == name));
    quiet_environment().into_iter().chain(withheld.map(|name| (name.into(), None))).collect()
}

pub struct Context {
    pub settings: Settings,
    pub repository: Repository,
    /// In slot 1.
    pub git: Git,
    pub guard: Rc<Guard>,
    pub slots: Slots,
    pub names: Names,
    pub paths: Paths,
    pub journal: Rc<Journal>,
    pub supervisor: Supervisor,
    pub launcher: Launcher,
    pub masker: Masker,
    pub roster: Roster,
    pub prompts: Prompts,
    pub spec: Spec,
    pub gate: String,
    pub graph: RefCell<Arc<Graph>>,
    pub protected: Protected,
    pub own_files: OwnFiles,
    pub forge: Option<(Kind, Forge)>,
    pub environment: Environment,
    /// Outside every tree, for Python's bytecode. Deleted with the context.
    pub _scratch: tempfile::TempDir,
    /// What `--prepare` left running in each slot.
    pub services: RefCell<BTreeMap<SlotId, Services>>,
    pub diffs: RefCell<VecDeque<Diff>>,
    pub stop: CancellationToken,
}

impl Context {
    pub fn note(&self, lane: impl Into<Option<Lane>>, text: impl ToString) {
        self.journal.record(Event::note(lane, text));
    }

    pub fn ticket(&self, lane: Lane) -> Option<Ticket> {
        self.graph.borrow().get(lane.ticket()?).cloned()
    }

    /// A command in a slot, told where it is.
    pub fn command(&self, argv: Vec<OsString>, slot: SlotId, lane: Option<Lane>, limit: Duration) -> Command {
        let folder = self.slots.path(slot);
        let mut command = Command::new(argv, &folder, limit);
        command.env.clone_from(&self.environment);
        in_slot(command, &folder, &self.paths.root, slot, lane)
    }

    pub fn shell(&self, line: &str, slot: SlotId, lane: Option<Lane>, limit: Duration) -> Command {
        self.command(["sh", "-c", line].map(OsString::from).into(), slot, lane, limit)
    }

    /// A ticket's change is needed by its checks, its prompts and its merge, and is asked of git once.
    pub async fn diff(&self, from: &Sha, to: &Sha) -> Result<Rc<Vec<Change>>> {
        if let Some(changes) = self.remembered(from, to) {
            return Ok(changes);
        }
        let changes = Rc::new(if from == to { Vec::new() } else { self.git.diff(from, to).await? });
        self.remember(from, to, changes.clone());
        Ok(changes)
    }

    /// A job added `range` to `tip`. If the lane's change up to there is known, so is all of it now.
    pub fn extend_diff(&self, since: &Sha, tip: &Sha, range: &Range) {
        let earlier = if since == tip { Some(Rc::default()) } else { self.remembered(since, tip) };
        if let Some((changes, head)) = earlier.and_then(|earlier| range.net_change(&earlier)).zip(range.commits.last())
        {
            self.remember(since, &head.sha, Rc::new(changes));
        }
    }

    fn remembered(&self, from: &Sha, to: &Sha) -> Option<Rc<Vec<Change>>> {
        self.diffs
            .borrow()
            .iter()
            .find(|(one, other, _)| one == from && other == to)
            .map(|(.., changes)| changes.clone())
    }

    fn remember(&self, from: &Sha, to: &Sha, changes: Rc<Vec<Change>>) {
        let mut diffs = self.diffs.borrow_mut();
        diffs.truncate(REMEMBERED_DIFFS);
        diffs.push_front((from.clone(), to.clone(), changes));
    }
}

/// Tells a command which slot it runs in.
pub fn in_slot(command: Command, folder: &Path, root: &Path, slot: SlotId, lane: Option<Lane>) -> Command {
    command
        .env("IMPLEMENT_SPEC_SLOT", slot.to_string())
        .env("IMPLEMENT_SPEC_TICKET", lane.map(|lane| lane.to_string()).unwrap_or_default())
        .env("IMPLEMENT_SPEC_PORT", first_port(root, slot).to_string())
        .env("PWD", folder)
}

/// Runs in different worktrees start from different blocks, so that they too are unlikely to collide.
fn first_port(root: &Path, slot: SlotId) -> u32 {
    let block = u32::from_str_radix(&digest(&root.to_string_lossy())[..4], 16).unwrap_or(0);
    FIRST_PORT + block.wrapping_add(slot.0) % PORT_BLOCKS * PORTS_PER_SLOT
}
