//! Locked files, and their correction by a test-writer.

use super::AFTER_01;
use crate::support::project::{BRANCH, Project};

const ASKS_FOR_01: &str = r#"report '"green":[],"corrections":[{"file":"tests/01.test","reason":"f is now g"}]'"#;

#[test]
fn a_change_to_its_own_locked_file_is_a_finding_until_it_is_undone() {
    let project = Project::new(3);
    for (id, deed) in [("01", "echo weak >$test_file"), ("02", "chmod +x $test_file"), ("03", "rm $test_file")] {
        project.script(&format!("{id}.implementer"), &format!("{deed}; usual"));
    }
    project.script("any.fixer", "git checkout -q HEAD~ -- $test_file; usual").run(&[]).exits(0);
    for id in ["01", "02", "03"] {
        assert_eq!(project.roles(id), "test-writer implementer fixer reviewer");
        assert!(project.prompt(&format!("{id}.fixer.1")).contains("differs from the test-writer's commit"));
    }
    assert_eq!(project.sh("git ls-files -s tests | cut -c1-6"), "100644\n100644\n100644");
}

#[test]
fn a_landed_tickets_locked_files_are_put_back_and_the_result_is_gated() {
    let project = Project::new(3);
    project.ticket(4, "1, 2, 3", "");
    project.script("04.implementer", "echo weak >tests/01.test; chmod +x tests/02.test; rm tests/03.test; usual");
    project.run(&[]).exits(0);
    assert_eq!(project.sh("git show --name-only --format="), "src/04.code\ntests/04.test");
    assert!(project.ledger().contains("put back: tests/01.test, tests/02.test, tests/03.test"));
    assert!(project.ledger().contains("Ticket 04: the gate is green on the merge"));
}

#[test]
fn work_that_passes_only_without_a_landed_test_does_not_land() {
    let project = Project::new(1);
    project.ticket(2, "01", "").script("02.implementer", "rm tests/01.test src/01.code; usual");
    project.script("02.fixer", "[ -e tests/01.test ] && give_up 'the test is back'");
    project.run(&[]).exits(1).says("the test is back");
    assert!(project.landed("src/01.code").is_some() && project.landed("src/02.code").is_none());
}

#[test]
fn a_later_test_writer_changes_a_landed_file_only_by_listing_it() {
    let project = Project::new(2);
    project.ticket(3, "1, 2", "");
    let locked =
        r#"report "\"locked\":[\"$test_file\",\"tests/01.test\"],\"red\":[{\"test\":\"t\",\"line\":\"$red\"}]""#;
    project.script("03.test-writer", &format!("echo new >tests/01.test; echo new >tests/02.test; work; {locked}"));
    let proves = r#"m() { echo "{\"test\":\"$1\",\"file\":\"f\",\"line\":1,\"red\":\"$red\"}"; }
        work; report "\"findings\":[],\"mutations\":[$(m tests/01.test),$(m tests/03.test)]""#;
    project.script("03.reviewer", proves).run(&[]).exits(0);
    assert_eq!(project.sh("cat tests/01.test tests/02.test"), "new\nexpects 02, call 1");
}

#[test]
fn a_finding_about_the_tests_gets_a_correction_and_a_full_review() {
    let project = Project::new(2);
    project.script("01.reviewer.1", "finding important 'Wrong date' fixture; usual");
    project.script("02.reviewer.1", "finding critical 'Wrong date' test $test_file; usual");
    project
        .script("any.test-writer.2", r#"commit $test_file corrected; report "\"locked\":[\"$test_file\"],\"red\":[]""#);
    project.run(&[]).exits(0);
    for id in ["01", "02"] {
        assert_eq!(project.roles(id), "test-writer implementer reviewer test-writer reviewer");
        assert!(project.prompt(&format!("{id}.test-writer.2")).contains("Wrong date"));
        assert!(project.prompt(&format!("{id}.reviewer.2")).contains(&format!("A src/{id}.code")));
        assert_eq!(project.landed(&format!("tests/{id}.test")).as_deref(), Some("corrected"));
        assert_eq!(project.state()["tickets"][id]["round"], 0);
    }
}

#[test]
fn only_the_first_correction_is_outside_the_rounds() {
    let project = Project::new(1);
    project.script("01.reviewer", "finding important 'Wrong date' fixture; usual").run(&[]).exits(1);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer".to_owned() + &" test-writer reviewer".repeat(5));
}

#[test]
fn an_agent_can_ask_for_the_correction_of_a_landed_tickets_file() {
    let project = Project::new(1);
    project.ticket(2, "01", "**Seam:** none — a rename").script("02.implementer", &format!("work; {ASKS_FOR_01}"));
    project.script("02.test-writer", "test_file=tests/01.test; usual");
    project.script("02.reviewer", "test_file=tests/01.test; usual").run(&[]).exits(0);
    assert_eq!(project.roles("02"), "implementer test-writer reviewer");
    assert!(project.prompt("02.test-writer.1").contains("f is now g"));
    assert_eq!(project.landed("tests/01.test").as_deref(), Some("expects 02, call 1"));
}

#[test]
fn an_implementer_that_a_test_stops_goes_on_after_the_correction() {
    let project = Project::new(1);
    project.script("01.implementer.1", &format!("status=BLOCKED; {ASKS_FOR_01}")).run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer test-writer implementer reviewer");
}

#[test]
fn a_conflict_in_a_locked_file_keeps_both_sides_and_is_reviewed() {
    let project = Project::new(2);
    project.script("any.test-writer", "meet 01 02; test_file=tests/both; usual");
    project.script("any.reviewer", "test_file=tests/both; usual").script("02.implementer", AFTER_01);
    project.run(&[]).exits(0);
    assert_eq!(project.roles("02"), "test-writer implementer reviewer conflict reviewer");
    assert_eq!(project.sh(&format!("git show {BRANCH}:tests/both | sort")), "expects 01, call 1\nexpects 02, call 1");
}

#[test]
fn a_resolution_may_not_touch_a_locked_file_that_merged_cleanly() {
    let project = Project::new(2);
    project.script("01.implementer", "meet 01 02; echo one >shared.txt; usual");
    project.script("02.implementer", &format!("meet 01 02; echo two >shared.txt; {AFTER_01}"));
    project.script("02.conflict", "echo weak >tests/01.test; usual");
    project.run(&[]).exits(1).says("tests/01.test, which is locked and merged cleanly");
    assert_eq!(project.landed("tests/01.test").as_deref(), Some("expects 01, call 1"));
}

#[test]
fn a_locked_file_that_a_ticket_ahead_changed_before_it_was_locked_is_proved_again() {
    let project = Project::new(2);
    project.sh("seq 20 >common && git add -A && git commit -qm common");
    project.script("01.test-writer", "test_file=common; commit common \"$(seq 21)\"; echo \"$red\"; report");
    project.script("01.implementer", "until git cat-file -e feat/x:src/02.code; do sleep 0.01; done; usual");
    project.script("01.reviewer", "test_file=common; usual");
    project.script("02.implementer", "commit common \"$(echo skip; seq 20)\"; usual").run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer reviewer");
    assert!(project.prompt("01.reviewer.2").contains("mutations"));
}

#[test]
fn a_change_from_before_another_ticket_locked_the_file_outlasts_their_conflict() {
    let project = Project::new(2);
    let locks = r#"report '"locked":["shared.txt"],"red":[{"test":"t","line":"FAILED"}]'"#;
    let proves = r#"report '"findings":[],"mutations":[{"test":"shared.txt","file":"f","line":1,"red":"FAILED"}]'"#;
    let proves_both = proves.replace("[{", r#"[{"test":"tests/02.test","file":"f","line":1,"red":"FAILED"},{"#);
    project.script("01.test-writer", &format!("await written; commit shared.txt test; echo FAILED; {locks}"));
    project.script("01.reviewer", &format!("echo FAILED; {proves}"));
    project.script("02.implementer", "echo code >shared.txt; usual; signal written");
    project.script("02.reviewer", &format!("{AFTER_01}; echo FAILED; {proves_both}")).run(&[]).exits(0);
    assert_eq!(project.sh("sort shared.txt"), "code\ntest");
}

#[test]
fn a_red_gate_after_a_correction_goes_to_the_fixer() {
    let project = Project::new(1);
    project.script("01.reviewer.1", "finding critical 'Wrong date' fixture; usual");
    project.gate_also("! grep -qs 'call 2' tests/01.test || [ -e src/01.fix1 ]").run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer test-writer fixer reviewer");
}
