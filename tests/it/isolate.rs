//! `--isolate`, `promote` and `discard`.

use std::path::PathBuf;

use crate::removal::{side_by_side, worktrees};
use crate::support::project::{BRANCH, KEY, Project};

const OWN_BRANCH: &str = "isolated/export-things";
/// HEAD, the index, and every file with its content.
const CHECKOUT: &str =
    "git rev-parse HEAD; git ls-files -s; git status -sb; find . -name .git -prune -o -type f -exec cksum {} + | sort";

fn worktree(project: &Project) -> PathBuf {
    project.root.join("repo.implement-spec/pr-1")
}

/// A finished isolated run whose one ticket also does `more`.
fn finished(project: Project, more: &str) -> Project {
    project.script("01.implementer", &format!("{more}\nusual")).run(&["--isolate"]).exits(0);
    project
}

#[track_caller]
fn promote_is_refused(project: &Project, args: &[&str], words: &str) {
    let before = project.sh(CHECKOUT);
    project.cli(&[&["promote"], args].concat()).exits(3).says(words);
    assert_eq!(project.sh(CHECKOUT), before);
}

#[test]
fn the_checkout_is_untouched_until_promote_and_its_own_changes_outlast_that() {
    let project = side_by_side();
    project.sh(
        "git switch -q main && git commit -q --allow-empty -m upstream && git push -q origin main && git switch -q -",
    );
    project.write(".worktreeinclude", ".env\n").write(".git/info/exclude", ".env\n.worktreeinclude\nprepared\n");
    project.write(".env", "KEY=1\n").write("shared.txt", "mine\n").write("draft", "mine\n");
    project.write("spec.md", "# Export things\n\nNot committed yet.\n");
    project.gate_also(
        "[ -e .env ] || [ $IMPLEMENT_SPEC_SLOT != 1 ] && [ -e prepared ] && grep -q 'Not committed' spec.md",
    );
    let before = project.sh(CHECKOUT);
    project.run(&["--isolate", "--dry-run"]).exits(0).says("max frontier width: 2");
    assert_eq!(worktrees(&project), 1);

    project.run(&["--isolate", "--prepare", "touch prepared"]).exits(0).says("implement-spec promote");
    assert_eq!(project.sh(CHECKOUT), before);
    assert!(project.calls().iter().all(|call| call.folder.starts_with(worktree(&project)) && call.role != "fixer"));
    assert!(!project.sh(&format!("git log --format=%s {OWN_BRANCH}")).contains("upstream"));

    let digest = project.cli(&["promote"]).exits(0).stdout.split(' ').nth(4).unwrap().to_owned();
    assert!(digest.len() == 32 && project.read(".git/implement-spec/promotions.jsonl").contains(&digest));
    assert_eq!(project.sh("git rev-parse HEAD"), project.sh(&format!("git rev-parse {OWN_BRANCH}")));
    assert_eq!(project.sh("git status -sb; cat src/02.code"), format!("## {BRANCH}\n M shared.txt\n?? draft\ncode 02"));
    project.sh("git commit -qam mine");
    let promoted = project.sh(CHECKOUT);
    project.cli(&["promote"]).exits(0).says(&format!("already holds the change set {digest}"));
    project.cli(&["discard"]).exits(0);
    project.cli(&["discard"]).exits(0).says("no isolated run");
    assert_eq!(project.sh(CHECKOUT), promoted);
    assert!(!project.root.join("repo.implement-spec").exists() && worktrees(&project) == 1);
    assert_eq!(
        project.sh("git branch --list 'isolated/*' 'ticket/*'; git for-each-ref 'refs/implement-spec/*/salvage/*'"),
        ""
    );
}

#[test]
fn the_run_is_found_steered_and_resumed_from_the_source() {
    let project = Project::new(2);
    project.script("01.implementer.1", "give_up 'locked test contradicts spec: it does'");
    project.script("02.implementer.1", "give_up 'unclear'");
    project.sh("git rm -q .gitignore && git commit -qm 'no rules' && echo .agent/ >.gitignore");
    project.run(&["--isolate"]).exits(2);
    promote_is_refused(&project, &[], "not finished");
    project.write("other.md", "# Other\n").run(&["--spec", "other.md"]).exits(3).says("has an isolated run of spec.md");
    project.cli(&["answer", "01-locked-test-1=overrule-implementer"]).exits(0);
    project.ticket(2, "None", "**Suspicions:** clearer now").ticket(3, "01", "");
    project.cli(&[]).exits(0).says("3 of 3 tickets landed");
    assert!(!project.repo.join(".agent/implement").exists());
    project.cli(&["--dry-run", "discard"]).exits(3);
    assert!(worktree(&project).exists());
}

#[test]
fn a_refused_start_leaves_no_worktree_branch_or_ref() {
    let project = Project::new(1);
    project.ticket(2, "07", "").write("spec.md", "# Export things\n\nEdited.\n");
    let refs = project.sh("git for-each-ref");
    project.run(&["--isolate"]).exits(3).says("02-part.md");
    assert!(project.sh("git for-each-ref") == refs && !project.root.join("repo.implement-spec").exists());
    project.run(&["--isolate", "--branch", "main"]).exits(3).says("give a new name");
    project.cli(&["promote"]).exits(3).says("has no isolated run");

    project.ticket(2, "01", "").script("01.test-writer", "give_up no").run(&[]).exits(1);
    project.run(&["--isolate"]).exits(3).says("an unfinished run");
}

#[test]
fn a_moved_source_is_a_conflict_whose_command_rebases_gates_and_promotes() {
    let project = finished(Project::new(1), "");
    let began = project.sh("git rev-parse HEAD");
    project.sh("touch RED && git add RED && git commit -qm red");
    promote_is_refused(
        &project,
        &[],
        &format!("began from {began}, and {BRANCH} is now at {}", project.sh("git rev-parse HEAD")),
    );
    promote_is_refused(&project, &[], "implement-spec promote --rebase");
    promote_is_refused(&project, &["--rebase"], "FAILED: RED exists");
    project.sh("git rm -q RED && mkdir src && echo mine >src/01.code && git add src && git commit -qm clash");
    promote_is_refused(&project, &["--rebase"], "conflicts with feat/x in src/01.code");

    project.sh("git rm -qr src && echo more >>shared.txt && git commit -qam peace");
    project.cli(&["promote", "--rebase"]).exits(0);
    assert_eq!(project.subjects(), ["red", "clash", "peace", "feat(01): Part 01"]);
    assert!(project.tip_was_gated());
    project.cli(&["promote"]).exits(0).says("already holds");
    project.sh("git revert --no-edit HEAD");
    promote_is_refused(&project, &[], "conflict");
}

#[test]
fn promote_overwrites_nothing_of_the_users_and_is_all_or_nothing() {
    let project = Project::new(1);
    project.write("old", "old\n").sh("git add old && git commit -qm old");
    let project = finished(project, "echo new >shared.txt; git rm -q old; echo z >z.late");
    let lost = "is uncommitted or ignored, and would be overwritten";
    let cases = [
        ("echo mine >shared.txt", format!("shared.txt {lost}"), "git checkout -q shared.txt"),
        ("echo mine >old", format!("old {lost}"), "git checkout -q old"),
        ("echo mine >old && git add old && rm old", format!("old {lost}"), "git reset -q --hard"),
        ("echo mine >z.late", format!("z.late {lost}"), "echo 'z.late\nsrc' >.git/info/exclude"),
        ("true", format!("z.late {lost}"), "rm z.late"),
        ("echo mine >src", format!("src {lost}"), "rm src"),
        (
            "git update-index --assume-unchanged old && echo mine >old",
            format!("old {lost}"),
            "git update-index --no-assume-unchanged old && git checkout -q old",
        ),
        (
            "mkdir ../out && ln -s ../out src",
            "src/01.code lies behind a symbolic link".to_owned(),
            "rm src && rmdir ../out",
        ),
        ("mkfifo z.late", "z.late is not a regular file".to_owned(), "rm z.late"),
        ("git switch -qd", "HEAD is detached".to_owned(), "git switch -q -"),
        // Git fails on the last file, when it has written the others.
        (
            "echo '*.late filter=x' >.git/info/attributes && git config filter.x.required true && git config filter.x.smudge false",
            "smudge".to_owned(),
            "rm .git/info/attributes",
        ),
        // Git refuses the branch, when it has written every file.
        (
            "printf '#!/bin/sh\\nexit 1\\n' >.git/hooks/reference-transaction && chmod +x .git/hooks/reference-transaction",
            "hook".to_owned(),
            "rm .git/hooks/reference-transaction",
        ),
    ];
    for (make, words, undo) in cases {
        project.sh(make);
        promote_is_refused(&project, &[], &words);
        project.sh(undo);
    }
    let lock = std::fs::File::open(project.repo.join(format!(".git/implement-spec/{KEY}.lock"))).unwrap();
    lock.lock().unwrap();
    promote_is_refused(&project, &[], &format!("another driver runs on {BRANCH}"));
    lock.unlock().unwrap();

    let place = worktree(&project).display().to_string();
    project.sh(&format!("cd {place} && echo K=1 >.env && ln -s /etc link && git add -A && git commit -qm late"));
    promote_is_refused(&project, &[], "has moved since its review");
    promote_is_refused(&project, &["--rebase"], ".env is a credential file");
    promote_is_refused(&project, &["--rebase"], "link is not a regular file");
    project.sh(&format!("git -C {place} reset -q --hard HEAD~ && ln shared.txt ../other-link"));
    project.cli(&["promote"]).exits(0);
    assert_eq!(project.sh("cat shared.txt ../other-link; git status -s"), "new\nbase");
}

#[test]
fn a_run_that_changed_nothing_has_nothing_to_promote() {
    let project = Project::new(0);
    let fields = "**Seam:** none\n**Touches:** `src/01.code`";
    project.ticket(1, "None", fields).ticket(2, "01", fields);
    project.script("02.implementer", "git rm -q src/01.code && commit && report").run(&["--isolate"]).exits(0);
    project.cli(&["promote"]).exits(0).says("nothing to promote");
}

#[test]
fn an_isolated_run_that_pushes_is_rebased() {
    let project = Project::new(1);
    project.sh(
        "git switch -q main && git commit -q --allow-empty -m upstream && git push -q origin main && git switch -q -",
    );
    project.sh("git commit -q --allow-empty -m local");
    project.run(&["--isolate", "--push", "--forge", "none", "--branch", "mine"]).exits(0);
    assert_eq!(project.sh("git -C ../origin.git log --format=%s mine"), "feat(01): Part 01\nlocal\nupstream\nbase");
    promote_is_refused(&project, &[], "cannot fast-forward");
}

#[test]
fn discard_salvages_what_was_not_promoted_and_respects_a_lock() {
    let project = side_by_side();
    project
        .script("02.implementer", "meet 01 02; echo half-done >wip; give_up stuck")
        .run(&["--isolate", "--keep-slots"])
        .exits(1);
    let (place, before) = (worktree(&project), project.sh(CHECKOUT));
    project.write(place.join("note"), "by-hand").write(place.join(".agent/set-aside/once/file"), "moved-aside");
    project.sh(&format!("git worktree lock {}", place.display()));
    project.cli(&["discard"]).exits(1).says("git has it locked");
    project.sh(&format!("git worktree unlock {}", place.display()));
    project.cli(&["discard"]).exits(0);
    assert!(["half-done", "by-hand", "code 01", "expects 02"].iter().all(|work| project.salvaged(work)));
    assert!(!place.exists() && worktrees(&project) == 1 && project.sh(CHECKOUT) == before);
    assert_eq!(project.sh("cat ../repo.implement-spec/set-aside/*/.agent/set-aside/once/file"), "moved-aside");
    assert_eq!(project.sh("git branch --list 'isolated/*' 'ticket/*'"), "");
}

#[test]
fn a_run_whose_folder_was_deleted_can_still_be_discarded() {
    let project = side_by_side();
    project.run(&["--isolate", "--keep-slots"]).exits(0);
    project.sh("rm -rf ../repo.implement-spec");
    project.cli(&[]).exits(3).says("implement-spec discard");
    project.cli(&["discard"]).exits(0);
    assert!(worktrees(&project) == 1 && project.salvaged("code 02"));
}

#[test]
fn a_change_set_that_another_run_promoted_is_not_promoted_again() {
    let project = finished(Project::new(1), "");
    project.cli(&["promote"]).exits(0);
    project.cli(&["discard"]).exits(0);
    let promoted = project.sh("git rev-parse HEAD");
    // The same ticket in other words, built from the same start, makes the same change in other commits.
    project.sh("git reset -q --hard origin/main");
    project.write(".agent/tickets/01-part.md", "# 01: Again\n\nBlocked by: None\n\n- [ ] It works.\n");
    project.script("01.test-writer", "call=1; usual");
    let project = finished(project, "");
    project.sh(&format!("git reset -q --hard {promoted}"));
    let before = project.sh(CHECKOUT);
    project.cli(&["promote"]).exits(0).says("already");
    assert_eq!(project.sh(CHECKOUT), before);
}

#[test]
fn a_commit_that_was_dropped_since_does_not_come_back_with_the_result() {
    let project = Project::new(1);
    project.sh("echo x >dropped && git add -A && git commit -qm dropped");
    let project = finished(project, "");
    project.sh("git reset -q --hard HEAD~1");
    project.cli(&["promote", "--rebase"]).exits(0);
    assert!(project.landed("src/01.code").is_some() && project.landed("dropped").is_none());
}

#[test]
fn a_second_rebase_adds_only_the_new_ticket() {
    let project = finished(Project::new(1), "");
    project.sh("git commit -q --allow-empty -m mine");
    project.cli(&["promote", "--rebase"]).exits(0);
    project.ticket(2, "None", "").run(&["--isolate"]).exits(0);
    project.cli(&["promote", "--rebase"]).exits(0);
    assert_eq!(project.subjects(), ["mine", "feat(01): Part 01", "feat(02): Part 02"]);
}

#[test]
fn discard_keeps_a_ticket_that_only_the_worktree_has() {
    let project = finished(Project::new(1), "");
    project.write(worktree(&project).join(".agent/tickets/02-mine.md"), "written here");
    project.cli(&["discard"]).exits(0);
    assert_eq!(project.sh("cat ../repo.implement-spec/set-aside/*/.agent/tickets/*"), "written here");
}
