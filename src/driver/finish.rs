//! Leaving a run: the slots put in order, the state closed, and everyone told how it ended.

use std::io::Write;

use serde_json::{Value, json};

use super::drive::{Driver, notify};
use crate::engine::{Event, Head, Lane, Place, SlotId, Stage, Standing, Stop};
use crate::problem::{AboutFile, Problem, Result};
use crate::store::write_durably;
use crate::text::one_line;
use crate::ui::{self, Decisions};
use crate::workspace::Obstacle;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Blocked = 1,
    Parked = 2,
    Refused = 3,
    Stopped = 4,
    Interrupted = 130,
}

impl Exit {
    /// As `--stage-json` names it.
    fn status(self) -> &'static str {
        match self {
            Exit::Done => "done",
            Exit::Blocked => "blocked",
            Exit::Parked => "awaiting-review",
            Exit::Refused => "refused",
            Exit::Stopped => "stopped",
            Exit::Interrupted => "interrupted",
        }
    }
}

impl Driver {
    pub async fn finish(mut self) -> Exit {
        let context = self.context.clone();
        if let Err(problem) = self.put_in_order().await
            && !context.stop.is_cancelled()
        {
            self.engine.stop(problem.into());
        }
        // A ticket that ends blocked moves no branch, so this may be the only look that its agents' commits get.
        let vetted = self.vet_since(&self.engine.state().run.tip).await.err().map(Stop::Halted);
        vetted.iter().for_each(|stop| self.engine.stop(stop.clone()));
        self.note_new_tickets();
        self.remove_slots().await;
        for (_, services) in context.services.take() {
            services.end().await;
        }
        self.count_time();
        if let Err(problem) = self.write_questions().await.and(self.file.close(self.engine.state())) {
            self.engine.stop(problem.into());
        }
        if let Some(checkpoints) = self.checkpoints.take()
            && let Some(problem) = checkpoints.close(self.engine.state()).await
        {
            self.engine.stop(Stop::Refused(problem));
        }
        self.engine.take_events().into_iter().for_each(|event| context.journal.record(event));

        let standing = self.engine.standing();
        let interrupted =
            Stop::Halted(Problem::new("interrupted; the agents are stopped, and their work stays in the slots"));
        let (exit, stop) = match &standing {
            _ if context.stop.is_cancelled() => (Exit::Interrupted, Some(&interrupted)),
            Standing::Done => (Exit::Done, None),
            Standing::Blocked(_) => (Exit::Blocked, self.engine.stopped()),
            Standing::Parked => (Exit::Parked, self.engine.stopped()),
            Standing::Stopped(stop @ Stop::Refused(_)) => (Exit::Refused, Some(stop)),
            Standing::Stopped(stop) => (Exit::Stopped, Some(stop)),
        };
        let summary = ui::summary(self.engine.state(), &self.engine.missing(), vetted.as_ref().or(stop));
        let summary = context.masker.mask(&summary);
        let stage = self.stage(exit, &standing);
        let exit = match self.write_results(exit, &summary, &stage) {
            Ok(()) => exit,
            Err(problem) => {
                ui::print(crate::problem::Problems::from(problem));
                if exit == Exit::Done { Exit::Stopped } else { exit }
            }
        };
        let ended = Event::RunEnded { status: exit.status().to_owned(), exit: exit as u8 };
        context.journal.record(ended.clone());
        self.write_report();
        // `plan` prints the plan instead.
        if !(context.settings.json || (context.settings.only_plans() && exit == Exit::Done)) {
            ui::print(&summary);
        }
        let mut event = serde_json::to_value(ended).unwrap_or_default();
        stage.as_object().into_iter().flatten().for_each(|(key, value)| event[key] = value.clone());
        notify(&context, event).await;
        exit
    }

    /// Resets the slots that hold no unfinished work, and gives slot 1 back on the PR branch.
    async fn put_in_order(&mut self) -> Result<()> {
        let context = self.context.clone();
        context.guard.mend().await?;
        context.own_files.put_back(None)?.into_iter().for_each(|event| context.journal.record(event));
        if context.stop.is_cancelled() {
            return Ok(());
        }
        let state = self.engine.state();
        let lanes = || state.lanes().map(|(_, work)| work);
        let started =
            lanes().flat_map(|work| work.attempts.values()).filter_map(|attempt| Some(attempt.started.as_ref()?.slot));
        let in_use: Vec<_> = lanes().filter(|work| work.pinned).filter_map(|work| work.slot).chain(started).collect();
        let unsettled: Vec<_> = state.run.unsettled.iter().copied().filter(|slot| !in_use.contains(slot)).collect();
        for slot in unsettled {
            if context.slots.exists(slot) {
                context.slots.reset(slot, context.slots.look(slot).await?).await?;
            }
            self.engine.slot_settled(slot);
        }
        if in_use.contains(&SlotId::FIRST)
            || context.git.current_branch().await?.as_ref() == Some(&context.names.pr_branch)
        {
            return Ok(());
        }
        let commit =
            context.git.resolve(&context.names.pr_ref()).await?.unwrap_or_else(|| self.engine.state().run.tip.clone());
        match context
            .slots
            .enter(Lane::Final, &Place { slot: SlotId::FIRST, commit, head: Head::PrBranch, keep: false })
            .await
        {
            Ok(_) => Ok(()),
            Err(Obstacle::Failed(problem)) => Err(problem),
            Err(Obstacle::BranchHeld(why) | Obstacle::Precious(why)) => {
                Err(Problem::new(format!("slot 1 cannot go back to the PR branch: {why}")))
            }
        }
    }

    async fn write_questions(&self) -> Result<()> {
        let (state, paths) = (self.engine.state(), &self.context.paths);
        let decisions = Decisions::of(state, paths);
        if !decisions.questions.is_empty() || paths.decisions().exists() {
            write_durably(&paths.decisions(), self.context.journal.json(&decisions).as_bytes())?;
        }
        let file = paths.review_page();
        if decisions.questions.is_empty() {
            return if file.exists() { std::fs::remove_file(&file).about(&file) } else { Ok(()) };
        }
        let page = ui::ReviewPage { state, paths, git: &self.context.git, masker: &self.context.masker };
        write_durably(&file, page.render(&decisions).await?.as_bytes())
    }

    /// The run stands without it.
    fn write_report(&self) {
        let context = &self.context;
        let view = ui::RunView::new(self.engine.state(), self.engine.graph(), &context.paths, &context.masker);
        if !view.last_start_was_idle()
            && let Err(problem) = ui::write_report(&view)
        {
            context.note(None, format!("The report is not written: {problem}"));
        }
    }

    fn stage(&self, exit: Exit, standing: &Standing) -> Value {
        let (state, paths) = (self.engine.state(), &self.context.paths);
        let mut stage = json!({"stage": "implement", "status": exit.status()});
        match (exit, standing) {
            (Exit::Blocked, Standing::Blocked(lanes)) => stage["blocked"] = json!(lanes),
            (Exit::Parked, _) => {
                stage["artifact"] = paths.shown(&paths.review_page()).into();
                stage["open_questions"] = state.open_questions().count().into();
            }
            (Exit::Stopped, Standing::Stopped(Stop::Halted(problem))) => {
                stage["reason"] = problem.message.as_str().into()
            }
            _ => {}
        }
        if let Some(pr) = state.end.pr.as_deref().filter(|_| state.end.stage == Stage::Done) {
            stage["pr"] = pr.into();
        }
        stage
    }

    fn write_results(&self, exit: Exit, summary: &str, stage: &Value) -> Result<()> {
        let (context, pushed) = (&self.context, self.engine.state().end.pushed.is_some());
        write_durably(&context.paths.summary(), summary.as_bytes())?;
        let staged = matches!(exit, Exit::Blocked | Exit::Parked | Exit::Stopped) || (exit == Exit::Done && pushed);
        if let Some(file) = context.settings.stage_json.as_ref().filter(|_| staged) {
            write_durably(&context.paths.root.join(file), format!("{}\n", context.journal.json(stage)).as_bytes())?;
        }
        let outputs =
            format!("status={}\npr-url={}\n", exit.status(), one_line(stage["pr"].as_str().unwrap_or_default()));
        for (variable, text) in [("GITHUB_STEP_SUMMARY", summary), ("GITHUB_OUTPUT", &outputs)] {
            if let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) {
                let file = std::fs::File::options().append(true).create(true).open(&path);
                file.and_then(|mut file| file.write_all(text.as_bytes())).about(path.as_ref())?;
            }
        }
        Ok(())
    }
}
