//! Making the stored run, or a new one, ready for the loop.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

use super::succession::Succession;
use super::{Checked, checks, probe};
use crate::agent::{Prompts, Roster};
use crate::config::{self, FILE_NAME, Settings};
use crate::driver::context::{Context, Environment, job_environment};
use crate::driver::drive::Driver;
use crate::driver::launch::Launcher;
use crate::driver::own_files::{OwnFiles, keep_undone};
use crate::driver::protect::Protected;
use crate::driver::signals::Interrupt;
use crate::engine::{BranchFacts, Engine, Event, Facts, Lane, Policy, Run, State, Work};
use crate::git::{Git, Guard, Repository, Undone};
use crate::problem::{AboutFile, Problem, Result};
use crate::process::{Masker, Supervisor};
use crate::store::{self, Paths, RunLock, StateFile, Stored};
use crate::ui::Journal;
use crate::workspace::{Names, Slots, slot_time, slots_folder};

fn guard(repository: &Repository, paths: &Paths, after_crash: bool, journal: Rc<Journal>) -> Result<Rc<Guard>> {
    std::fs::create_dir_all(&paths.backup).about(&paths.backup)?;
    let (copy, paths) = (paths.backup.join("shared.json"), paths.clone());
    let report = move |Undone { what, name, content }| {
        let kept = keep_undone(&paths, &name, &content).map(|file| format!("; the changed text is in {file}"));
        journal.record(Event::note(None, format!("A change to {what} is undone{}", kept.unwrap_or_default())));
    };
    Guard::new(repository, copy, after_crash, report).map(Rc::new)
}

/// An agent of a driver that crashed may have changed git's config or hooks, and the checks depend on those.
pub async fn mend_after_crash(repository: &Repository, paths: &Paths, state: &State) -> Result<()> {
    if state.lanes().any(|(_, work)| work.attempts.values().any(|attempt| attempt.started.is_some())) {
        let journal = Rc::new(Journal::new(paths, Masker::default()));
        journal.open();
        guard(repository, paths, true, journal)?.mend().await?;
    }
    Ok(())
}

/// The slots stay where they are for as long as the run has any.
pub fn choose_slots_folder(repository: &Repository, settings: &Settings, run: &mut Run) {
    if run.slots.iter().all(|slot| *slot == crate::engine::SlotId::FIRST) {
        let folder = settings.worktrees.as_ref().map(|setting| slots_folder(repository, setting, &run.revision));
        run.worktrees = folder.map(|folder| folder.display().to_string());
    }
}

pub async fn assemble(
    checked: Checked,
    paths: Paths,
    mut file: StateFile,
    supervisor: Supervisor,
    mut locks: Vec<RunLock>,
    interrupt: &Interrupt,
) -> Result<Driver> {
    let Checked {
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
        ..
    } = checked;
    let journal = Rc::new(Journal::new(&paths, masker.clone()).printing_json(settings.json));
    let report: Rc<dyn Fn(Event)> = Rc::new({
        let journal = journal.clone();
        move |event| journal.record(event)
    });
    let git = repository.git.supervised_by(supervisor.clone(), interrupt.stop.clone());
    let folder = settings.tickets_folder();

    let mut stored = match succession {
        Succession::Resume(stored) => Some(*stored),
        Succession::First => file.forget_last_run().map(|()| None)?,
        Succession::Next(finished) => {
            let archive = store::archive(&paths, *finished)?;
            report(Event::note(None, format!("The last run is archived in {}", paths.shown(&archive))));
            None
        }
    };
    let resumed = stored.is_some();
    if let Some((opening, head)) = opening.as_ref().zip(status.head.as_ref()) {
        let mut state = super::new_state(&opening.branch, opening.carry_out(&git, head, &spec.title, &*report).await?);
        super::retired::rename_branches(&git, &opening.branch, &*report).await?;
        state.run.built = store::built_before(&paths);
        if graph.is_empty() {
            store::archive_tickets(&paths, &folder, &ticket_files)?;
            state.run.planning = Some(Work::default());
        }
        stored = Some(Stored { state, has_old_names: false, inherited: false, source: store::Source::Own });
    }
    let mut stored =
        stored.ok_or_else(|| Problem::new("HEAD has no commit to start from").hint("switch to a branch"))?;
    journal.open();
    let run = &mut stored.state.run;
    choose_slots_folder(&repository, &settings, run);
    run.spec = Some(spec.path.display().to_string());
    // A masked flag would be a wrong one, so flags that hold a secret are not remembered at all.
    run.flags = config::lasting_flags(&flags);
    if run.flags.iter().any(|flag| masker.mask(flag) != *flag) {
        run.flags.clear();
    }

    let guard = guard(&repository, &paths, false, journal.clone())?;
    let slots =
        Slots::new(&repository, git.guarded_by(guard.clone()), run, report.clone()).sparing(status.ignored.clone());
    if stored.has_old_names {
        store::migrate(&mut stored.state, &git, &slots, &*report).await?;
    }
    if stored.inherited {
        store::complete(&mut stored.state, &git, &paths, &slots).await?;
    }
    for slot in stored.state.run.unsettled.iter().filter(|slot| slots.exists(**slot)) {
        slots.clear_stale_locks(None, *slot).await?;
    }
    let facts = gather_facts(&git, &stored.state).await?;
    if let Some(damage) = super::is_recovered(&stored) {
        if !stored.state.lost_landings(&facts).is_empty() {
            let problem = Problem::new(format!("{damage}; its previous copy does not agree with git"));
            return Err(problem.hint("restore state.json, or retire the run with `implement-spec clean --forget`"));
        }
        report(Event::note(None, format!("state.json is recovered from its previous good copy ({damage})")));
    }

    let (mut state, policy) = (stored.state, policy(&settings, &roster, &repository, &supervisor));
    let priced = checked
        .probes
        .used
        .iter()
        .filter_map(|(entry, usage)| usage.cost.or_else(|| policy.cost_of(entry, usage.tokens)));
    state.run.probe_cost += priced.fold(0.0, |sum, cost| sum + cost);
    let (branch, landed) = (state.run.pr_branch.clone(), state.landed.len());
    report(Event::RunStarted { branch: branch.clone(), tickets: graph.len(), landed, resumed });
    let mut engine = Engine::new(state, graph.clone(), policy);
    engine.reconcile(&facts);
    settings.gate.iter().for_each(|gate| engine.use_gate(gate));
    for (entry, failure) in &checked.probes.failures {
        if !(probe::passes(failure) && engine.provider_failed(entry, failure, Timestamp::now())) {
            engine.pass_over(entry, &failure.message);
        }
    }
    checked.ignored_answers.into_iter().for_each(|why| report(Event::note(None, why)));
    for problem in checked.requests.into_iter().filter_map(|request| engine.steer(request).err()) {
        report(Event::note(None, format!("An answer is ignored: {problem}")));
    }

    let own_files = OwnFiles::new(&paths, folder.clone());
    let blocked = |file: &&String| {
        engine.state().tickets.values().any(|ticket| ticket.block().is_some() && ticket.file == **file)
    };
    let tickets = ticket_files.iter().filter(|file| !graph.is_empty() && !blocked(file)).map(|file| folder.join(file));
    let inputs = tickets.chain([spec.path.clone(), FILE_NAME.into()]).chain(settings.models.clone());
    own_files.guard(
        inputs.filter(|path| {
            status.ignored.iter().any(|ignored| path.starts_with(ignored)) || path.starts_with(".agent")
        }),
    )?;
    let scratch = tempfile::Builder::new().prefix("implement-spec-").tempdir().about(&std::env::temp_dir())?;
    let context = Context {
        environment: environment(&repository, &settings, &paths, &engine.state().run, scratch.path())?,
        _scratch: scratch,
        launcher: Launcher::new(&repository, &settings, Some(&engine.state().run), &supervisor, &masker)
            .reporting(report),
        protected: Protected::find(&settings, &git, &facts.tip).await?,
        forge: checks::forge(&repository, &settings, &supervisor),
        gate: settings.gate.clone().unwrap_or_default(),
        git: git.guarded_by(guard.clone()),
        names: Names::new(&branch),
        graph: RefCell::new(graph),
        prompts: Prompts::default(),
        services: RefCell::default(),
        diffs: RefCell::default(),
        stop: interrupt.stop.clone(),
        settings,
        repository,
        guard,
        slots,
        paths,
        journal,
        supervisor,
        masker,
        roster,
        spec,
        own_files,
    };
    file.open()?;
    if locks.len() > 1 {
        // Once the state names the run's own branch, the one that it set out from is free for other runs.
        file.save(engine.state())?;
        locks.remove(0);
    }
    Ok(Driver {
        context: Rc::new(context),
        engine,
        file,
        checkpoints: None,
        outlook: Default::default(),
        counted: Instant::now(),
        _locks: locks,
    })
}

pub fn environment(
    repository: &Repository,
    settings: &Settings,
    paths: &Paths,
    run: &Run,
    scratch: &Path,
) -> Result<Environment> {
    let job_config = paths.backup.join("jobs.gitconfig");
    store::write_private(&job_config, repository.job_config().as_bytes())?;
    let own: [(&str, PathBuf); 4] = [
        ("IMPLEMENT_SPEC_BASE", run.pr_branch.as_str().into()),
        ("IMPLEMENT_SPEC_ROOT", paths.root.clone()),
        ("IMPLEMENT_SPEC_RUN", run.revision.as_str().into()),
        ("PYTHONPYCACHEPREFIX", scratch.join("pycache")),
    ];
    let mut environment = job_environment(settings);
    environment.extend(own.map(|(name, value)| (name.into(), Some(value.into()))));
    environment.extend(
        repository.include_variables(&job_config).into_iter().map(|(name, value)| (name.into(), Some(value.into()))),
    );
    Ok(environment)
}

fn policy(settings: &Settings, roster: &Roster, repository: &Repository, supervisor: &Supervisor) -> Policy {
    let signed = |time| SignedDuration::try_from(time).unwrap_or(SignedDuration::MAX);
    Policy {
        parallel: settings.parallel,
        gate_jobs: settings.gate_jobs.unwrap_or(settings.parallel),
        eager: settings.eager,
        spare_first_slot: settings.launch.sandbox,
        slot_time: signed(slot_time(&repository.git)),
        push: settings.pushes(),
        forge: checks::forge(repository, settings, supervisor).is_some(),
        draft_on_block: settings.draft_on_block,
        only: settings.only,
        models: roster.models.clone(),
        second_opinion: roster.second_opinion.clone(),
        prices: settings.tables.prices.clone(),
        max_cost: settings.max_cost,
        deadline: settings.max_time.map(|time| Timestamp::now() + time),
        max_wait: signed(settings.max_wait),
        backoff: signed(settings.backoff),
    }
}

async fn gather_facts(git: &Git, state: &State) -> Result<Facts> {
    let (run, names) = (&state.run, Names::new(&state.run.pr_branch));
    let Some(tip) = git.resolve(&names.pr_ref()).await? else {
        let problem = Problem::new(format!("the PR branch {} is gone", run.pr_branch));
        return Err(problem.hint(format!(
            "put it back with `git branch {} {}`, or retire the run with `implement-spec clean --forget`",
            run.pr_branch, run.tip
        )));
    };
    let mut on_pr = git.commits_of(&[&tip, &format!("^{}", run.start)]).await?;
    if git.holds(&tip, &run.start).await? {
        on_pr.insert(run.start.clone());
    }
    let (mut branches, mut tests) = (BTreeMap::new(), HashSet::new());
    for branch in git.refs(&[&names.branches()]).await? {
        if let Some(Lane::Ticket(id)) = names.lane_of(&branch.name)
            && let Some(recorded) = state.tickets.get(&id).and_then(|ticket| ticket.work.tip.as_ref())
        {
            branches
                .insert(id, BranchFacts { holds_tip: git.holds(&branch.commit, recorded).await?, head: branch.commit });
        }
    }
    let mut facts = Facts { tip, on_pr, branches, tests: HashSet::new() };
    let lost = state.lost_landings(&facts);
    let in_doubt = state.tickets.iter().filter(|(id, it)| {
        lost.contains(id) || !(it.is_merged() || facts.branches.get(id).is_some_and(|it| it.holds_tip))
    });
    for commit in in_doubt.filter_map(|(_, ticket)| ticket.test_writer_sha.as_ref()) {
        tests.extend(git.resolve(commit).await?);
    }
    facts.tests = tests;
    Ok(facts)
}
