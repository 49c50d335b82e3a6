//! What the engine asks the driver to do, and what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Candidate, CliFailure, Finding, JobId, Landing, Lane, Missing, Red, Session, Sha, SlotId, Tests, Usage};
use crate::config::{Entry, Role, Settings, Timed};
use crate::plan::{Draft, TicketId};
use crate::problem::Problem;

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub lane: Lane,
    pub kind: JobKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum JobKind {
    Agent(Place, Box<AgentJob>),
    Gate(Place, GateJob),
    /// Make the commit that would land a ticket on `onto`. No ref moves.
    Merge {
        onto: Sha,
        since: Sha,
        tip: Sha,
        locks: Locks,
    },
    TakeIn(TakeInJob),
    /// Move the PR branch by compare-and-swap, and delete the lane's branch if it is at `retire`.
    Move {
        from: Sha,
        to: Sha,
        retire: Option<Sha>,
    },
    Tidy(TidyJob),
    Rebase(Place, Sha),
    Publish(PublishJob),
}

impl JobKind {
    pub fn place(&self) -> Option<&Place> {
        match self {
            JobKind::Agent(place, _) | JobKind::Gate(place, _) | JobKind::Rebase(place, _) => Some(place),
            _ => None,
        }
    }
}

/// Where a job runs, and what that slot must have checked out.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    pub slot: SlotId,
    pub commit: Sha,
    pub head: Head,
    /// Uncommitted changes in the slot are the lane's own, and stay.
    pub keep: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// The lane's branch, exactly at the commit.
    Branch,
    /// The lane's branch, with whatever an earlier try of the same task added.
    BranchOrAhead,
    PrBranch,
    Detached,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Locks {
    pub own: Tests,
    /// The locked files of landed tickets.
    pub landed: Arc<BTreeSet<String>>,
}

impl Locks {
    pub fn holds(&self, path: &str) -> bool {
        self.own.locked.contains(path) || self.landed.contains(path)
    }

    /// Whether the path is a landed ticket's, and no test-writer of this one has taken it over.
    pub fn is_anothers(&self, path: &str) -> bool {
        self.landed.contains(path) && !self.own.locked.contains(path)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct AgentJob {
    pub role: Role,
    pub task: Task,
    pub entry: Entry,
    pub round: u32,
    pub since: Sha,
    pub locks: Locks,
    pub findings: Vec<Finding>,
    /// The gate fails without the ticket's work too.
    pub start_is_red: bool,
    pub note: String,
    pub rulings: Vec<String>,
    /// Each blocker, with the commits that hold its change.
    pub blockers: Vec<Landing>,
    /// Why the last try did not count.
    pub reason: Option<String>,
    pub interrupted: bool,
    /// How often the time limit has doubled.
    pub timeouts: u32,
    pub resume: Option<Session>,
    /// What is left of `--max-cost`.
    pub budget: Option<f64>,
    /// Start no agent: look at what the one of this job left before the driver stopped.
    pub recover: Option<JobId>,
}

impl AgentJob {
    pub fn limit(&self, settings: &Settings) -> Duration {
        settings.limit(Timed::Role(self.role)) * (1 << self.timeouts.min(4))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Task {
    Plan,
    WriteTests,
    Correct(Vec<String>),
    Implement,
    Review {
        from: Sha,
        /// The reviewer must show that each locked file can fail.
        prove: bool,
    },
    Fix,
    Resolve(Sha),
    FinalReview {
        from: Sha,
        minor: Vec<(TicketId, Finding)>,
        foreign: Vec<(Sha, Sha)>,
        missing: Vec<Missing>,
    },
    Describe(Vec<Missing>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct GateJob {
    pub purpose: Purpose,
    /// The lane's own change starts here; it is inspected before the gate is spent.
    pub inspect: Option<(Sha, Locks)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Tip,
    Merge,
    /// The commit that the ticket was cut from.
    Start,
}

/// Merge the PR tip and the stacked tips with each other, and that into the ticket's branch.
#[derive(Debug, Clone, PartialEq)]
pub struct TakeInJob {
    pub pr_tip: Sha,
    pub stacked: BTreeMap<TicketId, Sha>,
    pub tip: Sha,
    /// A commit from before the PR branch was rewritten, which the merge is to take as its base.
    pub graft: Option<Sha>,
    pub locks: Locks,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TidyJob {
    pub tip: Sha,
    pub start: Sha,
    /// History up to here stays as it is.
    pub floor: Sha,
    /// Each landing after the floor, with its ticket's title and file name.
    pub landings: Vec<(Landing, String, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PublishJob {
    pub tip: Sha,
    pub draft: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub job: JobId,
    pub result: Finished,
    /// The job's slot holds uncommitted changes, or may.
    pub dirty: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Finished {
    Agent(Box<AgentRun>),
    Gate(GateRun),
    /// `None` is a conflict.
    Merged(Option<Candidate>),
    TookIn(TakenIn),
    /// The PR branch went to the job's commit, and is now at `tip`.
    Moved {
        tip: Sha,
        commits: BTreeMap<TicketId, Sha>,
    },
    /// Another hand moved the PR branch to `tip` first.
    Missed {
        tip: Sha,
        rewound: bool,
    },
    Tidied(Tidied),
    /// `None` is a conflict.
    Rebased(Option<Sha>),
    Published {
        body: String,
        pr: Option<String>,
    },
    /// Something that is not the driver's lies at the slot's path.
    SlotTaken,
    /// The lane cannot go on until a person changes something outside the run.
    Obstructed(String),
    Cancelled,
    Failed(Stop),
}

#[derive(Debug, Clone, PartialEq)]
pub struct AgentRun {
    /// `None` when no agent ran.
    pub spent: Option<Spent>,
    /// Where the lane's branch is now.
    pub head: Sha,
    pub verdict: Verdict,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Spent {
    pub seconds: f64,
    pub usage: Usage,
    pub session: Option<Session>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Accepted(Delivery),
    GaveUp {
        status: String,
        concerns: Vec<String>,
        corrections: Vec<String>,
    },
    Rejected(Fault, String),
    CliFailed(CliFailure),
    /// The task is not done, through no fault of the agent.
    Interrupted,
    /// An agent that cannot write to git takes one turn for each stop of a rebase.
    NextConflict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Report,
    Timeout,
    LeftBranch,
    /// A read-only role changed something.
    Breach,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Delivery {
    pub concerns: Vec<String>,
    /// Locked files that the agent says must change, and why.
    pub corrections: Vec<String>,
    pub tests: Tests,
    /// The driver saw the tests fail.
    pub proved: bool,
    pub findings: Vec<Finding>,
    /// The end of run's fix commits under their proper names.
    pub renamed: Option<Sha>,
    /// A conflict was resolved in a locked file.
    pub needs_review: bool,
    pub text: String,
    pub drafts: Vec<Draft>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GateRun {
    /// How often the gate command ran.
    pub runs: u32,
    /// It failed or was killed, and was run again.
    pub flaked: bool,
    pub seconds: f64,
    pub record: String,
    pub red: Option<Red>,
    /// Other slots lay inside this one, and the gate may have stumbled over them.
    pub nested: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TakenIn {
    Clean {
        merge: Candidate,
        tests: Tests,
    },
    Conflict {
        onto: Sha,
    },
    /// The heads conflict with each other.
    Unstackable,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tidied {
    pub to: Sha,
    /// Where the PR's range starts.
    pub since: Sha,
    pub base: Option<String>,
    pub rebase_onto: Option<Sha>,
}

/// Why a run starts nothing more.
#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    /// Its input or its commands are wrong.
    Refused(Problem),
    /// The same command can go on later.
    Halted(Problem),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Stop::Halted(problem)
    }
}
