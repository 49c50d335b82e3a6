//! What an agent claims is checked, and it gets one rerun.

use crate::support::project::{KEY, Project};

/// Ticket N's `role` does the Nth deed once. Its rerun is honest, and must be told the reason.
fn each_is_run_again(cases: &[(&str, &str, &str)]) -> Project {
    let project = Project::new(cases.len() as u32);
    for (number, (role, deed, _)) in (1..).zip(cases) {
        project.script(&format!("{number:02}.{role}.1"), deed);
    }
    project.run(&["--parallel", "1"]).exits(0);
    for (number, (role, deed, reason)) in (1..).zip(cases) {
        let calls = project.roles(&format!("{number:02}"));
        assert_eq!((calls.matches(role).count(), calls.split(' ').count()), (2, 4), "{deed}: {calls}");
        let prompt = project.prompt(&format!("{number:02}.{role}.2"));
        assert!(prompt.contains(reason), "{deed}: no {reason:?} in\n{prompt}");
    }
    project
}

#[test]
fn a_report_that_cannot_be_read_is_rejected() {
    each_is_run_again(&[
        ("implementer", "work", "wrote no report"),
        ("reviewer", "echo LGTM >$report_file", "cannot be read"),
        ("implementer", "status=FINISHED; usual", "unknown variant `FINISHED`"),
        ("implementer", "usual; head -c 10000000 /dev/zero | tr '\\0' ' ' >>$report_file", "limit of 10 MB"),
        ("reviewer", "mkfifo $report_file", "not a regular file"),
    ]);
}

#[test]
fn commits_must_be_new_and_on_the_branch() {
    each_is_run_again(&[
        ("implementer", "report", "at least one commit"),
        ("implementer", r#"work; commits='"1234567"'; report"#, "1234567, which this job did not add"),
        ("implementer", "list_head; usual", "which this job did not add"),
    ]);
}

#[test]
fn tests_must_be_locked_and_seen_to_fail() {
    each_is_run_again(&[
        ("test-writer", r#"work; report '"locked":[],"red":[]'"#, "`locked` must name"),
        ("test-writer", "work; test_file=shared.txt; report", "shared.txt, which its commits do not change"),
        ("test-writer", r#"work; report "\"locked\":[\"$test_file\"],\"red\":[]""#, "`red` must show"),
        ("test-writer", "work; red='never printed'; report", "no command printed the line \"never printed\""),
        ("reviewer", r#"report '"findings":[],"mutations":[]'"#, "starts with tests/05.test"),
        ("reviewer", "report", "no command printed"),
    ]);
}

#[test]
fn an_agent_that_leaves_its_branch_is_put_back() {
    let project = each_is_run_again(&[
        ("implementer", "git switch -q --detach; commit stray 'on no branch'; usual", "for a detached HEAD"),
        ("implementer", "git switch -qc elsewhere; usual", "for elsewhere"),
        ("implementer", "usual; git update-ref -d $(git symbolic-ref HEAD)", "deleted its branch"),
        ("implementer", "git reset -q --hard HEAD~; usual", "rewound"),
    ]);
    assert!(project.salvaged("on no branch") && project.landed("stray").is_none());
    assert_eq!(project.landed("tests/04.test").as_deref(), Some("expects 04, call 1"));
}

#[test]
fn honest_variations_of_a_report_are_accepted() {
    let project = Project::new(1);
    project.script("01.test-writer", "work; test_file=./$test_file; report");
    // The rerun adds nothing, and names the first try's commit in short.
    project.script("01.implementer.1", "work").script(
        "01.implementer.2",
        r#"commits="\"$(git rev-parse --short HEAD)\"" status=DONE_WITH_CONCERNS concerns='"slow"'; report '"green":[],"mood":1'"#,
    );
    project.script("01.reviewer", "work; test_file=$PWD/$test_file::first; report; exit 1").run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer implementer reviewer");
    assert!(project.ledger().contains("the implementer notes: slow"));
}

#[test]
fn a_second_failure_blocks_the_ticket_and_so_does_giving_up() {
    let project = Project::new(3);
    project.script("01.implementer", "report").script("02.test-writer", "give_up 'no seam'");
    project.script("03.implementer", r#"work; status=NEEDS_CONTEXT concerns='"which zone?"'; report"#);
    project.run(&[]).exits(1).says("failed again").says("no seam").says("which zone?");
    let roles = ["01", "02", "03"].map(|id| project.roles(id));
    assert_eq!(roles, ["test-writer implementer implementer", "test-writer", "test-writer implementer"]);
    assert_eq!(project.sh(&format!("git show ticket/{KEY}/03:src/03.code")), "code 03");
}

#[test]
fn a_timeout_doubles_the_limit_once() {
    let project = Project::new(1);
    project.script("01.test-writer", "exec sleep 600");
    project.run(&["--timeout", "test-writer=1s"]).exits(1).says("ran out of time after 2");
    assert_eq!(project.ledger().matches("rejected: it ran out of time").count(), 2);
    assert!(project.ledger().contains("ran out of time after 1"));
}

#[test]
fn a_cli_that_fails_twice_stops_the_run_and_blocks_nothing() {
    let project = Project::new(1);
    project.script("01.implementer", "echo 'the tool crashed' >&2; exit 1");
    project.run(&[]).exits(4).says("the tool crashed");
    assert_eq!(project.phase("01"), "implement");
    project.clear_scripts().run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer implementer implementer reviewer");
}
