//! All that a run must remember. `store` decides how it looks on disk.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Finding, JobId, Lane, Question, Session, Sha, SlotId, Tokens};
use crate::config::{Entry, Role};
use crate::plan::{Draft, TicketId};

#[derive(Debug, Clone, PartialEq)]
pub struct State {
    pub run: Run,
    pub tickets: BTreeMap<TicketId, Progress>,
    pub landed: Vec<Landing>,
    pub end: End,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// Tells this run from any other.
    pub revision: String,
    pub pr_branch: String,
    pub start: Sha,
    /// Where the driver last saw the PR branch.
    pub tip: Sha,
    #[serde(default)]
    pub spec: Option<String>,
    /// The flags that the run was started with, for a resume that gives none.
    #[serde(default)]
    pub flags: Vec<String>,
    /// The digests of tickets that earlier runs in this worktree landed.
    #[serde(default)]
    pub built: BTreeSet<String>,
    #[serde(default)]
    pub gates: u32,
    #[serde(default)]
    pub gate_seconds: f64,
    #[serde(default)]
    pub stops: u32,
    /// How long drivers have run, over all starts.
    #[serde(default)]
    pub seconds: f64,
    #[serde(default)]
    pub questions: Vec<Question>,
    #[serde(default)]
    pub agents: Vec<AgentRecord>,
    /// What asking each model one short prompt has cost, over all starts.
    #[serde(default)]
    pub probe_cost: f64,
    #[serde(default)]
    pub last_job: JobId,
    #[serde(default)]
    pub slots: BTreeSet<SlotId>,
    /// The folder that holds the slots, when it is not the default one.
    #[serde(default)]
    pub worktrees: Option<String>,
    /// Slots that the Python driver made, which carry no ownership marker until they are adopted.
    #[serde(default)]
    pub inherited_slots: BTreeSet<SlotId>,
    /// Slots that may hold what a job left there, so that changes in them are not taken for the user's.
    #[serde(default)]
    pub unsettled: BTreeSet<SlotId>,
    #[serde(default)]
    pub train: Vec<Car>,
    /// Commits from before any ticket's work on which the gate passed.
    #[serde(default)]
    pub green_starts: Vec<Sha>,
    /// The one ticket whose fix rounds are paid for while the gate is red on the run's start.
    #[serde(default)]
    pub pathfinder: Option<TicketId>,
    /// Commits whose gate passed only on a retry.
    #[serde(default)]
    pub flakes: Vec<(Lane, Sha)>,
    /// Stretches of the PR branch that another hand added.
    #[serde(default)]
    pub foreign: Vec<(Sha, Sha)>,
    /// Set while the tickets are still to be planned.
    #[serde(default)]
    pub planning: Option<Work>,
    /// What the planner delivered, until it is written to ticket files.
    #[serde(default)]
    pub drafts: Vec<Draft>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentRecord {
    pub ticket: Lane,
    pub role: Role,
    pub entry: String,
    pub seconds: f64,
    pub cost: Option<f64>,
    #[serde(default)]
    pub tokens: Tokens,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Landing {
    pub ticket: TicketId,
    pub from: Sha,
    pub to: Sha,
}

/// A reviewed ticket's place in the merge train.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Car {
    pub ticket: TicketId,
    pub merge: Option<Candidate>,
    /// The PR branch may already have moved to the candidate.
    pub landing: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub onto: Sha,
    pub commit: Sha,
    /// Landed tickets' locked files that were put back.
    pub restored: Vec<String>,
}

/// What tickets, planning and the end of run have in common: a line of commits that agents work on.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// The last commit that the driver accepted.
    pub tip: Option<Sha>,
    /// The lane's own change is `since..tip`.
    pub since: Option<Sha>,
    pub round: u32,
    pub green_gates: Vec<Sha>,
    pub slot: Option<SlotId>,
    /// `slot` holds uncommitted work of this lane, so no other lane may have it.
    pub pinned: bool,
    /// From a person, for the next agents.
    pub note: String,
    pub reviewed: Option<Sha>,
    /// Critical and important findings.
    pub open: Vec<Finding>,
    pub attempts: BTreeMap<Role, Attempt>,
}

/// How a role's current task has gone so far.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    pub failures: u32,
    pub timeouts: u32,
    pub cli_failures: u32,
    /// The entry that failed twice, once the role has moved on to the next.
    pub passed_over: Option<Entry>,
    /// Why the last try did not count.
    pub reason: Option<String>,
    pub interrupted: bool,
    /// An agent that was started and whose outcome is not known.
    pub started: Option<Started>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Started {
    pub job: JobId,
    pub slot: SlotId,
    pub entry: Entry,
    pub aside: bool,
}

/// A file's mode and object name as git prints them; `None` for a file that was deleted.
pub type Blob = Option<String>;

/// What a ticket's test-writers committed.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tests {
    pub locked: BTreeSet<String>,
    /// Every file that they changed, locked or not.
    pub written: BTreeMap<String, Blob>,
}

impl Tests {
    /// The locked files that exist.
    pub fn files(&self) -> Vec<String> {
        self.locked.iter().filter(|path| self.written.get(*path) != Some(&None)).cloned().collect()
    }

    pub fn extend(&mut self, more: Tests) {
        self.locked.extend(more.locked);
        self.written.extend(more.written);
    }
}

/// How a ticket's tests were shown to be able to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    /// The driver ran them before the work and saw them fail.
    Driver,
    /// The reviewer broke the code and saw them fail.
    Mutation,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    #[serde(rename = "step")]
    pub phase: Phase,
    pub file: String,
    pub title: String,
    /// Of the ticket's text, to notice an edit.
    pub digest: String,
    #[serde(flatten)]
    pub work: Work,
    #[serde(flatten)]
    pub tests: Tests,
    pub test_writer_sha: Option<Sha>,
    pub proof: Option<Proof>,
    pub implemented: bool,
    /// A review has covered the tests as they are now.
    pub tests_reviewed: bool,
    pub corrections: u32,
    /// The round at the last retry, from which the limit counts.
    pub rounds_from: u32,
    pub minor: Vec<Finding>,
    /// The entry that wrote the code, and its conversation.
    pub author: Option<Entry>,
    pub session: Option<Session>,
    /// The tips of blockers that had not landed when the ticket took them in.
    pub stacked: BTreeMap<TicketId, Sha>,
    /// The blockers' tips did not merge, so the ticket waits for them to land.
    pub unstackable: bool,
    /// `since` holds other tickets' gated work, so a red gate is this ticket's doing.
    pub on_green: bool,
    /// The PR branch was tidied after this ticket's branch was cut from it.
    pub regraft: bool,
    /// Only the Python driver uses this; it is kept as found.
    pub held: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Pending,
    Tests,
    Implement,
    Check(Check),
    Fix,
    Correct {
        requests: Vec<String>,
        then: Then,
    },
    /// The PR tip, and the tips of blockers that have not landed, are merged into the ticket's branch.
    TakeIn(Then),
    Resolve {
        onto: Sha,
        then: Then,
    },
    /// Reviewed: in the train, or waiting to join it.
    Merge,
    /// Out of the train, until it is known whether `onto` lands and the trouble is thus this ticket's.
    Sidetracked {
        onto: Sha,
        red: Option<Finding>,
    },
    Merged,
    Blocked(Box<Block<Phase>>),
}

/// Where a ticket goes after a detour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Then {
    Begin,
    Implement,
    Check,
    Round,
}

/// The gate and the reviews of one tip, as far as they have answered.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub red: Option<Red>,
    pub reviews: BTreeMap<Role, Vec<Finding>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Red {
    pub findings: Vec<Finding>,
    pub cause: RedCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RedCause {
    /// The driver's own checks, or the ticket's own tests.
    Checks,
    Gate,
    /// The shell could not find or start the gate.
    CannotRun,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Block<Step> {
    pub cause: BlockCause,
    pub why: String,
    pub resume: Step,
    /// The lane's branch at the time, so that commits a person adds can be told from the ones that failed.
    pub head: Option<Sha>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockCause {
    Agent,
    Questions,
    /// Something around the run, which every start looks at again.
    Surroundings,
    /// The PR branch no longer holds the tidied tip.
    Rewritten,
    Skipped,
}

/// The end of run.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct End {
    pub stage: Stage,
    #[serde(flatten)]
    pub work: Work,
    /// Why it has not started.
    pub skipped: String,
    pub recovery: Option<Sha>,
    pub tidied: Option<Sha>,
    /// How many landings `tidied` holds.
    pub tidied_landings: usize,
    pub onto: Option<Sha>,
    /// The branch that the PR is against.
    pub base: Option<String>,
    pub commits: BTreeMap<TicketId, Sha>,
    /// The tree is one that passed the gate as a landing.
    pub tree_passed: bool,
    /// The tip after the one fix batch.
    pub batch: Option<Sha>,
    pub minor: Vec<Finding>,
    /// The pr-writer's text, and the tip that it describes.
    pub text: Option<(Sha, String)>,
    pub pushed: Option<Sha>,
    pub body: Option<String>,
    pub pr: Option<String>,
    /// The tickets that the PR says are missing.
    pub missing: Vec<Missing>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    pub ticket: TicketId,
    pub why: String,
    /// Left out by choice, itself or through a blocker.
    pub skipped: bool,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Waiting,
    Tidy,
    Rebase(Sha),
    Resolve(Sha),
    /// The PR branch moves to `to`, or already has.
    Move {
        to: Sha,
        after: Rewrite,
        /// The end of run's own branch, to be deleted.
        scratch: Option<Sha>,
    },
    Check(Check),
    Fix,
    /// Reviewed and green; the PR branch is checked to be still there.
    Confirm,
    Done,
    Blocked(Box<Block<Stage>>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rewrite {
    Tidy { rebase_onto: Option<Sha> },
    Rebase(Sha),
    Fix,
}

impl State {
    pub fn new(revision: String, pr_branch: String, start: Sha) -> Self {
        let run = Run {
            revision,
            pr_branch,
            tip: start.clone(),
            start,
            spec: None,
            flags: Vec::new(),
            built: BTreeSet::new(),
            gates: 0,
            gate_seconds: 0.0,
            stops: 0,
            seconds: 0.0,
            questions: Vec::new(),
            agents: Vec::new(),
            probe_cost: 0.0,
            last_job: JobId::default(),
            slots: BTreeSet::new(),
            worktrees: None,
            inherited_slots: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            train: Vec::new(),
            green_starts: Vec::new(),
            pathfinder: None,
            flakes: Vec::new(),
            foreign: Vec::new(),
            planning: None,
            drafts: Vec::new(),
        };
        Self { run, tickets: BTreeMap::new(), landed: Vec::new(), end: End::default() }
    }

    pub fn work(&self, lane: Lane) -> Option<&Work> {
        match lane {
            Lane::Plan => self.run.planning.as_ref(),
            Lane::Ticket(id) => self.tickets.get(&id).map(|ticket| &ticket.work),
            Lane::Final => Some(&self.end.work),
        }
    }

    pub fn lanes(&self) -> impl Iterator<Item = (Lane, &Work)> {
        let tickets = self.tickets.iter().map(|(id, ticket)| (Lane::Ticket(*id), &ticket.work));
        self.run.planning.iter().map(|work| (Lane::Plan, work)).chain(tickets).chain([(Lane::Final, &self.end.work)])
    }

    pub fn lanes_mut(&mut self) -> impl Iterator<Item = (Lane, &mut Work)> {
        let tickets = self.tickets.iter_mut().map(|(id, ticket)| (Lane::Ticket(*id), &mut ticket.work));
        let planning = self.run.planning.iter_mut().map(|work| (Lane::Plan, work));
        planning.chain(tickets).chain([(Lane::Final, &mut self.end.work)])
    }

    /// Whether the run is finished and origin has its result.
    pub fn is_delivered(&self) -> bool {
        self.is_finished() && self.end.pushed.as_ref() == Some(&self.run.tip)
    }

    /// Whether the end of run passed and no ticket that it left out is still wanted.
    pub fn is_finished(&self) -> bool {
        let skipped = |id: &TicketId| self.end.missing.iter().any(|missing| missing.ticket == *id && missing.skipped);
        self.end.stage == Stage::Done && self.tickets.iter().all(|(id, ticket)| ticket.is_merged() || skipped(id))
    }

    /// Whether nothing was ever begun, so that nothing is lost with the run.
    pub fn is_blank(&self) -> bool {
        self.tickets.values().all(|ticket| ticket.work.tip.is_none()) && self.run.unsettled.is_empty()
    }

    pub fn landed_digests(&self) -> impl Iterator<Item = &String> {
        let tickets = self.landed.iter().filter_map(|landing| self.tickets.get(&landing.ticket));
        tickets.map(|ticket| &ticket.digest).filter(|digest| !digest.is_empty())
    }

    /// Drops the record of a slot whose folder is gone.
    pub fn forget_slot(&mut self, slot: SlotId) {
        self.run.slots.remove(&slot);
        self.run.inherited_slots.remove(&slot);
        self.run.unsettled.remove(&slot);
        let tickets = self.tickets.values_mut().map(|ticket| &mut ticket.work);
        tickets.chain([&mut self.end.work]).filter(|work| work.slot == Some(slot)).for_each(|work| work.pinned = false);
    }

    pub fn open_questions(&self) -> impl Iterator<Item = &Question> {
        self.run.questions.iter().filter(|question| question.is_open())
    }

    pub fn rulings(&self) -> Vec<String> {
        self.run.questions.iter().filter_map(Question::ruling).collect()
    }

    /// The known cost in US dollars.
    pub fn cost(&self) -> f64 {
        self.run.agents.iter().filter_map(|agent| agent.cost).fold(self.run.probe_cost, |sum, cost| sum + cost)
    }
}

impl Work {
    pub fn is_green(&self) -> bool {
        self.tip.as_ref().is_some_and(|tip| self.green_gates.contains(tip))
    }

    pub fn is_reviewed(&self) -> bool {
        self.tip.is_some() && self.reviewed == self.tip
    }
}

impl Progress {
    pub fn is_merged(&self) -> bool {
        self.phase == Phase::Merged
    }

    pub fn block(&self) -> Option<&Block<Phase>> {
        match &self.phase {
            Phase::Blocked(block) => Some(block),
            _ => None,
        }
    }

    pub fn is_skipped(&self) -> bool {
        self.block().is_some_and(|block| block.cause == BlockCause::Skipped)
    }

    /// Rounds 3 and 4 go to the next entry of the model list.
    pub fn is_escalated(&self) -> bool {
        self.work.round.saturating_sub(self.rounds_from) > 2
    }

    /// The phase as `state.json` and people name it.
    pub fn phase_name(&self) -> &'static str {
        match &self.phase {
            Phase::Pending | Phase::TakeIn(Then::Begin) => "pending",
            Phase::Tests | Phase::Correct { then: Then::Implement, .. } => "test-writer",
            Phase::Implement | Phase::TakeIn(Then::Implement) | Phase::Resolve { then: Then::Implement, .. } => {
                "implement"
            }
            Phase::Check(_) if self.work.is_green() => "review",
            Phase::Check(_) => "gate",
            Phase::Fix | Phase::Correct { .. } => "fix",
            Phase::TakeIn(_) | Phase::Resolve { .. } | Phase::Merge | Phase::Sidetracked { .. } => "merge",
            Phase::Merged => "merged",
            Phase::Blocked(_) => "blocked",
        }
    }
}

impl Phase {
    /// The role that commits in this phase.
    pub fn writer(&self) -> Option<Role> {
        match self {
            Phase::Tests | Phase::Correct { .. } => Some(Role::TestWriter),
            Phase::Implement => Some(Role::Implementer),
            Phase::Fix => Some(Role::Fixer),
            Phase::Resolve { .. } => Some(Role::Conflict),
            _ => None,
        }
    }
}
