//! What `status` says of a run. Its JSON is these structs.

mod words;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::chronicle::Span;
use super::run_view::{Condition, RunView};
use super::sentences::local;
use crate::config::{Entry, Role};
use crate::engine::{BlockCause, Check, Lane, Phase, Progress, Question, Request, SlotId, Stage, Wait};
use crate::plan::TicketId;
use crate::store::Inbox;
use crate::text::{one_line, shell_word};

/// What `status --all` says of each run.
#[derive(Serialize)]
pub struct Headline {
    folder: String,
    branch: String,
    status: &'static str,
    archived: bool,
    landed: usize,
    total: usize,
    seconds: f64,
    /// `None` if no agent has reported one.
    cost: Option<f64>,
    pr: Option<String>,
}

#[derive(Serialize)]
pub struct Status<'a> {
    #[serde(skip)]
    view: &'a RunView<'a>,
    #[serde(flatten)]
    headline: Headline,
    reason: Option<&'a str>,
    tickets: Vec<Row>,
    end: Row,
    running: Vec<Job>,
    questions: Vec<&'a Question>,
    requests: Vec<Request>,
    warnings: Vec<String>,
    next: String,
}

#[derive(Serialize)]
struct Row {
    id: Lane,
    title: String,
    phase: &'static str,
    round: u32,
    cost: Option<f64>,
    /// Why no job is running for it.
    why: Option<String>,
}

#[derive(Serialize)]
struct Job {
    lane: Lane,
    /// Or `gate`.
    role: &'static str,
    entry: Option<Entry>,
    slot: SlotId,
    seconds: Option<f64>,
    /// On a cluster.
    queued: bool,
}

impl Headline {
    pub fn of(view: &RunView) -> Self {
        let RunView { state, paths, .. } = view;
        Self {
            folder: paths.run.display().to_string(),
            branch: state.run.pr_branch.clone(),
            status: view.condition.name(),
            archived: paths.run.starts_with(paths.archives()),
            landed: view.landed(),
            total: state.tickets.len(),
            seconds: state.run.seconds + view.recent.last_start.quiet_for,
            cost: state.run.agents.iter().any(|agent| agent.cost.is_some()).then(|| state.cost()),
            pr: state.end.pr.clone(),
        }
    }
}

impl<'a> Status<'a> {
    /// An isolated run's last step is its promotion.
    pub fn of(view: &'a RunView<'a>, warnings: Vec<String>, is_isolated: bool) -> Self {
        let (state, running) = (view.state, running(view));
        let mut costs = BTreeMap::<Lane, f64>::new();
        for (lane, cost) in state.run.agents.iter().filter_map(|agent| Some((agent.ticket, agent.cost?))) {
            *costs.entry(lane).or_default() += cost;
        }
        let row = |id: Lane, phase, round, why: Option<String>| {
            let why = why.filter(|_| running.iter().all(|job| job.lane != id));
            Row { id, title: view.title(id), phase, round, cost: costs.get(&id).copied(), why }
        };
        let started: Vec<_> = state.tickets.keys().copied().filter(|id| view.outcome(*id) == "started").collect();
        let ticket = |(id, ticket): (&TicketId, &Progress)| {
            let phase = match view.outcome(*id) {
                "started" => ticket.phase_name(),
                outcome => outcome,
            };
            row((*id).into(), phase, ticket.work.round, why_it_waits(view, *id, ticket, &started))
        };
        let (stage, why) = end_of_run(view);
        let mut status = Self {
            view,
            headline: Headline::of(view),
            reason: view.stop(),
            tickets: state.tickets.iter().map(ticket).collect(),
            end: row(Lane::Final, stage, u32::from(state.end.batch.is_some()), why),
            running,
            questions: state.open_questions().collect(),
            requests: Inbox::new(view.paths).waiting().into_iter().map(|(_, request)| request).collect(),
            warnings,
            next: String::new(),
        };
        status.next = status.next_command(is_isolated);
        status
    }

    fn next_command(&self, is_isolated: bool) -> String {
        let (view, state) = (self.view, self.view.state);
        let is_requested = |lane: Lane| {
            self.requests.iter().any(|request| match request {
                Request::Retry { lane: retried, .. } => *retried == lane,
                Request::Skip { ticket } => lane == (*ticket).into(),
                Request::Answer { .. } | Request::Pause => false,
            })
        };
        let is_answered = |question: &Question| {
            let answers = |it: &Request| matches!(it, Request::Answer { question: id, .. } if *id == question.id);
            question.answer.is_some() || self.requests.iter().any(answers) || is_requested(question.ticket)
        };
        // Every start looks at these again.
        let mends_itself = |lane: Lane| {
            let cause = match (lane, &state.end.stage) {
                (Lane::Ticket(id), _) => state.tickets.get(&id).and_then(Progress::block).map(|block| block.cause),
                (_, Stage::Blocked(block)) => Some(block.cause),
                _ => None,
            };
            cause == Some(BlockCause::Surroundings) && !view.is_live()
        };
        let question = self.questions.iter().find(|question| !is_answered(question));
        let step = question.map(|question| answer_command(question, &question.recommended)).or_else(|| {
            let lane = view.blocked().find(|lane| self.requests.is_empty() && !mends_itself(*lane))?;
            Some(format!("implement-spec retry {lane}"))
        });
        match (step, view.condition, self.running.first()) {
            (Some(step), Condition::Running, _) => step,
            (None, Condition::Running, Some(job)) => format!("implement-spec logs {} -f", job.lane),
            (None, Condition::Running, None) => "implement-spec status".to_owned(),
            (Some(step), ..) => format!("{step} && implement-spec"),
            (None, Condition::Done, _) if self.requests.is_empty() => {
                format!("implement-spec {}", if is_isolated { "promote" } else { "report" })
            }
            (None, ..) => "implement-spec".to_owned(),
        }
    }
}

fn answer_command(question: &Question, option: &str) -> String {
    format!("implement-spec answer {}={}", shell_word(&one_line(&question.id)), shell_word(&one_line(option)))
}

/// The state knows every agent; only the events know the gates, and since when a job runs.
fn running(view: &RunView) -> Vec<Job> {
    if !view.is_live() {
        return Vec::new();
    }
    let job = |lane, role, entry, slot, span: Option<&Span>| Job {
        lane,
        role,
        entry,
        slot,
        seconds: span.map(Span::seconds),
        queued: span.is_some_and(Span::is_queued),
    };
    let mut jobs = Vec::new();
    for (lane, work) in view.state.lanes() {
        for (role, started) in work.attempts.iter().filter_map(|(role, it)| Some((role, it.started.as_ref()?))) {
            let span = view.recent.running().find(|span| span.job == started.job);
            jobs.push(job(lane, role.name(), Some(started.entry.clone()), started.slot, span));
        }
    }
    let gates = view.recent.running().filter(|span| span.agent.is_none());
    jobs.extend(gates.map(|gate| job(gate.lane, gate.kind(), None, gate.slot, Some(gate))));
    jobs.sort_by_key(|job| job.lane);
    jobs
}

fn why_it_waits(view: &RunView, id: TicketId, ticket: &Progress, started: &[TicketId]) -> Option<String> {
    let missing = view.missing.get(&id)?;
    if ticket.is_skipped() {
        return None;
    }
    if ticket.block().is_some() || view.blockers(id).iter().any(|it| view.missing.contains_key(it)) {
        return Some(missing.why.clone());
    }
    if !view.is_live() {
        let cut_short = ticket.work.attempts.iter().find(|(_, it)| it.started.is_some() || it.interrupted);
        return cut_short.map(|(role, _)| format!("the {role} was cut short"));
    }
    let role = match ticket.phase {
        Phase::Pending => Some(Role::TestWriter),
        Phase::Check(_) => Some(Role::Reviewer),
        _ => ticket.phase.writer(),
    };
    let last_start = &view.recent.last_start;
    let paused = role.and_then(|role| last_start.waiting.get(&role)).filter(|until| **until > Timestamp::now());
    let overlaps = |other: &TicketId| {
        let both = view.graph.get(id).zip(view.graph.get(*other));
        ticket.phase == Phase::Pending && both.is_some_and(|(one, other)| one.overlaps(other))
    };
    let wait = match (&ticket.phase, paused) {
        _ if last_start.stopping.is_some() => return Some("waits for the next start".to_owned()),
        (Phase::Check(Check { red: Some(_), .. }), _) => Wait::RedStart,
        (Phase::Merge | Phase::Sidetracked { .. }, _) => Wait::Train,
        _ if started.iter().any(overlaps) => Wait::Overlap,
        (_, Some(until)) => return Some(format!("waits for a model until {}", local(*until))),
        _ => Wait::Turn,
    };
    Some(format!("waits {wait}"))
}

fn end_of_run(view: &RunView) -> (&'static str, Option<String>) {
    let end = &view.state.end;
    match &end.stage {
        Stage::Waiting => ("pending", Some(end.skipped.clone()).filter(|why| !why.is_empty() && !view.is_live())),
        Stage::Tidy | Stage::Move { .. } => ("tidy", None),
        Stage::Rebase(_) | Stage::Resolve(_) => ("rebase", None),
        Stage::Check(_) if !end.work.is_green() => ("gate", None),
        Stage::Check(_) | Stage::Confirm => ("review", None),
        Stage::Fix => ("fix", None),
        Stage::Done => ("done", None),
        Stage::Blocked(block) => ("blocked", Some(block.why.clone())),
    }
}
