//! A slot that nothing has touched is not looked at again. Whatever does touch one must still be seen.

use crate::support::project::Project;

/// The first reviewer does `mischief` in a slot that was last seen clean.
#[track_caller]
fn is_seen(project: &Project, mischief: &str, words: &str) {
    project.script("01.reviewer.1", &format!("{mischief}; usual")).run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer reviewer", "{mischief}");
    assert!(project.ledger().contains(words), "{}", project.ledger());
}

#[test]
fn an_edit_with_the_same_size_and_time_in_a_folder_that_the_ticket_made() {
    let project = Project::new(1);
    project.script("01.implementer", "commit a/b/c/file same; usual");
    is_seen(&project, "echo diff >../new; cat ../new >a/b/c/file; touch -r spec.md a/b/c/file", "a/b/c/file");
}

#[test]
fn a_file_in_a_folder_that_was_empty() {
    let project = Project::new(1);
    project.sh("mkdir -p empty/inside");
    is_seen(&project, "echo x >empty/inside/stray", "the tree (empty/)");
}

#[test]
fn a_tracked_file_in_an_ignored_folder() {
    let project = Project::new(1);
    project.write(".git/info/exclude", "build/\n").write("build/cache/object", "x");
    project.script("01.implementer", "mkdir build/deep; echo x >build/deep/kept; git add -f build/deep; usual");
    is_seen(&project, "echo changed >build/deep/kept", "build/deep/kept");
}

#[test]
fn a_change_to_the_index_alone() {
    is_seen(&Project::new(1), "git update-index --chmod=+x shared.txt", "the tree (shared.txt)");
}

#[test]
fn a_branch_that_is_moved_from_elsewhere() {
    let rewind = "git -C ../origin.git rev-parse main >\".git/$(git symbolic-ref HEAD)\"";
    is_seen(&Project::new(1), rewind, "HEAD (to ");
}

/// 02 lands first, with `more` in its change, and the gate on the merge of 01 then does `mischief` once.
#[track_caller]
fn is_seen_after_a_checkout(project: &Project, more: &str, mischief: &str, path: &str) {
    project.script("02.implementer", &format!("{more}; usual"));
    project.script("01.reviewer.1", "until git cat-file -e feat/x:src/02.code; do sleep 0.01; done; usual");
    let once = r#"[ "$IMPLEMENT_SPEC_TICKET" = 01 ] && [ -e src/02.code ] && mkdir "$RIG/once""#;
    project.gate_also(&format!("if {once}; then {mischief}; fi")).script("01.fixer", "git checkout .; usual");
    project.run(&["--worktrees", "../slots"]).exits(0);
    assert!(project.ledger().contains(&format!("left changes in the tree (exit 0): {path}")), "{}", project.ledger());
}

#[test]
fn a_folder_that_a_checkout_brought() {
    is_seen_after_a_checkout(&Project::new(2), "commit new/deep/file x", "echo y >new/deep/file", "new/deep/file");
}

#[test]
fn a_file_that_a_checkout_brought_into_an_ignored_folder() {
    let project = Project::new(2);
    project.write(".git/info/exclude", "build/\n").write("build/cache", "x");
    let add = "mkdir build; echo x >build/kept; git add -f build/kept";
    is_seen_after_a_checkout(&project, add, "echo y >build/kept", "build/kept");
}

#[test]
fn a_file_that_comes_while_git_switches_the_slot() {
    let project = Project::new(2);
    project.write(".git/info/attributes", "src/02.code filter=meddle\n");
    project.sh(r#"git config filter.meddle.smudge "mkdir '$RIG/once' && echo mine >mine.txt; cat""#);
    project.script("01.reviewer.1", "until git cat-file -e feat/x:src/02.code; do sleep 0.01; done; usual");
    project.run(&["--worktrees", "../slots"]).exits(0);
    assert!(project.ledger().contains("not run, because these are not committed: mine.txt"), "{}", project.ledger());
}

#[test]
fn a_write_by_the_last_gate_through_a_hard_link() {
    let project = Project::new(1);
    project
        .gate_also(r#"[ $IMPLEMENT_SPEC_TICKET != final ] || { ln -f shared.txt "$RIG/link"; echo x >>"$RIG/link"; }"#);
    project.script("final.fixer", "give_up cannot").run(&["--parallel", "1"]).exits(1);
    assert!(project.ledger().contains("left changes in the tree (exit 0): shared.txt"));
}

#[test]
fn a_commit_in_a_repository_that_came_to_lie_in_a_watched_folder() {
    let project = Project::new(1);
    project
        .sh("git clone -q ../origin.git inner && git add inner && git commit -qm inner && rm -rf inner && mkdir inner");
    project.script("01.implementer", "git clone -q ../origin.git ../inner; mv ../inner/* ../inner/.git* inner; usual");
    let commit = "git -C inner commit -q --allow-empty -m more; usual";
    project.script("01.reviewer", commit).run(&[]);
    assert!(project.ledger().contains("the reviewer may only read, and changed the tree (inner)"));
}

#[cfg(target_os = "linux")]
#[test]
fn only_a_job_that_writes_is_followed_by_a_walk_of_the_tree() {
    let mut project = Project::new(3);
    project.env.push(("GIT_TRACE2".into(), project.rig.join("trace").display().to_string()));
    project.script("any.test-writer", "unset GIT_TRACE2; usual").script("any.implementer", "unset GIT_TRACE2; usual");
    project.run(&["--parallel", "1"]).exits(0);
    let walks = project.read(project.rig.join("trace")).matches("cmd_name status").count();
    // Also the start's checks, the first look, the last gate and the final review.
    assert_eq!(walks, 3 * 2 + 4);
}
