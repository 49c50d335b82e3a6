//! `--checkpoint`: a run that goes on in a fresh clone, on what stands for another machine.

use nix::sys::signal::Signal;

use crate::support::need;
use crate::support::project::{BRANCH, KEY, Project, Ran, wait_until};

const SHIP: [&str; 4] = ["--checkpoint", "--push", "--forge", "none"];
/// An agent CLI that fails, which stops the run with exit 4.
const FAILS: &str = "exit 1";

fn checkpoint() -> String {
    format!("refs/implement-spec/{KEY}/checkpoint")
}

fn on_origin(project: &Project, git: &str) -> String {
    project.sh(&format!("git -C ../origin.git {git}"))
}

fn checkpoints(project: &Project) -> String {
    on_origin(project, "for-each-ref --format='%(refname)' refs/implement-spec")
}

/// Every path, text and message that origin has.
fn all_of_origin(project: &Project) -> String {
    on_origin(project, "log --all -m -p --format=%B")
}

fn run(project: &Project) -> Ran {
    project.run(&SHIP)
}

/// Goes on in a shallow clone at another path, on the default branch, with no tickets.
fn clone_as(project: &mut Project, name: &str) {
    project.sh(&format!("git clone -q --depth 1 'file://{}/origin.git' ../{name}", project.root.display()));
    project.repo = project.root.join(name);
}

fn new_machine(project: &mut Project, name: &str) {
    clone_as(project, name);
    project.sh(&format!("git switch -qc {BRANCH}"));
}

fn move_main(project: &Project) {
    project.sh("git clone -q ../origin.git ../mover && cd ../mover && echo new >upstream && git add -A && git commit -qm upstream && git push -q");
}

#[test]
fn work_in_two_slots_goes_from_one_shallow_clone_to_another() {
    let mut project = Project::new(0);
    project.sh("git commit -q --allow-empty -m second && git push -q origin HEAD:main");
    new_machine(&mut project, "first");
    project.ticket(1, "None", "").ticket(2, "01", "").ticket(3, "01", "");
    project.executable(".git/hooks/pre-push", "#!/bin/sh\nexit 1\n");
    let half = "commit early$lane x; echo half >wip$lane; echo edited >>early$lane; rm -f gone$lane; signal $lane; await never";
    project.script("01.implementer", "echo x >gone02; usual");
    project.script("02.implementer.1", half).script("03.implementer.1", half);
    let running = project.start(&[&SHIP[..], &["--worktrees", "../slots"]].concat());
    ["02", "03"].iter().for_each(|lane| project.wait_for(lane));
    running.send(Signal::SIGTERM);
    running.finish().exits(130);
    let files = on_origin(&project, &format!("ls-tree -r --name-only {}", checkpoint()));
    assert!(files.contains("records/01/reviewer-0.json") && !files.contains(".log") && !files.contains("prompt"));
    project.sh("rm -rf ../slots");

    move_main(&project);
    new_machine(&mut project, "second");
    let finds_it =
        "[ -n \"$(git status --porcelain wip$lane)\" ] && [ -e \"$RIG/prepared$IMPLEMENT_SPEC_SLOT\" ] && usual";
    project.script("any.implementer.2", finds_it).write(project.rig.join("prepared1"), "");
    let prepare = format!("touch '{}'/prepared$IMPLEMENT_SPEC_SLOT", project.rig.display());
    project.run(&[&SHIP[..], &["--prepare", &prepare]].concat()).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
    for lane in ["02", "03"] {
        assert_eq!(project.roles(lane), "test-writer implementer implementer reviewer");
        assert!(project.prompt(&format!("{lane}.implementer.2")).contains("was interrupted"));
        assert_eq!(project.landed(&format!("wip{lane}")).as_deref(), Some("half"));
        assert_eq!(project.landed(&format!("early{lane}")).as_deref(), Some("x\nedited"));
    }
    assert_eq!((project.landed("gone02"), project.landed("upstream").as_deref()), (None, Some("new")));
    assert_eq!(project.subjects().len(), 3);
    assert!(!project.root.join("slots").exists() && project.ledger().matches("Picked up").count() == 1);
    assert_eq!(
        (checkpoints(&project), on_origin(&project, "rev-parse feat/x")),
        (String::new(), project.sh("git rev-parse HEAD"))
    );
}

#[test]
fn a_machine_that_vanishes_after_a_report_does_not_pay_for_it_again() {
    let mut project = Project::new(2);
    project.script("01.implementer", "usual; signal reported; await never");
    project.script("02.test-writer", "await reported; usual").script("02.implementer.1", "await never");
    let running = project.start(&SHIP);
    let has_report =
        format!("git -C ../origin.git cat-file -e {}:records/01/implementer-0.json && echo yes; true", checkpoint());
    let has_tests =
        format!("git -C ../origin.git cat-file -e {}:records/02/test-writer-0.json && echo yes; true", checkpoint());
    wait_until("the reports on origin", || {
        let slots = project.sh(&format!("git -C ../origin.git show {}:manifest.json; true", checkpoint()));
        project.sh(&has_report) == "yes" && project.sh(&has_tests) == "yes" && slots.contains(r#""lane":"01""#)
    });
    wait_until("ticket 02's implementer", || project.roles("02") == "test-writer implementer");
    drop(running);
    new_machine(&mut project, "second");
    run(&project).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
}

#[test]
fn on_the_default_branch_the_run_is_found_by_its_spec_even_at_its_end() {
    let mut project = Project::new(1);
    project.sh("git switch -q main");
    project.write("spec.md", "# Import things\n").script("final.final-reviewer.1", "finding critical Wrong; report");
    project.script("final.fixer.1", "commit one x; echo half >two; exit 1").script("final.fixer.2", FAILS);
    run(&project).exits(4);
    let recovery = project.sh("git rev-parse refs/implement-spec/spec%2Fimport-things/recovery");

    clone_as(&mut project, "second");
    project.write("spec.md", "# Import things\n").write("mine", "x");
    run(&project).exits(3).says("uncommitted changes: mine");
    project.sh("rm mine");
    project.script("final.fixer.3", "list_head; usual");
    run(&project).exits(0);
    assert_eq!(project.sh("git rev-parse refs/implement-spec/spec%2Fimport-things/recovery"), recovery);
    assert_eq!(on_origin(&project, "show spec/import-things:two"), "half");
    assert_eq!(project.roles("final"), "final-reviewer fixer fixer fixer final-reviewer pr-writer");
}

#[test]
fn a_merge_in_the_train_and_a_draft_outlast_their_machines() {
    let mut project = Project::new(2);
    project.ticket(3, "01, 02", "").script("any.implementer", "meet 01 02; usual");
    project.script("03.implementer.1", "commit early x; give_up 'cannot be done'");
    let merge = r#"[ ! -e src/01.code ] || [ ! -e src/02.code ] || ! mkdir "$RIG/signals/merge" || tail -f /dev/null"#;
    let flags = [&SHIP[..], &["--draft-on-block"]].concat();
    let running = project.gate_also(merge).start(&flags);
    project.wait_for("merge");
    running.send(Signal::SIGINT);
    running.finish().exits(130);
    let candidate = project.state()["run"]["train"].as_array().unwrap().last().unwrap()["merge"]["commit"].clone();

    move_main(&project);
    new_machine(&mut project, "second");
    project.run(&flags).exits(1);
    assert_eq!(project.state()["run"]["landed"][1][1], candidate);
    let draft = on_origin(&project, "rev-parse feat/x");

    new_machine(&mut project, "third");
    project.ticket(3, "01, 02", "**Suspicions:** reworded").run(&flags).exits(0);
    assert_eq!((on_origin(&project, "rev-parse feat/x^"), checkpoints(&project)), (draft, String::new()));
    assert_eq!(project.roles("03"), "test-writer implementer implementer reviewer");
    assert_eq!(project.roles("02"), "test-writer implementer reviewer");
}

#[test]
fn a_second_machine_takes_over_and_the_first_is_refused() {
    let mut project = Project::new(1);
    project.script("01.implementer.1", "signal first; await go; commit stale 'of the first'; usual");
    let (first, running) = (project.repo.clone(), project.start(&SHIP));
    project.wait_for("first");
    let state = format!("git -C ../origin.git show {}:state.json; true", checkpoint());
    wait_until("the checkpoint", || project.sh(&state).contains(r#""phase":"implement""#));
    let taken_at = on_origin(&project, &format!("rev-parse {}", checkpoint()));

    new_machine(&mut project, "second");
    project.script("final.final-reviewer.1", FAILS).script("final.final-reviewer.2", FAILS);
    run(&project).exits(4);
    on_origin(&project, &format!("merge-base --is-ancestor {taken_at} {}", checkpoint()));
    project.repo = first;
    // The first machine hears of it only once it has landed its own work.
    let slow = "#!/bin/sh\nuntil grep -q '\"phase\":\"merged' .agent/implement/state.json; do sleep 0.01; done\nexec git receive-pack \"$@\"\n";
    project
        .executable(project.rig.join("slow"), slow)
        .sh("git config --global remote.origin.receivepack \"$RIG/slow\"");
    project.signal("go");
    running.finish().exits(3).says("another machine is running feat/x");
    assert_eq!(on_origin(&project, "branch --list feat/x"), "");

    // Its own state is the older one now.
    project.sh("git config --global --unset remote.origin.receivepack");
    let calls = project.roles("01");
    run(&project).exits(0);
    assert!(project.roles("01") == calls && project.landed("stale").is_none() && project.salvaged("of the first"));
}

#[test]
fn a_state_that_went_on_without_checkpoints_outranks_origins() {
    let project = Project::new(1);
    project.script("01.implementer", FAILS);
    run(&project).exits(4);
    project.clear_scripts().run(&[]).exits(0);
    let calls = project.roles("01");
    run(&project).exits(0);
    assert_eq!((project.roles("01"), checkpoints(&project)), (calls, String::new()));
}

#[test]
fn a_runner_that_keeps_its_clone_and_cleans_it_resumes_with_a_persons_commit() {
    let project = Project::new(1);
    project.ticket(2, "01", "").script("02.implementer", "echo half >wip; exit 1");
    run(&project).exits(4);
    project.sh(
        "git clean -qffdx && git switch -qf --detach main && echo x >theirs && git add -A && git commit -qm theirs",
    );
    project.sh("git push -q origin HEAD:refs/heads/feat/x && git switch -q --detach main");
    project.clear_scripts().run(&[&SHIP[..], &["--branch", BRANCH]].concat()).exits(0);
    assert_eq!(on_origin(&project, "show feat/x:wip feat/x:theirs"), "half\nx");
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
}

#[test]
fn the_checkpoint_of_another_spec_is_kept_aside() {
    let mut project = Project::new(1);
    project.script("01.implementer", FAILS);
    run(&project).exits(4);
    let old = on_origin(&project, &format!("rev-parse {}", checkpoint()));
    new_machine(&mut project, "second");
    project.write("spec.md", "# Something else\n").ticket(1, "None", "");
    run(project.clear_scripts()).exits(0);
    assert_eq!(project.roles("01").matches("test-writer").count(), 2);
    assert_eq!(checkpoints(&project), format!("refs/implement-spec/{KEY}/superseded/{}", &old[..7]));
}

#[test]
fn no_credential_secret_log_or_ignored_file_ever_reaches_origin() {
    let mut project = Project::new(1);
    project.env.push(("SERVICE_API_KEY".into(), "made-up-service-value".into()));
    project.write(".gitignore", ".agent/\n*.local\n").write("mine.local", "ignored-text").sh("git commit -qam ignore");
    project.ticket(2, "01", "").ticket(3, "02", "");
    let commits =
        "echo in-dot-env >.env; commit dump $SERVICE_API_KEY; git commit -q --allow-empty -m \"key $SERVICE_API_KEY\"";
    project.script(
        "01.implementer",
        &format!("{commits}; rm dump; concerns=\\\"$SERVICE_API_KEY\\\"; echo in-a-log; usual"),
    );
    project.script("01.fixer", "rm .env; usual");
    project.script("02.implementer", "echo in-dot-env >.env.prod; usual").script("02.fixer", FAILS);
    run(&project).exits(4);

    new_machine(&mut project, "second");
    project.write("mine.local", "ignored-text").sh("echo '*.local' >>.git/info/exclude");
    let leaves = "rm -f .gitignore; : >\"$(git rev-parse --git-path info/exclude)\"; echo in-dot-env >id_rsa; env >dump; echo half >wip; exit 1";
    project.script("03.implementer", leaves);
    project.run(&[&SHIP[..], &["--parallel", "1"]].concat()).exits(4);
    assert_eq!(project.roles("01"), "test-writer implementer fixer reviewer");
    assert_eq!(project.roles("02"), "test-writer implementer fixer fixer reviewer");
    let all = all_of_origin(&project);
    for text in ["in-dot-env", "made-up-service-value", "in-a-log", "ignored-text", "b/.agent/"] {
        assert!(!all.contains(text), "{text} is on origin");
    }
    assert!(all.contains("+half") && all.contains("key [masked]"));
}

#[test]
fn a_persons_credential_file_or_a_refusing_origin_stops_the_run() {
    let project = Project::new(1);
    project.script("01.implementer", FAILS).write(".env", "x").sh("git add -A && git commit -qm mine");
    run(&project).exits(3).says("holds the credential file .env");
    assert_eq!(checkpoints(&project), "");

    let project = Project::new(1);
    project.executable("../origin.git/hooks/pre-receive", "#!/bin/sh\necho only branches >&2; exit 1\n");
    project.run(&["--checkpoint"]).exits(3).says("only branches");
}

#[test]
fn an_outage_is_ridden_out_and_a_hanging_origin_does_not_hold_the_exit() {
    let project = Project::new(1);
    let once = "#!/bin/sh\nmkdir ../rig/failed 2>/dev/null || exit 0\nkill -9 $PPID\n";
    project.executable("../origin.git/hooks/pre-receive", once).script("01.implementer", FAILS);
    project.run(&["--checkpoint", "--backoff", "0.0001"]).exits(4);
    assert!(project.ledger().contains("is tried again") && checkpoints(&project) == checkpoint());

    project.executable("../origin.git/hooks/pre-receive", "#!/bin/sh\nexec tail -f /dev/null\n");
    project.run(&["--checkpoint", "--max-wait", "0.001"]).exits(4);
    assert!(project.ledger().contains("did not reach origin in time"));
}

#[test]
fn large_files_arrive_with_the_checkpoint() {
    if need("git-lfs").is_none() {
        return;
    }
    let mut project = Project::new(1);
    project.sh("git lfs install && git lfs track '*.bin' && git add -A && git commit -qm lfs");
    project.sh(&format!("git remote set-url origin 'file://{}/origin.git'", project.root.display()));
    project.script("01.implementer", "echo large >a.bin; exit 1");
    run(&project).exits(4);
    new_machine(&mut project, "second");
    run(project.clear_scripts()).exits(0);
    assert!(project.read("a.bin") == "large\n" && project.landed("a.bin").unwrap().contains("git-lfs"));
}

#[test]
fn an_isolated_run_goes_on_from_its_draft_and_is_promoted_onto_a_main_that_moved() {
    let mut project = Project::new(2);
    let flags = [&SHIP[..], &["--isolate", "--draft-on-block"]].concat();
    project.script("02.implementer.1", "give_up cannot").run(&flags).exits(1);
    move_main(&project);
    project.sh("git clone -q ../origin.git ../second");
    project.repo = project.root.join("second");
    project.ticket(1, "None", "").ticket(2, "None", "**Suspicions:** edited").run(&flags).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
    project.cli(&["promote", "--rebase"]).exits(0);
    project.sh("test -e upstream && test -e src/01.code && test -e src/02.code");
}

#[test]
fn a_discarded_run_does_not_come_back_from_origin() {
    let project = Project::new(1);
    project.run(&["--isolate", "--checkpoint"]).exits(0);
    project.cli(&["discard"]).exits(0);
    assert_eq!(checkpoints(&project), "");
}
