//! The removal routine, through the end of a run and through `clean`.

use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::project::{BRANCH, KEY, Project};

const SLOT: &str = ".agent/worktrees/slot-2";
const MARKER: &str = ".git/worktrees/slot-2/implement-spec-owner.json";

/// Two tickets whose implementers work at the same time, so that slot 2 is made.
pub fn side_by_side() -> Project {
    let project = Project::new(2);
    project.script("any.implementer", "meet 01 02; usual");
    project
}

/// A finished run that has kept slot 2, and the slot's path.
fn kept(project: Project, args: &[&str]) -> (Project, PathBuf) {
    project.run(&[&["--keep-slots"], args].concat()).exits(0);
    let slot = project.repo.join(SLOT);
    assert!(slot.join("spec.md").exists());
    (project, slot)
}

/// A run that was interrupted while both implementers worked, after they did `first`.
fn interrupted(first: &str) -> Project {
    let project = Project::new(2);
    project.script("any.implementer.1", &format!("{first}\nsignal $lane; await never"));
    let running = project.start(&[]);
    ["01", "02"].iter().for_each(|lane| project.wait_for(lane));
    running.send(Signal::SIGTERM);
    running.finish().exits(130);
    project.clear_scripts();
    project
}

pub fn with_submodule(project: Project) -> Project {
    project.sh("git config --global protocol.file.allow always && git submodule -q add ../origin.git lib && git commit -qm lib");
    project
}

fn audit(project: &Project) -> Vec<Value> {
    project.read(".git/implement-spec/removals.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn events(project: &Project) -> Vec<String> {
    audit(project).iter().map(|line| line["event"].as_str().unwrap().to_owned()).collect()
}

pub fn worktrees(project: &Project) -> usize {
    project.sh("git worktree list").lines().count()
}

/// A process that has ended counts as gone before anyone has waited for it.
fn is_alive(project: &Project, pid: &str) -> bool {
    project.sh(&format!("ps -o stat= -p {pid} || true")).trim().chars().next().is_some_and(|state| state != 'Z')
}

#[test]
fn a_successful_run_tears_down_ends_services_removes_and_audits() {
    let project = side_by_side();
    let rig = project.rig.display();
    let prepare = format!("sleep 1000 >/dev/null 2>&1 & echo $! >'{rig}/service'");
    let teardown = format!(
        "kill -0 $(cat '{rig}/service') && echo $IMPLEMENT_SPEC_SLOT $IMPLEMENT_SPEC_ROOT $PWD ${{IMPLEMENT_SPEC_PORT:+port}} >>'{rig}/down'"
    );
    project.run(&["--prepare", &prepare, "--teardown", &teardown]).exits(0);
    let (root, slot) = (project.repo.display(), project.repo.join(SLOT));
    assert!(project.read(project.rig.join("down")).contains(&format!("2 {root} {} port\n", slot.display())));
    assert!(!slot.exists() && worktrees(&project) == 1);
    assert!(!is_alive(&project, project.read(project.rig.join("service")).trim()));
    assert_eq!(project.state()["run"]["slots"], serde_json::json!([1]));
    let lines: Vec<_> = audit(&project).into_iter().filter(|line| line["path"] == slot.to_str().unwrap()).collect();
    assert_eq!(lines.iter().map(|line| &line["event"]).collect::<Vec<_>>(), ["attempt", "removed"]);
    for line in lines {
        assert_eq!(
            (&line["owner"]["run"], &line["owner"]["pr_branch"]),
            (&project.state()["run"]["revision"], &BRANCH.into())
        );
        assert!(line["time"].is_string() && line["reason"] == "the run is finished" && line.get("branch").is_some());
    }
}

#[test]
fn each_kind_of_work_keeps_a_slot_until_force_has_salvaged_it() {
    let (project, slot) = kept(side_by_side(), &[]);
    let in_slot = |line: &str| project.sh(&format!("cd {SLOT} && {line}"));
    project.sh("git config status.showUntrackedFiles no && echo cache >>.git/info/exclude");
    let cases = [
        ("echo x >note", "untracked files (note)", "rm note"),
        ("echo x >>shared.txt", "(shared.txt)", "git checkout -q shared.txt"),
        ("git commit -q --allow-empty -m mine", "commits on no other ref", "git reset -q --hard HEAD~"),
        (
            "git switch -qc mine && git commit -q --allow-empty -m mine",
            "commits on no other ref",
            "git switch -qd HEAD~",
        ),
        ("git init -q cache && git -C cache commit -q --allow-empty -m x", "the repository cache", "rm -rf cache"),
        ("git update-index --skip-worktree spec.md && echo skipped-work >>spec.md", "(spec.md)", "true"),
        ("git update-index --assume-unchanged shared.txt && echo assumed-work >>shared.txt", "shared.txt", "true"),
    ];
    for (make, reason, undo) in cases {
        in_slot(make);
        project.cli(&["clean"]).exits(1).says(&format!("Kept {SLOT}: it has")).says(reason).says("clean --force");
        assert!(audit(&project).iter().any(|line| line["why"].as_str().is_some_and(|why| why.contains(reason))));
        in_slot(undo);
    }
    in_slot(
        "echo committed-work >a && git add a && git commit -qm a && echo staged-work >b && git add b && echo loose-work >b",
    );
    in_slot("mkdir deep && git init -q deep/clone && echo nested-work >deep/clone/file");
    let lines = audit(&project).len();
    project.cli(&["clean", "--force", "--dry-run"]).exits(0).says(&format!("Would salvage and remove {SLOT}"));
    project.cli(&["--dry-run", "clean"]).exits(0).says(&format!("Would keep {SLOT}"));
    assert!(slot.exists() && audit(&project).len() == lines && !project.salvaged("loose-work"));

    project.cli(&["clean", "--force"]).exits(0).says("/salvage/").says(&format!("Removed {SLOT}"));
    assert!(!slot.exists());
    for work in ["skipped-work", "assumed-work", "committed-work", "loose-work"] {
        assert!(project.salvaged(work), "{work}");
    }
    assert_eq!(project.sh("cat .agent/worktrees/set-aside/*/deep/clone/file"), "nested-work");
    assert!(project.ledger().contains(&format!("refs/implement-spec/{KEY}/salvage/")));

    let listing = project.cli(&["salvage"]).exits(0).says("Uncommitted changes in slot-2").stdout;
    project.sh(listing.lines().find(|line| line.contains("git worktree add")).unwrap());
    assert_eq!(project.sh("cd ../salvaged-* && cat b && git show HEAD^2:b"), "loose-work\nstaged-work");
}

#[test]
fn no_force_overrides_a_guard() {
    let (project, slot) = kept(side_by_side(), &[]);
    let marker = project.read(MARKER);
    let revision = project.state()["run"]["revision"].as_str().unwrap().to_owned();
    project.write(project.rig.join("marker"), &marker);
    let restore = format!("cp \"$RIG/marker\" {MARKER}");
    let lock = format!(".git/implement-spec/{KEY}.lock");
    let cases = [
        (format!("rm {MARKER}"), 0, "no ownership marker", restore.clone()),
        (format!("echo '{{' >{MARKER}"), 0, "no ownership marker", restore.clone()),
        (format!("sed s/{revision}/other/ \"$RIG/marker\" >{MARKER}"), 0, "belongs to another run", restore),
        (
            format!("git worktree lock --reason 'on a stick' {SLOT}"),
            1,
            "locked: on a stick",
            format!("git worktree unlock {SLOT}"),
        ),
        (
            format!("git worktree move {SLOT} ../moved"),
            1,
            "outside the slots folder",
            format!("git worktree move ../moved {SLOT}"),
        ),
        (
            format!("mv {SLOT} ../real && ln -s ../../../real {SLOT}"),
            0,
            "symbolic link",
            format!("rm {SLOT} && mv ../real {SLOT}"),
        ),
        (
            format!("git worktree add -q --detach {SLOT}/.agent/inner"),
            1,
            "lies inside it",
            format!("git worktree remove {SLOT}/.agent/inner"),
        ),
        (format!("mv {SLOT}/.git ../pointer"), 1, "could not be checked", format!("mv ../pointer {SLOT}/.git")),
    ];
    for (make, code, reason, undo) in cases {
        project.sh(&make);
        let ran = project.cli(&["clean", "--force"]).says(reason);
        assert!(reason == "symbolic link" || ran.code == Some(code), "{reason}: {ran:?}");
        project.sh(&undo);
        assert!(slot.join("spec.md").exists(), "{reason}");
    }
    let held = std::fs::File::open(project.repo.join(lock)).unwrap();
    held.lock().unwrap();
    project.cli(&["clean", "--force"]).exits(3).says(&format!("Kept {SLOT}: another driver runs on {BRANCH}"));
    project.cli(&["clean", "--forget"]).exits(3).says("another driver runs");
    held.unlock().unwrap();

    project.cli(&["--teardown", "echo no docker; false", "clean"]).exits(1).says("--teardown failed").says("no docker");
    project.cli(&["--teardown", "touch late", "clean"]).exits(1).says("(late)");
    project.cli(&["--teardown", "rm late", "clean"]).exits(1).says("(late)");
    project.cli(&["--teardown", "git worktree lock .", "clean", "--force"]).exits(1).says("git has it locked");
    project.sh(&format!("git worktree unlock {SLOT} && cp -R {SLOT} .agent/worktrees/slot-7"));

    // An audit that cannot be written changes nothing, and a copy of a slot is not the slot.
    project.sh("cd .git/implement-spec && rm removals.jsonl && mkdir removals.jsonl");
    project.cli(&["clean", "--force"]).exits(0).says("slot-7: it has no ownership marker");
    assert!(!slot.exists() && project.repo.join(".agent/worktrees/slot-7/late").exists());
}

#[test]
fn a_refusal_of_git_keeps_the_slot_and_a_failure_midway_is_partial() {
    let (project, slot) = kept(side_by_side(), &[]);
    let git = which::which("git").unwrap();
    let git_that = |removes: &str| {
        let script = format!(
            "#!/bin/sh\ncase \"$*\" in *'worktree remove'*) {removes};; esac\nexec '{}' \"$@\"\n",
            git.display()
        );
        project.executable(project.rig.join("bin/git"), &script);
    };
    // Each does something to the slot in the instant before the real git runs.
    git_that(&format!("touch {SLOT}/last-moment"));
    project.cli(&["clean"]).exits(1).says("Kept").says("contains modified or untracked files");
    project.sh(&format!("rm {SLOT}/last-moment"));
    git_that("kill -9 $$");
    project.cli(&["clean"]).exits(1).says("Only partly removed");
    assert!(slot.exists() && project.state()["run"]["slots"].as_array().unwrap().contains(&2.into()));
    assert!(events(&project).contains(&"partial".to_owned()));

    git_that("true");
    project.sh("rm .git/worktrees/slot-2/gitdir");
    project.cli(&["clean"]).exits(0).says(&format!("Removed {SLOT}"));
    assert!(!slot.exists() && !project.repo.join(".git/worktrees/slot-2").exists());
}

#[test]
fn only_the_runs_own_processes_are_ended_and_a_landed_branch_goes() {
    let (project, slot) = kept(side_by_side(), &[]);
    project.sh(&format!("git -C {SLOT} switch -qc ticket/{KEY}/02 {BRANCH}"));
    let revision = project.state()["run"]["revision"].as_str().unwrap().to_owned();
    let start = |run: &str| {
        let line = format!(
            "cd {SLOT}; IMPLEMENT_SPEC_RUN={run} sh -c ': >\"$RIG/signals/{run}\"; exec sleep 1000' >/dev/null 2>&1 & echo $!"
        );
        let pid = project.sh(&line);
        project.wait_for(run);
        pid
    };
    let (ours, theirs) = (start(&revision), start("an-editor"));
    let ran = project.cli(&["clean"]);
    let alive = [&ours, &theirs].map(|pid| is_alive(&project, pid));
    kill(Pid::from_raw(theirs.parse().unwrap()), Signal::SIGKILL).unwrap();
    ran.exits(0);
    assert_eq!(alive, [!cfg!(target_os = "linux"), true]);
    assert!(!slot.exists() && project.sh("git branch --list 'ticket/*'").is_empty());
    project.cli(&["clean"]).exits(0).says("There is no slot to remove");
}

#[test]
fn work_in_a_submodule_is_work_even_when_only_its_reflog_has_it() {
    let (project, slot) = kept(with_submodule(side_by_side()), &[]);
    project.cli(&["clean", "--dry-run"]).says(&format!("Would remove {SLOT}"));
    let in_lib = |line: &str| project.sh(&format!("cd {SLOT}/lib && {line}"));
    project.sh("git config submodule.lib.ignore all");
    in_lib("echo inner-commit >a && git add a && git commit -qm a && git switch -qd HEAD~");
    project.cli(&["clean"]).exits(1).says("the only copy of commit");
    in_lib("echo inner-edit >b");
    project.cli(&["clean"]).exits(1).says("changes in the submodule lib (b)");
    project.cli(&["clean", "--force"]).exits(0);
    assert!(!slot.exists() && project.salvaged("inner-commit") && project.salvaged("inner-edit"));
}

#[test]
fn a_slot_whose_folder_is_gone_loses_its_entry_but_not_its_commits() {
    let (project, _) = kept(side_by_side(), &[]);
    project.sh(&format!("(cd {SLOT} && echo last-copy >a && git add a && git commit -qm a) && rm -rf {SLOT}"));
    project.cli(&["clean"]).exits(1).says("commits on no other ref");
    project.cli(&["clean", "--force"]).exits(0);
    assert!(worktrees(&project) == 1 && project.salvaged("last-copy"));
}

#[test]
fn slots_on_a_disk_that_is_away_are_kept() {
    let project = side_by_side();
    project.run(&["--keep-slots", "--worktrees", "../disk"]).exits(0);
    project.sh("mv ../disk ../away");
    project.cli(&["clean"]).exits(1).says("may not be mounted");
    project.sh("mv ../away ../disk");
    project.cli(&["clean"]).exits(0).says("Removed");
    assert_eq!(worktrees(&project), 1);
}

#[test]
fn an_unfinished_run_resumes_after_a_forced_clean() {
    let project = interrupted("echo half-$IMPLEMENT_SPEC_SLOT >wip$lane");
    project.cli(&["clean", "--force"]).exits(0).says("This checkout stays on ticket/");
    assert!(project.salvaged("half-2") && worktrees(&project) == 1);
    assert_eq!(project.sh("cat wip0*; git branch --list 'ticket/*' | grep -c ticket"), "half-1\n2");
    project.cli(&[]).exits(0).says("2 of 2 tickets landed");
    assert_eq!(project.roles("02"), "test-writer implementer implementer reviewer");
}

#[test]
fn after_forget_the_next_spec_starts_and_the_old_branches_and_slots_survive() {
    let project = interrupted("");
    let facts = "git for-each-ref; git worktree list; git status -sb";
    let before = project.sh(facts);
    project.cli(&["clean", "--forget", "--dry-run"]).exits(0).says("Would retire");
    project.cli(&["clean", "--forget"]).exits(0).says(&format!("git switch {BRANCH}"));
    assert!(project.sh(facts) == before && !project.repo.join(".agent/implement").exists());
    project.cli(&["clean", "--forget"]).exits(0).says("no run to retire");

    project.cli(&["clean"]).exits(1).says("commits on no other ref").says(&format!("back on {BRANCH}"));
    project.write("next.md", "# Next\n").script("any.implementer", "meet 01 02; usual");
    project.run(&["--spec", "next.md"]).exits(0);
    assert_eq!(
        project.sh("git for-each-ref --format='%(subject)' refs/heads/retired"),
        "test-writer 01\ntest-writer 02"
    );
    assert!(project.repo.join(SLOT).exists() && worktrees(&project) == 2);
    project.cli(&["clean", "--force"]).exits(0);
    assert_eq!(worktrees(&project), 1);
}

#[test]
fn retiring_a_run_closes_its_questions() {
    let project = Project::new(1);
    project.script("01.implementer", "give_up 'locked test contradicts spec: it does'").run(&[]).exits(2);
    project.cli(&["clean", "--forget"]).exits(0);
    let archived: Value = serde_json::from_str(&project.sh("cat .agent/archive/*/state.json")).unwrap();
    assert_eq!(archived["run"]["questions"][0]["closed"], true);
    project.cli(&["answer", "01-locked-test-1=overrule-test"]).exits(3).says("has no run");
}

#[test]
fn the_python_drivers_slots_go_only_if_its_state_names_them() {
    let project = Project::new(1);
    project.sh(&format!("git worktree add -q --detach {SLOT} && git worktree add -q --detach .agent/worktrees/slot-3"));
    let run = format!(r#""revision": "r", "pr_branch": "{BRANCH}", "start": "{}""#, project.sh("git rev-parse HEAD"));
    let state = format!(r#"{{"run": {{{run}}}, "tickets": {{"01": {{"phase": "test-writer", "slot": 2}}}}}}"#);
    project.write(".agent/implement/state.json", &state);
    project.cli(&["clean"]).exits(0).says(&format!("Removed {SLOT}")).says("slot-3: it has no ownership marker");
    assert_eq!(project.read(".agent/implement/state.json"), state);
    project.run(&[]).exits(0);
}

#[test]
fn a_live_runs_slots_are_kept() {
    let project = Project::new(2);
    project.script("any.implementer", "meet 01 02; signal working; await go; usual");
    let running = project.start(&[]);
    project.wait_for("working");
    project.cli(&["clean", "--dry-run"]).exits(0).says(&format!("Would keep {SLOT}: another driver"));
    project.cli(&["clean", "--force"]).exits(3).says(&format!("Kept {SLOT}: another driver"));
    project.signal("go");
    running.finish().exits(0);
    assert_eq!(worktrees(&project), 1);
}

#[test]
fn a_git_that_hangs_is_cut_off_and_the_slot_is_not_deleted_by_hand() {
    let (project, slot) = kept(side_by_side(), &[]);
    let git = which::which("git").unwrap();
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *'worktree remove'*) exec sleep 1000;; esac\nexec '{}' \"$@\"\n",
        git.display()
    );
    project.executable(project.rig.join("bin/git"), &script);
    project.cli(&["clean"]).exits(1).says("timed out");
    assert!(slot.join("spec.md").exists() && !events(&project).contains(&"removed".to_owned()));
}

#[test]
fn a_slot_at_a_commit_from_before_an_earlier_tidy_holds_no_work() {
    let project = Project::new(3);
    project.script("any.implementer", "meet 01 02 03; usual").run(&["--keep-slots", "--parallel", "3"]).exits(0);
    project.clear_scripts().ticket(4, "None", "").run(&["--parallel", "1"]).exits(0);
    assert_eq!(project.sh("ls .agent/worktrees"), "", "{}", project.ledger());
}
