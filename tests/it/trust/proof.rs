//! `--test`: the driver sees a ticket's tests fail before the work and pass after it.

use crate::support::project::Project;

const TEST: [&str; 2] = ["--test", "for name in {stems}; do grep -q code src/$name.code || exit 1; done"];
const NO_MUTATIONS: &str = r#"report '"findings":[],"mutations":[]'"#;

#[test]
fn tests_that_the_driver_saw_fail_need_no_mutation_and_the_pr_says_so() {
    let project = Project::new(1);
    project.ticket(2, "None", "").script("01.reviewer", NO_MUTATIONS);
    // An uncommitted edit could be what makes them fail, so the reviewer proves these.
    project.script("02.test-writer", "usual; echo loose >shared.txt");
    project.run(&[&TEST[..], &["--push", "--forge", "none"]].concat()).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
    let proofs = ["01", "02"].map(|id| project.state()["tickets"][id]["proof"].clone());
    assert_eq!(proofs, ["driver", "mutation"]);
    let body = project.read(".agent/implement/final/pr-body.md");
    let line = |id| body.lines().find(|line| line.contains(&format!("Part {id}"))).unwrap_or_default();
    assert!(line("01").contains("driver") && line("02").contains("reviewer"), "{body}");
}

#[test]
fn tests_that_pass_before_the_work_are_rejected() {
    let project = Project::new(1);
    project.run(&["--test", "true {files}"]).exits(1).says("pass before any work is done: `true tests/01.test`");
    assert_eq!(project.roles("01"), "test-writer test-writer");
}

#[test]
fn a_command_that_cannot_run_is_no_red_test_and_costs_no_second_test_writer() {
    let project = Project::new(1);
    project.run(&["--test", "no-such-runner {files}"]).exits(3).says("--test cannot run");
    project.run(&TEST).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
}

#[test]
fn the_gate_is_not_spent_while_the_tickets_own_tests_fail() {
    let project = Project::new(1);
    project.script("01.implementer", "commit $code_file wrong; report");
    project.script("01.fixer", "[ ! -e $RIG/gates ] && commit $code_file code && report").run(&TEST).exits(0);
    assert!(project.prompt("01.fixer.1").contains("The ticket's own tests failed"));
}

#[test]
fn a_corrected_test_is_proved_by_the_reviewer() {
    let project = Project::new(1);
    project
        .script("01.reviewer.1", "finding critical 'Wrong date' fixture; usual")
        .script("01.reviewer.2", NO_MUTATIONS);
    project.run(&TEST).exits(0);
    assert!(project.prompt("01.reviewer.3").contains("no entry of `mutations`"));
}
