//! Gates that tell the truth.

use crate::support::project::Project;

/// Shell for the gate that does `deed` on its first run only.
fn once(deed: &str) -> String {
    format!(r#"[ -e "$RIG/once" ] || {{ : >"$RIG/once"; {deed}; }}"#)
}

#[test]
fn an_unclean_tree_is_red_without_a_run_and_its_files_stay_for_the_fixer() {
    let project = Project::new(1);
    project.script("01.implementer", "usual; echo kept >junk").script("01.fixer", "[ ! -e $RIG/gates ] && usual");
    project.run(&[]).exits(0);
    assert_eq!(project.landed("junk").as_deref(), Some("kept"));
}

#[test]
fn a_gate_that_changes_the_tree_or_moves_head_is_red() {
    for (deed, title) in [("echo x >output", "left changes"), ("git commit -q --allow-empty -m gate", "moved HEAD")] {
        let project = Project::new(1);
        project.gate_also(&once(deed)).run(&[]).exits(0);
        assert!(project.prompt("01.fixer.1").contains(title), "{deed}");
    }
}

#[test]
fn a_gate_that_hangs_is_red_and_says_so() {
    let project = Project::new(1);
    project.script("01.fixer", "give_up caught");
    project.run(&["--gate", "exec sleep 600", "--timeout", "gate=0.005"]).exits(1);
    assert!(project.prompt("01.fixer.1").contains("The gate timed out after"));
}

#[test]
fn a_killed_gate_and_with_retries_a_flaky_one_run_again_and_are_listed() {
    for (deed, retries) in [("kill -9 $$", "0"), ("exit 143", "0"), ("exit 1", "1")] {
        let project = Project::new(1);
        project.gate_also(&once(deed)).run(&["--gate-retries", retries]).exits(0).says("| flaky gates");
        assert_eq!(project.roles("01"), "test-writer implementer reviewer", "{deed}");
    }
}

#[test]
fn a_gate_that_is_killed_twice_counts() {
    let project = Project::new(1);
    project.gate_also("[ ! -e src/01.code ] || exit 137").script("01.fixer", "give_up caught").run(&[]).exits(1);
    assert_eq!(project.read(project.rig.join("gates")).matches(" 137").count(), 2);
}

#[test]
fn a_gate_that_cannot_run_pays_no_fixer_and_a_mended_one_goes_on() {
    let project = Project::new(2);
    project.run(&["--gate", "no-such-check"]).exits(3).says("no-such-check");
    project.run(&[]).exits(0);
    assert_eq!(["01", "02"].map(|id| project.roles(id)), ["test-writer implementer reviewer"; 2]);
}

#[test]
fn a_gate_that_is_red_from_the_start_pays_for_one_ticket_only() {
    let project = Project::new(2);
    let ran = project.script("any.implementer", "meet 01 02; usual").run(&["--gate", "false"]).exits(1);
    assert!(ran.stderr.contains("already red"));
    let fixers: Vec<_> =
        project.calls().into_iter().filter(|call| call.role == "fixer").map(|call| call.lane).collect();
    assert!(project.prompt(&format!("{}.fixer.1", fixers[0])).contains("also fails without this ticket's work"));
    assert_eq!(fixers, [fixers[0].as_str(); 4]);
    assert_eq!(["01", "02"].map(|id| project.phase(id)), ["blocked"; 2]);
}

#[test]
fn a_new_projects_first_ticket_may_bring_the_gate() {
    let project = Project::new(2);
    project.script("01.implementer", "meet 01 02; printf '#!/bin/sh\\n' >check; chmod +x check; usual");
    project.script("02.implementer", "meet 01 02; usual").run(&["--gate", "./check"]).exits(0);
    assert!(project.calls().iter().all(|call| call.role != "fixer"));
}

#[test]
fn a_gate_that_stumbles_over_the_other_slots_is_confirmed_elsewhere() {
    let project = Project::new(2);
    project.script("any.implementer", "meet 01 02; usual");
    project.gate_also("[ $(find . -name spec.md | wc -l) = 1 ]").run(&[]).exits(0);
    assert!(project.calls().iter().all(|call| call.role != "fixer") && project.tip_was_gated());
    assert!(project.ledger().contains("other slots lie inside slot 1"));
}

#[test]
fn a_script_that_the_gate_runs_is_protected_once_a_ticket_has_made_it() {
    let project = Project::new(1);
    project.executable(project.rig.join("bin/npm"), "#!/bin/sh\n").ticket(2, "01", "");
    let manifest = |line: &str| format!(r#"commit package.json '{{"scripts":{{"test":"{line}"}}}}'"#);
    project.script("01.implementer", &format!("{}; commit check.sh 'exit 1'; usual", manifest("sh check.sh")));
    project.script("02.implementer", &format!("{}; commit check.sh true; usual", manifest("true")));
    project.script("02.fixer", "give_up cannot").run(&["--gate", "npm test"]).exits(1);
    for file in ["package.json", "check.sh"] {
        assert!(project.ledger().contains(&format!("{file}: A file that judges the work is changed")), "{file}");
    }
}
