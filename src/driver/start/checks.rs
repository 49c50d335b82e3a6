//! Everything that can refuse a start. All failures are gathered, and nothing of the run is written.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::opening::{self, Opening};
use super::probe::{Prober, Probes, check_prices};
use super::succession::{self, Succession};
use super::{Checked, Inputs};
use crate::agent::Roster;
use crate::config::{ForgeChoice, Role, Settings, Timed};
use crate::driver::launch::Launcher;
use crate::driver::signals::Interrupt;
use crate::engine::{Lane, Phase, Request, Sha, SlotId, Stage, State, digest};
use crate::forge::{Failure, Forge, Kind};
use crate::git::{Repository, Status};
use crate::plan::{self, Graph};
use crate::problem::{Problem, Problems, Result};
use crate::process::{Masker, Supervisor};
use crate::store::{self, Inbox, Paths, Stored};
use crate::text::{list, shorten};
use crate::ui;
use crate::workspace::{Names, Slots};

const SIGNER_LIMIT: Duration = Duration::from_secs(60);

pub fn pushes_to_default(branch: &str) -> Problem {
    let problem =
        Problem::new(format!("the run would push straight to {branch}, the branch that its PR is to be against"));
    problem.hint("make a branch for it: git switch -c spec/my-feature")
}

pub fn forge(repository: &Repository, settings: &Settings, supervisor: &Supervisor) -> Option<(Kind, Forge)> {
    let origin = repository.origin()?;
    let kind = match settings.forge {
        Some(ForgeChoice::None) => return None,
        Some(ForgeChoice::Github) => Kind::GitHub,
        Some(ForgeChoice::Gitlab) => Kind::GitLab,
        None => Kind::of_origin(origin),
    };
    Some((
        kind,
        Forge::new(kind, supervisor.clone(), &repository.root, origin).with_env(crate::git::quiet_environment()),
    ))
}

pub(super) async fn run(
    repository: Repository,
    paths: &Paths,
    inputs: Inputs,
    settings: Settings,
    flags: Vec<String>,
    stored: Option<Stored>,
    interrupt: &Interrupt,
) -> Result<Checked, Problems> {
    let (git, mut problems) = (&repository.git, Problems::default());
    repository.check_version().await?;
    let free_to_switch = !settings.dry_run && stored.as_ref().is_none_or(|stored| stored.state.is_finished());
    if let Some(branch) = settings.branch.as_ref().filter(|_| free_to_switch) {
        opening::check_out_existing(&repository, branch).await?;
    }
    let status = git.status_with_ignored().await?;
    let Some(head) = status.head.clone().or(stored.as_ref().map(|stored| stored.state.run.tip.clone())) else {
        return Err(Problem::in_file(&repository.root, "the repository has no commit yet")
            .hint("make a first commit")
            .into());
    };
    if settings.gate.is_none() && !settings.only_plans() {
        problems.push(
            Problem::new("--gate is required")
                .hint("run `implement-spec init`, or give the repository's check, such as --gate 'cargo test'"),
        );
    }
    let spec = match &settings.spec {
        Some(path) => problems.keep(inputs.spec(path).await),
        None if settings.dry_run => None,
        None => problems.keep(Err(
            Problem::new("--spec is required").hint("give the file that says what to build: --spec spec.md")
        )),
    };
    // A spec that is refused is still no uncommitted work of the user's.
    let spec =
        spec.unwrap_or_else(|| super::Spec { path: settings.spec.clone().unwrap_or_default(), ..Default::default() });
    let folder = settings.tickets_folder();
    let sources = problems.keep(inputs.tickets(&folder).await);
    let ticket_files = sources.iter().flatten().map(|source| source.file.clone()).collect();
    let graph = sources.and_then(|sources| problems.keep(plan::parse(&folder, sources)));
    let has_graph = graph.is_some();
    let mut graph = graph.unwrap_or_default();
    let models = problems.keep(inputs.models(&settings).await);
    let roster = models.and_then(|models| problems.keep(Roster::new(&settings, &repository.root, models)));

    let mut stored = stored;
    if let Some(stored) = stored.as_mut().filter(|stored| stored.inherited) {
        store::name_tickets(&mut stored.state, git).await?;
    }
    let wanted = settings.branch.as_deref().or(status.branch.as_deref());
    let spec_path = settings.spec.as_ref().map(|path| path.display().to_string());
    let Some(succession) = problems.keep(succession::decide(stored, wanted, spec_path.as_deref(), &graph)) else {
        return Err(problems);
    };
    let resumed = match &succession {
        Succession::Resume(stored) => Some(&stored.state),
        _ => None,
    };
    if has_graph && resumed.is_none() {
        problems.keep(check_new_tickets(&settings, paths, &succession, &mut graph));
    }

    let default = match resumed.is_none() || settings.pushes() {
        true => problems.keep(opening::default_branch(&repository, &settings).await).flatten(),
        false => None,
    };
    let opening = match resumed {
        None => problems.keep(Opening::plan(git, &settings, &status, &spec, default.as_deref()).await),
        Some(_) => None,
    };
    let blank = super::new_state(opening.as_ref().map_or("", |opening| &opening.branch), head.clone());
    let state = resumed.unwrap_or(&blank);
    // An isolated run would take none of the checkout's changes with it.
    let chores =
        (settings.isolate && settings.dry_run) || opening.as_ref().is_some_and(|opening| !opening.commits.is_empty());
    check_worktrees(&repository, &settings, state, &status, chores, &mut problems).await?;
    check_branches(&repository, state, &succession, &mut problems).await?;
    let (requests, ignored_answers) = answers(&settings, paths, state, &mut problems);

    let masker = Masker::of_environment();
    let masker = masker.sparing([&*repository.root.to_string_lossy(), &state.run.pr_branch, &spec.for_prompt()]);
    let published = state.is_finished() && state.end.pushed.is_some();
    if settings.pushes() {
        if repository.origin().is_none() {
            problems.push(
                Problem::new("the run is to push, and there is no remote named origin")
                    .hint("git remote add origin URL"),
            );
        }
        if default.iter().chain(&settings.base).any(|branch| *branch == state.run.pr_branch) {
            problems.push(pushes_to_default(&state.run.pr_branch));
        }
        if let Some((_, forge)) =
            forge(&repository, &settings, &interrupt.supervisor).filter(|_| !settings.dry_run && !published)
            && let Err(Failure::Lasting(problem)) = forge.check_sign_in(&interrupt.stop).await
        {
            problems.push(Problem { message: masker.mask(&problem.message).into_owned(), ..problem });
        }
    }
    let Some(roster) = roster else { return Err(problems) };
    let roles = roles_needed(&settings, &graph);
    let priced = check_agents(&settings, &roster, &roles, &mut problems);
    let may_spend = priced && settings.max_cost.is_none_or(|limit| state.cost() < limit);
    let steered = !requests.is_empty() || !Inbox::new(paths).waiting().is_empty();
    let mut probes = Probes::default();
    let has_work = steered || !is_at_rest(state, &graph, &settings);
    let launcher = &Launcher::new(&repository, &settings, None, &interrupt.supervisor, &masker);
    let launches = has_work && problems.keep(launcher.check(&interrupt.stop).await).is_some();
    if !settings.dry_run && has_work {
        problems.keep(check_signer(&repository, &settings, &head).await);
        if launches && !roster.is_scripted() && may_spend {
            let prober = Prober {
                roster: &roster,
                settings: &settings,
                root: &repository.root,
                masker: &masker,
                launcher,
                interrupt,
            };
            probes = prober.probe(&roles, &mut problems).await;
        }
    }
    let graph = Arc::new(graph);
    problems.or(Checked {
        repository,
        settings,
        flags,
        spec,
        graph,
        ticket_files,
        roster,
        masker,
        status,
        succession,
        opening,
        requests,
        ignored_answers,
        probes,
    })
}

/// Tickets that earlier runs built are no work. With none but those in the default folder, the planner is due.
fn check_new_tickets(settings: &Settings, paths: &Paths, succession: &Succession, graph: &mut Graph) -> Result<()> {
    let mut built = store::built_before(paths);
    if let Succession::Next(finished) = succession {
        built.extend(finished.landed_digests().cloned());
    }
    if graph.tickets().any(|ticket| !built.contains(&digest(&ticket.text))) {
        return Ok(());
    }
    let Some(folder) = &settings.tickets else {
        *graph = Graph::default();
        return Ok(());
    };
    let problem = Problem::in_file(
        folder,
        if graph.is_empty() { "holds no ticket" } else { "holds only tickets that an earlier run built" },
    );
    Err(problem.hint("ticket files are named like 01-parse-config.md; leave --tickets out to have them planned"))
}

async fn check_worktrees(
    repository: &Repository,
    settings: &Settings,
    state: &State,
    status: &Status,
    chores: bool,
    problems: &mut Problems,
) -> Result<()> {
    let (git, run) = (&repository.git, &state.run);
    let mid_job = |slot: &SlotId| run.unsettled.contains(slot);
    let inside = settings.worktrees.iter().filter(|folder| folder.is_relative() && !folder.starts_with(".."));
    for folder in [Path::new(".agent")].into_iter().chain(inside.map(AsRef::as_ref)) {
        let folder = format!("{}/", folder.display());
        if !mid_job(&SlotId::FIRST) && !git.is_ignored(&folder).await? {
            problems.push(
                Problem::new(format!("git does not ignore {folder}"))
                    .hint(format!("add the line {folder} to .gitignore")),
            );
        }
    }
    let mut run_with_folder = run.clone();
    super::reopen::choose_slots_folder(repository, settings, &mut run_with_folder);
    let slots = Slots::new(repository, git.clone(), &run_with_folder, Rc::new(drop));
    let most = if settings.parallel == 1 { 1 } else { 2 * settings.parallel as u32 };
    for slot in (1..=most).map(SlotId).chain(run.slots.iter().copied()).collect::<BTreeSet<_>>() {
        problems.keep(slots.check_path(slot));
        let is_ours =
            slots.exists(slot) || (run.inherited_slots.contains(&slot) && slots.path(slot).join(".git").exists());
        let mut status = match slot {
            _ if mid_job(&slot) || !is_ours => continue,
            SlotId::FIRST if chores => continue,
            SlotId::FIRST => status.clone(),
            _ if state.is_finished() => continue,
            _ => slots.git(slot).status().await?,
        };
        status.untracked.retain(|path| path != ".agent/");
        if !status.is_clean() {
            let paths =
                if status.operation.is_some() { status.describe() } else { shorten(&list(status.paths()), 20_000) };
            let problem = Problem::in_file(&slots.path(slot), format!("has uncommitted changes: {paths}"));
            problems.push(problem.hint("commit them, or move them out of the way"));
        }
    }
    Ok(())
}

async fn check_branches(
    repository: &Repository,
    state: &State,
    succession: &Succession,
    problems: &mut Problems,
) -> Result<()> {
    let names = Names::new(&state.run.pr_branch);
    let finished = if let Succession::Next(finished) = succession { Some(&**finished) } else { None };
    let is_known = |lane| match lane {
        Some(lane) if !matches!(succession, Succession::Resume(_)) => {
            super::retired::left_unlanded(&Paths::new(repository), finished, &names.pr_branch, lane)
        }
        Some(Lane::Ticket(id)) => {
            state.tickets.get(&id).is_some_and(|it| it.phase != Phase::Pending || it.work.slot.is_some())
        }
        Some(Lane::Final) => state.end.recovery.is_some(),
        _ => false,
    };
    for branch in
        repository.git.refs(&[&names.branches()]).await?.iter().filter(|it| !is_known(names.lane_of(&it.name)))
    {
        let name = branch.name.trim_start_matches("refs/heads/");
        let problem = Problem::new(format!("the ticket branch {name} exists, and the run's state does not know it"));
        problems.push(problem.hint(format!("keep it under another name: git branch -m {name} kept/{name}")));
    }
    Ok(())
}

fn answers(
    settings: &Settings,
    paths: &Paths,
    state: &State,
    problems: &mut Problems,
) -> (Vec<Request>, Option<String>) {
    let (mut requests, ignored) = match problems.keep(ui::read_answers(state, paths)) {
        Some(Ok(requests)) => (requests, None),
        read => (Vec::new(), read.and_then(Result::err)),
    };
    for (question, option) in settings.answer.clone() {
        requests.retain(|earlier| !matches!(earlier, Request::Answer { question: same, .. } if *same == question));
        requests.push(Request::Answer { question, option });
    }
    requests.retain(|request| problems.keep(state.allows(request)).is_some());
    (requests, ignored)
}

fn roles_needed(settings: &Settings, graph: &Graph) -> Vec<Role> {
    let is_needed = |role: &Role| match role {
        _ if settings.only.is_some() => settings.only == Some(*role),
        Role::Planner => graph.is_empty(),
        Role::PrWriter => settings.pushes(),
        _ => true,
    };
    Role::ALL.into_iter().filter(is_needed).collect()
}

/// False if `--max-cost` cannot be kept.
fn check_agents(settings: &Settings, roster: &Roster, roles: &[Role], problems: &mut Problems) -> bool {
    let entries: BTreeSet<_> = roles.iter().filter_map(|role| roster.models.get(role)).flatten().collect();
    if let Some(adapter) = entries.first().and_then(|entry| roster.adapter(entry)).filter(|_| roster.is_scripted())
        && which::which(adapter.program()).is_err()
    {
        problems.push(
            Problem::new(format!("--runner {} is not a program that can be run", adapter.program()))
                .hint("check its path, and `chmod +x` it"),
        );
    }
    let costless = entries.into_iter().filter(|entry| roster.adapter(entry).is_some_and(|it| !it.reports_cost()));
    problems.keep(check_prices(settings, roster, costless)).is_some()
}

/// Whether the start is sure enough to need no agent that none is asked. If one is needed after all, it fails as usual.
fn is_at_rest(state: &State, graph: &Graph, settings: &Settings) -> bool {
    let is_known = |ticket: &plan::Ticket| state.tickets.contains_key(&ticket.id);
    let ended = state.end.stage == Stage::Done && (!settings.pushes() || state.end.pushed.is_some());
    let rests =
        |ticket: &crate::engine::Progress| matches!(ticket.phase, Phase::Pending | Phase::Merged | Phase::Blocked(_));
    let waits =
        state.open_questions().next().is_some() || state.tickets.values().any(|ticket| ticket.block().is_some());
    graph.tickets().all(is_known) && state.tickets.values().all(rests) && (ended || waits)
}

pub async fn check_signer(repository: &Repository, settings: &Settings, head: &Sha) -> Result<()> {
    if !repository.git.signs() {
        return Ok(());
    }
    let git = repository.git.with_limit(SIGNER_LIMIT.min(settings.limit(Timed::Git)));
    git.commit(head, &[], "A trial of the signer", None).await.map(drop).map_err(|problem| {
        Problem::new(format!("commit.gpgSign is set, and the signer fails: {problem}"))
            .hint("unlock the key so that it needs no prompt, or unset commit.gpgSign")
    })
}
