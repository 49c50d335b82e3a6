//! What people do to a run while it is open: their requests, their edits and their commits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::drive::Driver;
use super::facts::branch_facts;
use super::jobs;
use crate::engine::{Request, Sha};
use crate::plan::{self, Source, TicketId};
use crate::problem::{Problems, Result};
use crate::store::Inbox;
use crate::text::list;

impl Driver {
    pub(super) fn new_requests(&self) -> Vec<(PathBuf, Request)> {
        let mut waiting = Inbox::new(&self.context.paths).waiting();
        waiting.retain(|(file, _)| !self.put_off.contains(file));
        waiting
    }

    /// Hands the waiting requests to the engine, and returns their files.
    pub(super) async fn read_inbox(&mut self) -> Vec<PathBuf> {
        let mut taken = Vec::new();
        for (file, request) in self.new_requests() {
            if let Err(problems) = self.look_before(&request).await {
                self.context.note(None, format!("A request waits for the next start: {}", list(problems.0)));
                self.put_off.insert(file);
                continue;
            }
            if let Err(problem) = self.engine.steer(request) {
                self.context.note(None, format!("A request is ignored: {problem}"));
            }
            taken.push(file);
        }
        taken
    }

    /// As a new start would, takes the PR branch, and a blocked ticket's branch and file, as a person has left them.
    async fn look_before(&mut self, request: &Request) -> Result<(), Problems> {
        let state = self.engine.state();
        let lane = match request {
            Request::Retry { lane, .. } => Some(*lane),
            Request::Answer { question, .. } => {
                state.open_questions().find(|it| it.id == *question).map(|it| it.ticket)
            }
            Request::Skip { .. } | Request::Pause => None,
        };
        let is_blocked = |id: &TicketId| state.tickets.get(id).is_some_and(|ticket| ticket.block().is_some());
        let Some(id) = lane.and_then(|lane| lane.ticket()).filter(is_blocked) else { return Ok(()) };
        let branch = branch_facts(&self.context.git, state, id).await?;
        let tip = self.vet_since(&state.run.tip).await?;
        tip.into_iter().for_each(|tip| self.engine.notice_pr_branch(tip));
        branch.iter().for_each(|branch| self.engine.adopt_commits(id, branch));
        self.reread(id)
    }

    /// A file that git tracks is left for the next start, since it is whatever slot 1 has checked out.
    fn reread(&mut self, id: TicketId) -> Result<(), Problems> {
        let (context, graph) = (self.context.clone(), self.engine.graph().clone());
        let folder = context.settings.tickets_folder();
        let Some(ticket) = graph.get(id).filter(|it| context.slots.is_ignored_in_first(&folder.join(&it.file))) else {
            return Ok(());
        };
        let on_disk = plan::read_folder(&context.paths.root.join(&folder))?;
        if let Some(edited) = on_disk.into_iter().find(|it| it.file == ticket.file && it.text != ticket.text) {
            let others = graph.tickets().filter(|other| other.id != id);
            let others = others.map(|other| Source { file: other.file.clone(), text: other.text.clone() });
            self.take_tickets(plan::parse(&folder, others.chain([edited]).collect())?);
        }
        Ok(())
    }

    /// Fails if another hand has added what no ticket may land to the PR branch, since `known`. Returns the tip that
    /// it looked at.
    pub(super) async fn vet_since(&self, known: &Sha) -> Result<Option<Sha>> {
        let context = &self.context;
        match context.git.resolve(&context.names.pr_ref()).await? {
            Some(tip) if !self.engine.state().is_moving() && context.git.holds(&tip, known).await? => {
                jobs::vet(context, known, &tip).await.map(|()| Some(tip))
            }
            _ => Ok(None),
        }
    }

    /// An agent could write a ticket file too, so one joins the run only at a start.
    pub(super) fn note_new_tickets(&self) {
        let (context, graph) = (&self.context, self.engine.graph());
        let known: BTreeSet<_> = graph.tickets().map(|ticket| ticket.file.as_str()).collect();
        let folder = context.paths.root.join(context.settings.tickets_folder());
        let names =
            folder.read_dir().into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok());
        let new = list(names.filter(|name| plan::is_ticket_file(name) && !known.contains(name.as_str())));
        if !new.is_empty() {
            context.note(None, format!("Added during the run, and built by the next start: {new}"));
        }
    }
}
