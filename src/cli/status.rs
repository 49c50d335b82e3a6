//! `status`: how a run stands, from any terminal. It takes no lock and writes nothing.

use clap::Args;
use serde::Serialize;

use super::Invocation;
use crate::config;
use crate::driver::Exit;
use crate::driver::start::Inputs;
use crate::engine::State;
use crate::git::Repository;
use crate::plan::{self, Graph};
use crate::problem::{Problem, Problems, Result};
use crate::process::Masker;
use crate::store::{self, Paths, Source, StateFile};
use crate::text::one_line;
use crate::ui::{self, Headline, RunView};
use crate::workspace::Isolation;

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List every run of the repository's worktrees, archived ones too
    #[arg(long)]
    all: bool,
}

/// A stored run, read without its driver.
pub(super) struct Seen {
    state: State,
    graph: Graph,
    paths: Paths,
    masker: Masker,
    pub warnings: Vec<String>,
}

impl Seen {
    pub async fn read(repository: &Repository) -> Result<Self> {
        let paths = Paths::new(repository);
        let stored = StateFile::new(&paths).require()?;
        let (state, mut warnings) = (stored.state, Vec::new());
        if let Source::Backup(problem) = stored.source {
            warnings.push(format!("this is the last good copy of the state: {problem}"));
        }
        let graph = graph_of(repository, &state).await.unwrap_or_else(|problems| {
            let first = problems.0.first().map(ToString::to_string).unwrap_or_default();
            warnings.push(format!("which ticket waits for which is not known: {first}"));
            Graph::default()
        });
        Ok(Self { masker: masker_for(&paths, &state), state, graph, paths, warnings })
    }

    pub fn view(&self) -> RunView<'_> {
        RunView::new(&self.state, &self.graph, &self.paths, &self.masker)
    }
}

pub(super) fn masker_for(paths: &Paths, state: &State) -> Masker {
    Masker::of_environment().sparing([&*paths.root.to_string_lossy(), &state.run.pr_branch])
}

/// From the disk, and not from the PR branch as a driver would: that takes a git process for each tracked ticket.
async fn graph_of(repository: &Repository, state: &State) -> Result<Graph, Problems> {
    let settings = match Inputs::new(repository, None).await?.settings(&state.run.flags).await {
        Ok((settings, _)) => settings,
        Err(_) => config::layer(&[], &state.run.flags)?,
    };
    let folder = settings.tickets_folder();
    let graph = plan::parse(&folder, plan::read_folder(&repository.root.join(&folder))?)?;
    let is_replaced = |ticket: &plan::Ticket| {
        state.tickets.get(&ticket.id).is_some_and(|it| it.is_merged() && !it.file.is_empty() && it.file != ticket.file)
    };
    if graph.tickets().any(is_replaced) || (graph.is_empty() && !state.tickets.is_empty()) {
        return Err(Problem::in_file(&folder, "no longer holds this run's tickets").into());
    }
    Ok(graph)
}

fn as_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map(|json| json + "\n").map_err(Problem::new)
}

impl Status {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Exit, Problems> {
        let json = self.json || invocation.matches.get_flag("json");
        if self.all {
            return list_all(invocation, json).await;
        }
        let repository = invocation.run_repository().await?;
        let seen = Seen::read(&repository).await?;
        let view = seen.view();
        let status = ui::Status::of(&view, seen.warnings.clone(), Isolation::surrounds(&repository));
        ui::print(seen.masker.mask(&if json { as_json(&status)? } else { status.text() }));
        Ok(Exit::Done)
    }
}

async fn list_all(invocation: &Invocation, json: bool) -> Result<Exit, Problems> {
    let (repository, _) = invocation.repository().await?;
    let (mut runs, no_graph, masker) = (Vec::new(), Graph::default(), Masker::default());
    let mut add = |paths: &Paths, state: &State| {
        runs.push(Headline::of(&RunView::new(state, &no_graph, paths, &masker)));
    };
    for worktree in repository.git.worktrees().await?.iter().filter(|it| it.path.join(".agent").is_dir()) {
        let found = Repository::find(&worktree.path, invocation.interrupt.supervisor.clone()).await;
        let Some(paths) = warn_of(found.map(|found| Paths::new(&found)), &worktree.path) else { continue };
        if let Some(stored) = warn_of(StateFile::new(&paths).load(), &worktree.path).flatten() {
            add(&paths, &stored.state);
        }
        for (run, stored) in store::archived(&paths) {
            add(&Paths { backup: run.clone(), run, ..paths.clone() }, &stored.state);
        }
    }
    ui::print(match () {
        () if json => as_json(&runs)?,
        () if runs.is_empty() => "No worktree of this repository has a run.\n".to_owned(),
        () => Headline::table(&runs),
    });
    Ok(Exit::Done)
}

/// One damaged run does not hide the others.
fn warn_of<T>(result: Result<T>, worktree: &std::path::Path) -> Option<T> {
    let warn = |problem| warn(&format!("the run in {} is left out: {problem}", worktree.display()));
    result.map_err(warn).ok()
}

pub(super) fn warn(warning: &str) {
    use std::io::Write;
    writeln!(std::io::stderr(), "warning: {}", one_line(warning)).ok();
}
