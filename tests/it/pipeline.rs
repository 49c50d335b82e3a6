//! One run, from its tickets to a reviewed branch.

use nix::sys::signal::Signal;

use crate::support::project::{BRANCH, KEY, Project};

#[test]
fn a_diamond_lands_as_one_commit_per_ticket() {
    let project = Project::new(1);
    project.ticket(2, "01", "").ticket(3, "Part 01", "").ticket(4, "2, 3", "");
    project.script("04.test-writer", "[ -e src/02.code ] && [ -e src/03.code ] && usual");
    project.run(&[]).exits(0).says("4 of 4 tickets landed");
    let subjects = project.subjects();
    assert_eq!((subjects.len(), &*subjects[0], &*subjects[3]), (4, "feat(01): Part 01", "feat(04): Part 04"));
    assert_eq!(project.sh("git log -1 --format=%b"), "Ticket: 04-part.md");
    assert_eq!(project.sh(&format!("git diff HEAD refs/implement-spec/{KEY}/recovery")), "");
    assert_eq!(project.sh("git status -sb; git branch --list 'ticket/*'"), format!("## {BRANCH}"));
    assert_eq!(project.roles("02"), "test-writer implementer reviewer");
    assert!(project.tip_was_gated());
}

#[test]
fn a_red_merge_goes_to_the_fixer_with_both_tickets_in_its_tree() {
    let project = Project::new(2);
    project.gate_also("[ ! -e src/01.code ] || [ ! -e src/02.code ] || [ -e glue ]");
    project.script("any.implementer", "meet 01 02; usual");
    project.script("any.fixer", "[ -e src/01.code ] && [ -e src/02.code ] && commit glue glue && report");
    project.run(&[]).exits(0);
    assert_eq!(project.landed("glue").as_deref(), Some("glue"));
    assert!(project.ledger().contains("leaves the merge train, since its merge is red"));
}

#[test]
fn what_a_reviewer_leaves_is_saved_and_undone() {
    let project = Project::new(1);
    project.script("01.reviewer.1", "echo scribble >shared.txt; usual");
    project.run(&[]).exits(0);
    assert_eq!(project.landed("shared.txt").as_deref(), Some("base"));
    assert!(project.salvaged("scribble"));
    assert!(project.prompt("01.reviewer.2").contains("changed the tree (shared.txt)"));
}

#[test]
fn an_interrupted_run_goes_on_with_no_flags() {
    let project = Project::new(1);
    project.script("01.implementer.1", "echo half >wip; signal working; await go");
    let running = project.start(&[]);
    project.wait_for("working");
    running.send(Signal::SIGTERM);
    running.finish().exits(130);
    assert_eq!(project.phase("01"), "implement");
    project.signal("go");
    project.clear_scripts().cli(&[]).exits(0);
    assert_eq!(project.landed("wip").as_deref(), Some("half"));
    assert!(project.calls().iter().all(|call| call.folder == project.repo || call.lane == "final"));
}
