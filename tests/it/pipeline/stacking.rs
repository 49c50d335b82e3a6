//! Seats, the merge train, and `--eager`.

use crate::support::project::{KEY, Project};

/// Ticket 02 is blocked by 01, whose first review lasts until 02 has been reviewed.
fn stack(first_review: &str) -> Project {
    let project = Project::new(1);
    project.ticket(2, "01", "").script("02.reviewer.1", "usual; signal reviewed");
    project.script("01.reviewer.1", &format!("await reviewed; {first_review}"));
    project
}

/// Shell that waits for these words in the ledger.
fn once_logged(project: &Project, words: &str) -> String {
    format!("until grep -q '{words}' {}/.agent/implement/ledger.md; do sleep 0.01; done", project.repo.display())
}

fn changed_by(project: &Project, revision: &str) -> String {
    project.sh(&format!("git show --name-only --format= {revision}")).replace('\n', " ")
}

#[test]
fn a_ticket_in_its_gate_frees_its_seat() {
    let project = Project::new(3);
    project.script("02.test-writer", "await third; usual").script("03.test-writer", "signal third; usual");
    project.gate_also(r#"until [ -e "$RIG/signals/third" ]; do sleep 0.01; done"#).run(&["--parallel", "2"]).exits(0);
}

#[test]
fn a_red_car_leaves_the_train_and_those_behind_land_without_it() {
    let project = Project::new(3);
    let in_train = |count| {
        format!(
            "until [ $(grep -c 'reviewer ran' {}/.agent/implement/ledger.md) = {count} ]; do sleep 0.01; done; usual",
            project.repo.display()
        )
    };
    project.script("01.implementer", "meet 01 02 03; usual").script("02.implementer", "meet 01 02 03; usual");
    project.script("03.implementer", "meet 01 02 03; usual");
    project.script("02.reviewer", &in_train(1)).script("03.reviewer", &in_train(2));
    // The merge of 01 and 02 is red, but only once 03 is being gated on top of it.
    project.gate_also(
        r#"[ -e src/01.code ] && [ -e src/02.code ] || exit 0
        [ ! -e src/03.code ] || : >"$RIG/signals/behind"
        until [ -e "$RIG/signals/behind" ]; do sleep 0.01; done; false"#,
    );
    project.script("02.fixer", "give_up 'they disagree'").run(&["--parallel", "3"]).exits(1);
    assert_eq!(project.sh("ls src"), "01.code\n03.code");
    assert!(project.tip_was_gated());
}

#[test]
fn a_stacked_ticket_is_reviewed_and_tidied_alone_and_takes_in_later_fixes() {
    let project = stack("finding critical 'Drops a row'; usual");
    project.run(&["--eager"]).exits(0);
    let review = project.prompt("02.reviewer.1");
    assert!(review.contains("A src/02.code") && !review.contains("A src/01.code"));
    assert_eq!(changed_by(&project, "HEAD~"), "src/01.code src/01.fix1 tests/01.test");
    assert_eq!(changed_by(&project, "HEAD"), "src/02.code tests/02.test");
    assert_eq!(project.roles("02"), "test-writer implementer reviewer");
    assert!(project.tip_was_gated());
}

#[test]
fn a_blockers_locked_file_is_locked_for_the_ticket_stacked_on_it() {
    let project = stack("usual");
    project.script("02.implementer", "echo weak >tests/01.test; usual").run(&["--eager"]).exits(0);
    assert!(project.prompt("02.implementer.1").split("## Locked tests").nth(1).unwrap().contains("tests/01.test"));
    assert_eq!(changed_by(&project, "HEAD"), "src/02.code tests/02.test");
}

#[test]
fn a_blockers_correction_reaches_the_ticket_stacked_on_it() {
    let project = stack("finding critical 'Wrong date' fixture; usual");
    project.run(&["--eager"]).exits(0);
    assert_eq!(project.landed("tests/01.test").as_deref(), Some("expects 01, call 2"));
    assert_eq!(changed_by(&project, "HEAD"), "src/02.code tests/02.test");
}

#[test]
fn a_blockers_later_fix_that_conflicts_is_resolved_in_the_dependent() {
    let project = stack("finding critical 'Drops a row'; usual");
    project.script("01.fixer", "echo one >shared.txt; usual").script("02.implementer", "echo two >shared.txt; usual");
    project.run(&["--eager"]).exits(0);
    assert_eq!(project.sh("git show HEAD~:shared.txt; sort shared.txt"), "one\none\ntwo");
    assert_eq!(changed_by(&project, "HEAD"), "shared.txt src/02.code tests/02.test");
}

#[test]
fn work_stacked_on_a_blocked_ticket_is_kept_and_lands_after_a_retry() {
    let project = stack("give_up 'cannot judge'");
    project.run(&["--eager"]).exits(1).says("| 6 agents, ");
    assert_eq!(
        (project.subjects(), project.sh(&format!("git show ticket/{KEY}/02:src/02.code"))),
        (Vec::new(), "code 02".to_owned())
    );
    project.cli(&["retry", "01"]).exits(0);
    project.run(&[]).exits(0);
    assert_eq!(project.subjects(), ["feat(01): Part 01", "feat(02): Part 02"]);
    assert_eq!(project.roles("02"), "test-writer implementer reviewer");
}

#[test]
fn a_ticket_whose_blockers_conflict_waits_for_them_to_land() {
    let project = Project::new(2);
    project.ticket(3, "1, 2", "").script("any.implementer", "[ $lane = 03 ] || echo $lane >shared.txt; usual");
    project.script("any.reviewer", &format!("{}; usual", once_logged(&project, "does not merge")));
    project
        .script("03.test-writer", "[ $(wc -l <shared.txt) = 2 ] && usual")
        .run(&["--eager", "--parallel", "3"])
        .exits(0);
    assert_eq!(changed_by(&project, "HEAD"), "src/03.code tests/03.test");
}

#[test]
fn an_implementer_begins_only_on_a_green_blocker() {
    let project = Project::new(1);
    project.ticket(2, "01", "").script("01.implementer", "commit RED ''; usual");
    project.script("01.reviewer.1", "finding important 'Drops a row'; usual");
    project.script("01.fixer", "await stacked; rm RED; usual").script("02.test-writer", "usual; signal stacked");
    project.script("02.implementer", "[ ! -e RED ] && usual").run(&["--eager"]).exits(0);
    let fix = project.prompt("01.fixer.1");
    assert!(fix.contains("Drops a row") && fix.contains("FAILED: RED exists"));
    assert_eq!(project.roles("01").matches("fixer").count(), 1);
}

/// 02's tests are written on a tip of 01 on which `--test` exits with `code`.
fn tested_on_a_red_blocker(code: u8) -> Project {
    let project = Project::new(1);
    project.ticket(2, "01", "").script("01.implementer", "commit RED ''; usual");
    project.script("01.fixer", &format!("{}; rm RED; usual", once_logged(&project, "02: test-writer ran")));
    let test = format!(": {{files}}; [ ! -e RED ] || exit {code}; [ -e src/$IMPLEMENT_SPEC_TICKET.code ]");
    project.run(&["--eager", "--test", &test]).exits(0);
    project
}

#[test]
fn tests_that_fail_on_a_red_blocker_are_proved_by_the_reviewer() {
    assert_eq!(tested_on_a_red_blocker(1).state()["tickets"]["02"]["proof"], "mutation");
}

#[test]
fn tests_that_cannot_run_on_a_red_blocker_are_written_again_after_it_lands() {
    let project = tested_on_a_red_blocker(127);
    assert_eq!(project.roles("02"), "test-writer test-writer implementer reviewer");
    assert_eq!(project.state()["tickets"]["02"]["proof"], "driver");
}

#[test]
fn a_review_beside_a_red_gate_proves_no_test() {
    let project = Project::new(1);
    project.script("01.implementer", "commit RED ''; usual").script("01.fixer", "rm RED; usual");
    project.run(&["--eager"]).exits(0);
    assert!(project.prompt("01.reviewer.2").contains("Prove that each locked test file can fail"));
}

#[test]
fn a_script_that_the_work_ahead_makes_the_gate_run_is_protected() {
    for (blockers, mode) in [("01", "--eager"), ("None", "--no-eager")] {
        let project = stack("usual");
        project.write("check.sh", "true\n").write("lint.sh", "true\n").sh("git add -A && git commit -qm scripts");
        project.ticket(1, "None", "**Touches:** `check.sh`").ticket(2, blockers, "");
        project.script("01.implementer", "echo 'sh lint.sh' >check.sh; usual");
        project.script("01.reviewer.1", "await inspected; usual");
        project.script("02.reviewer.1", &format!("signal inspected; {}; usual", once_logged(&project, "01: landed")));
        project
            .script("02.implementer", "echo 'exit 0' >lint.sh; usual")
            .script("02.fixer", "echo true >lint.sh; usual");
        project.run(&[mode, "--gate", "sh check.sh"]).exits(0);
        assert!(project.prompt("02.fixer.1").contains("A file that judges the work is changed"));
        assert_eq!(project.landed("lint.sh").as_deref(), Some("true"));
    }
}

#[test]
fn a_change_to_a_blockers_locked_file_does_not_land_through_a_conflict() {
    let project = stack("finding critical 'Wrong date' fixture; usual");
    project.script("02.implementer", "echo weak >tests/01.test; usual").run(&["--eager"]).exits(0);
    assert_eq!(project.landed("tests/01.test").as_deref(), Some("expects 01, call 2"));
    assert_eq!(project.roles("02"), "test-writer implementer reviewer");
}

#[test]
fn no_fixer_is_paid_for_a_clash_beneath_its_ticket() {
    let project = Project::new(2);
    let noticed = format!("{}; usual", once_logged(&project, "is red together"));
    project.ticket(3, "1, 2", "").script("02.reviewer.1", &noticed).script("01.reviewer.1", &noticed);
    project.script("any.fixer", "commit src/peace ''; report");
    project.gate_also("! { [ -e src/01.code ] && [ -e src/02.code ]; } || [ -e src/peace ]");
    project.run(&["--eager", "--parallel", "3"]).exits(0);
    assert!(!project.roles("03").contains("fixer"), "{}", project.ledger());
}

#[test]
fn a_skip_ends_the_agents_stacked_on_the_ticket() {
    let project = stack("usual");
    let run = project.script("02.implementer", "signal working; await never").start(&["--eager"]);
    project.wait_for("working");
    project.cli(&["skip", "01"]).exits(0);
    run.finish().exits(0);
    project.clear_scripts().cli(&["retry", "01"]).exits(0);
    project.run(&[]).exits(0);
    assert_eq!(project.roles("02"), "test-writer implementer implementer reviewer");
}

#[test]
fn work_that_is_done_again_counts_as_not_landed() {
    let project = stack("give_up 'cannot judge'");
    project.run(&["--eager"]).exits(1);
    project.ticket(2, "None", "").cli(&["skip", "01"]).exits(0);
    project.run(&[]).exits(0).says("| 6 agents, ");
}

#[test]
fn a_blockers_change_is_shown_as_it_was_stacked_on() {
    let project = Project::new(1);
    project.ticket(2, "01", "").ticket(3, "None", "");
    project.script("03.implementer", "await stacked; echo three >shared.txt; usual");
    project.script("01.implementer", "echo one >shared.txt; usual");
    project.script("01.reviewer.1", "until git cat-file -e feat/x:src/03.code; do sleep 0.01; done; usual");
    project.script("02.implementer", &format!("signal stacked; {}; usual", once_logged(&project, "01: conflict ran")));
    project.run(&["--eager", "--parallel", "3"]).exits(0);
    let prompt = project.prompt("02.reviewer.1");
    assert!(prompt.contains("src/01.code") && !prompt.contains("src/03.code"), "{prompt}");
}
