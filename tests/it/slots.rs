//! Slots: whose they are, what a new one has, and what is never lost in one.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use crate::removal::{side_by_side, with_submodule, worktrees};
use crate::support::need;
use crate::support::project::{BINARY, BRANCH, KEY, Project};

/// Everything about the user's ignored files that a commit would not keep.
const IGNORED: &str =
    "ls -li conf/local.ini data/a.csv data/b.csv | awk '{print $1, $2, $NF}'; cat conf/local.ini data/*.csv";

/// One slot, with ignored files of the user's in it.
fn with_ignored_files() -> (Project, String) {
    let project = Project::new(1);
    project.write(".gitignore", ".agent/\nlocal.ini\ndata/\n").sh("git commit -qam rules");
    project.write("conf/local.ini", "mine\r\n").write("data/a.csv", "a\n").write("data/b.csv", "b\n");
    let before = project.sh(&format!("chmod 600 conf/local.ini; {IGNORED}"));
    (project, before)
}

fn upstream_adds(project: &Project, path: &str) {
    project.sh(&format!(
        "git clone -q ../origin.git ../other && cd ../other && mkdir -p $(dirname {path}) && echo theirs >{path} && \
         git add -A && git commit -qm theirs && git push -q"
    ));
}

#[test]
fn what_is_in_a_slots_way_is_left_alone_and_an_empty_folder_is_reused() {
    let project = side_by_side();
    project.write(".agent/worktrees/slot-2/mine", "mine");
    project.sh("git worktree add -q --detach .agent/worktrees/slot-3 && mkdir .agent/worktrees/slot-4");
    project.run(&["--keep-slots"]).exits(0);
    assert!(project.calls().iter().any(|call| call.folder.ends_with("slot-4")));
    assert!(project.ledger().contains("slot-2 holds files that are not this run's"));
    assert!(project.ledger().contains("slot-3 is a worktree that this run did not make"));
    assert_eq!(project.sh("cd .agent/worktrees; ls slot-2; git -C slot-3 log --format=%s"), "mine\nbase");
    assert_eq!(project.sh("cd .agent/worktrees/slot-4; git status -s --ignored; git clean -ndx"), "");
    let marker = project.read(".git/worktrees/slot-4/implement-spec-owner.json");
    assert!(
        [project.state()["run"]["revision"].as_str().unwrap(), BRANCH, "time"].iter().all(|it| marker.contains(it))
    );
}

#[test]
fn a_link_no_commit_and_no_repository_are_refused_with_nothing_written() {
    let project = Project::new(2);
    project.run(&["--dry-run"]).exits(0);
    assert!(worktrees(&project) == 1 && !project.repo.join(".agent/worktrees").exists());
    project.sh("mkdir ../elsewhere .agent/worktrees && ln -s ../../../elsewhere .agent/worktrees/slot-2");
    project.run(&[]).exits(3).says("symbolic link");
    project.sh("rmdir ../elsewhere && rm -rf .git .agent/worktrees");
    project.run(&[]).exits(3).says("not inside a git worktree");
    project.sh("git init -q");
    project.run(&[]).exits(3).says("no commit yet");
    project.run(&["--isolate"]).exits(3).says("no commit yet");
    assert!(project.calls().is_empty() && !project.repo.join(".agent/implement").exists());
}

#[test]
fn new_slots_have_submodules_included_files_and_their_own_variables() {
    let project = with_submodule(side_by_side());
    project.write(".worktreeinclude", "*.secret\nlink\n").write(".gitignore", ".agent/\n*.secret\n*.cache\nlink\n");
    project
        .write("deep/a.secret", "s")
        .write("b.cache", "c")
        .sh("ln -s deep/a.secret link && git add -A && git commit -qm rules");
    let tell =
        "echo $IMPLEMENT_SPEC_SLOT $IMPLEMENT_SPEC_PORT $IMPLEMENT_SPEC_TICKET $IMPLEMENT_SPEC_ROOT >>\"$RIG/told\"";
    let has_all = "[ -e lib/spec.md ] && [ -L link ] && [ \"$(cat link)\" = s ] && { [ $IMPLEMENT_SPEC_SLOT = 1 ] || [ ! -e b.cache ]; }";
    project.gate_also(&format!("{tell}; {has_all}")).script("any.implementer", &format!("{tell}; meet 01 02; usual"));
    project.run(&["--worktrees", "../slots"]).exits(0);
    assert!(project.calls().iter().all(|call| call.role != "fixer") && worktrees(&project) == 1);
    let outside = project.calls().into_iter().find(|call| call.folder != project.repo).unwrap().folder;
    assert_eq!(outside.strip_prefix(project.root.join("slots")).unwrap().components().count(), 3);
    let told = project.read(project.rig.join("told"));
    let column = |index| told.lines().map(|line| line.split(' ').nth(index).unwrap()).collect::<BTreeSet<_>>();
    assert!(column(0).len() >= 2 && column(0).len() == column(1).len() && column(2).contains("02"));
    assert_eq!(column(3), [project.repo.to_str().unwrap()].into());
}

#[test]
fn ignored_files_outlast_an_agent_that_adds_them_or_drops_the_rules() {
    let misdeeds = [
        "git add -f conf data/a.csv",
        "git add -f conf data/a.csv && git commit -qm added",
        "echo .agent/ >.gitignore && echo x >conf/new",
        "git rm -q .gitignore && git commit -qm dropped && echo x >conf/new",
        ": >.gitignore && git add -A && git commit -qm everything",
    ];
    for misdeed in misdeeds {
        let (project, before) = with_ignored_files();
        project.script("01.reviewer.1", &format!("{misdeed}; usual")).run(&["--parallel", "1"]).exits(0);
        assert_eq!(project.sh(IGNORED), before, "{misdeed}");
        assert_eq!(project.sh("git status -s; git ls-files conf data; ls .agent/tickets"), "01-part.md", "{misdeed}");
    }
}

#[test]
fn ignored_files_are_still_known_when_a_run_resumes_under_an_agents_rules() {
    let (project, before) = with_ignored_files();
    project.script("01.reviewer.1", "echo .agent/ >.gitignore; git commit -qam rules; signal working; await never");
    let running = project.start(&["--parallel", "1"]);
    project.wait_for("working");
    running.send(Signal::SIGTERM);
    running.finish().exits(130);
    project.cli(&[]).exits(0);
    assert!(project.sh(IGNORED) == before && !project.salvaged("mine"));
}

#[test]
fn the_rebase_does_not_overwrite_an_ignored_file() {
    let (project, before) = with_ignored_files();
    upstream_adds(&project, "conf/local.ini");
    project.run(&["--parallel", "1"]).exits(1).says("would overwrite the ignored file conf/local.ini");
    assert_eq!(project.sh(IGNORED), before);
    project.sh("mv conf/local.ini ..");
    project.cli(&[]).exits(0);
    assert_eq!(project.read("conf/local.ini"), "theirs\n");
}

#[test]
fn a_landing_does_not_overwrite_an_ignored_file_where_a_person_has_the_pr_branch() {
    let project = Project::new(1);
    project.write(".git/info/exclude", "local\n");
    let take = format!("git worktree add -q ../person {BRANCH} && echo mine >../person/local");
    project.script("01.implementer", &format!("{take} && echo ticket >local && git add -f local && usual"));
    project.run(&["--parallel", "1"]).exits(4).says("would overwrite local");
    assert_eq!(project.read("../person/local"), "mine\n");
}

#[test]
fn a_reset_keeps_local_edits_that_git_was_told_to_overlook() {
    let project = Project::new(1);
    project.sh("git update-index --assume-unchanged shared.txt && echo local-edit >shared.txt");
    project.script("01.reviewer.1", "touch stray; usual").run(&["--parallel", "1"]).exits(0);
    assert_eq!(
        (project.read("shared.txt"), project.landed("shared.txt")),
        ("local-edit\n".into(), Some("base".into()))
    );
}

#[test]
fn a_reset_saves_what_no_commit_can_hold() {
    let project = with_submodule(Project::new(1));
    let untrack = "git rm -q --cached shared.txt; echo shared.txt >>.gitignore; echo now-ignored >shared.txt";
    let nest =
        "git init -q new/empty; echo no-commit >new/empty/a; git clone -q ../origin.git clone; echo in-clone >clone/a";
    let inner = "(cd lib; echo inner-commit >a; git add a; git commit -qm a; echo inner-edit >b)";
    project.script("01.reviewer.1", &format!("{untrack}; {nest}; {inner}; usual")).run(&["--parallel", "1"]).exits(0);
    let moved = project.sh("cd .agent/set-aside; cat */shared.txt */new/empty/a */clone/a");
    assert_eq!(moved, "now-ignored\nno-commit\nin-clone");
    assert!(project.salvaged("inner-commit") && project.salvaged("inner-edit"));
    assert_eq!(project.sh("git status -s; cat shared.txt"), "base");
}

#[test]
fn a_persons_edits_commits_stash_and_absent_worktree_survive_a_run() {
    let project = Project::new(1);
    project.sh("echo x >shared.txt && git stash -q && git worktree add -q --detach ../usb && mv ../usb ../unplugged");
    project.script("01.reviewer.1", "signal reading; await done; usual");
    let running = project.start(&["--parallel", "1"]);
    project.wait_for("reading");
    project.sh(
        "echo on-its-branch >a && git add a && git commit -qm a && git switch -qd && echo on-no-branch >b && git add b",
    );
    project.sh("git commit -qm b && git rm -q a && git commit -qm c && echo typed >>spec.md && echo new-file >c");
    project.signal("done");
    running.finish().exits(0);
    for work in ["on-its-branch", "on-no-branch", "typed", "new-file"] {
        assert!(project.salvaged(work), "{work}");
    }
    for name in project.sh("git for-each-ref --format='%(refname)' 'refs/implement-spec/*/salvage/*'").lines() {
        assert!(project.ledger().contains(name), "{name}");
    }
    assert!(project.sh("git stash list").lines().count() == 1 && project.repo.join(".git/worktrees/usb").exists());
}

#[test]
fn a_busy_lock_is_waited_for_and_a_dead_gits_lock_is_cleared() {
    let project = Project::new(1);
    let (git, lock) =
        (which::which("git").unwrap(), format!("{}/.git/refs/heads/{BRANCH}.lock", project.repo.display()));
    // The lock goes only once a git of the driver's has failed on it.
    let script = format!(
        "#!/bin/sh\n'{}' \"$@\" && exit\ncode=$?\ncase \"$*\" in *update-ref*) rm '{lock}' && : >'{}/met';; esac\nexit $code\n",
        git.display(),
        project.rig.display()
    );
    project.executable(project.rig.join("bin/git"), &script);
    project.script("01.implementer", &format!("usual; : >.git/index.lock; : >'{lock}'"));
    project.run(&["--parallel", "1"]).exits(0);
    assert!(
        project.rig.join("met").exists() && project.ledger().contains("index.lock, which a git that was ended left")
    );
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
    assert_eq!(project.sh(&format!("git for-each-ref refs/heads/ticket/{KEY}")), "");
}

#[test]
fn a_full_disk_stops_the_run_and_it_resumes_once_there_is_room() {
    let project = Project::new(2);
    let mount = "mkdir -p ../small && mount -t tmpfs -o size=8m tmpfs ../small";
    let can_mount =
        project.command("unshare").args(["-rm", "sh", "-c", mount]).output().is_ok_and(|it| it.status.success());
    let Some(unshare) = need(if can_mount { "unshare" } else { "an unshare that may mount" }) else { return };
    project.ticket(2, "01", "").script("02.implementer.1", "cat /dev/zero >../filler; usual");
    let run = format!(
        "'{BINARY}' --spec spec.md --gate \"{}\" --runner '{}/agent' --parallel 1",
        project.gate(),
        project.rig.display()
    );
    let script = format!(
        "{mount} && cp -R . ../small/repo && cd ../small/repo || exit\n{run}; echo \"first: $?\"\n\
         cp .agent/implement/state.json ../../state.json; rm ../filler\n{run}; echo \"second: $?\"; git log --format=%s"
    );
    let output = project.command(unshare.to_str().unwrap()).args(["-rm", "sh", "-c", &script]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    for words in ["first: 4", "free some disk space", "second: 0", "feat(02): Part 02\nfeat(01): Part 01"] {
        assert!(said.contains(words), "no {words:?} in {said}{}", String::from_utf8_lossy(&output.stderr));
    }
    let state: serde_json::Value = serde_json::from_str(&project.read("../state.json")).unwrap();
    assert_eq!(
        (&state["tickets"]["01"]["phase"], &state["tickets"]["02"]["phase"]),
        (&"merged".into(), &"implement".into())
    );
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
}

#[test]
fn a_slot_whose_making_was_cut_short_is_made_after_all() {
    for debris in ["mv HEAD HEAD.lock", "touch index.lock"] {
        let project = side_by_side();
        project.script("any.test-writer.1", "give_up later").run(&["--parallel", "1"]).exits(1);
        let reason =
            format!("being made by implement-spec run {}", project.state()["run"]["revision"].as_str().unwrap());
        project.sh(&format!(
            "git worktree add -q --no-checkout --detach --lock --reason '{reason}' .agent/worktrees/slot-2 && \
             cd .git/worktrees/slot-2 && {debris}"
        ));
        ["01", "02"].iter().for_each(|ticket| drop(project.cli(&["retry", ticket])));
        project.run(&["--parallel", "2"]).exits(0);
        assert!(project.ledger().contains("Removed .agent/worktrees/slot-2"), "{}", project.ledger());
    }
}

#[test]
fn a_commit_that_breaks_prepare_goes_to_the_fixer() {
    let project = Project::new(1);
    project.script("01.implementer", "commit RED ''; usual").script("01.fixer", "rm RED; usual");
    project.run(&["--eager", "--prepare", "test ! -e RED"]).exits(0);
    assert!(project.ledger().contains("it runs again on the PR branch"), "{}", project.ledger());
}

#[test]
fn a_slot_whose_making_was_cut_short_can_be_removed() {
    for ending in [&["clean"][..], &["--parallel", "1"]] {
        let project = Project::new(2);
        let hold = format!("cd '{}/signals'; mkdir making && exec sleep 600", project.rig.display());
        project
            .executable(".git/hooks/post-checkout", &format!("#!/bin/sh\ncase $PWD in *slot-2) {hold};; esac; true\n"));
        let run = project.script("01.test-writer.1", "await never").start(&[]);
        project.wait_for("making");
        run.send(Signal::SIGKILL);
        run.finish();
        project.clear_scripts().cli(ending).exits(0);
        assert!(!project.repo.join(".agent/worktrees/slot-2").exists());
    }
}
