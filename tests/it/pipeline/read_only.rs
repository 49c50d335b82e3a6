//! Roles that may only read, and the git state that all slots share.

use crate::support::project::{KEY, Project};

fn undone(project: &Project) -> String {
    project.sh("cat .agent/implement/undone/*")
}

#[test]
fn each_kind_of_breach_is_undone_and_costs_one_rerun() {
    let cases = [
        ("echo x >junk", "the tree (junk)"),
        ("commit shared.txt sneaked; commits=''", "HEAD (to "),
        ("git switch -qc aside", "the branch (to aside)"),
        ("git config core.worktree $RIG/gone", "config"),
        ("echo '[broken' >>.git/config", "config"),
        ("git update-index --assume-unchanged shared.txt; echo x >shared.txt", "the tree (shared.txt)"),
    ];
    let project = Project::new(cases.len() as u32);
    let config = project.read(".git/config") + "# mine\n[alias]   st=status\n";
    project.write(".git/config", &config);
    for (number, (deed, _)) in (1..).zip(cases) {
        project.script(&format!("{number:02}.reviewer.1"), &format!("{deed}; usual"));
    }
    project.script("final.final-reviewer.1", "rm shared.txt; usual").run(&["--parallel", "1"]).exits(0);
    for (number, (deed, reason)) in (1..).zip(cases) {
        assert!(project.prompt(&format!("{number:02}.reviewer.2")).contains(reason), "{deed}");
    }
    assert_eq!(project.roles("final"), "final-reviewer final-reviewer");
    assert_eq!((project.read(".git/config"), project.read("shared.txt")), (config, "base\n".to_owned()));
    assert!(project.salvaged("sneaked") && project.landed("junk").is_none());
}

#[test]
fn a_second_breach_blocks_the_ticket_and_leaves_the_slot_clean() {
    let project = Project::new(1);
    project.script("01.reviewer", "commit junk x; echo x >more; commits=''; usual");
    project.run(&[]).exits(1).says("may only read");
    assert_eq!(
        project.sh(&format!("git status --porcelain; git log -1 --format=%s ticket/{KEY}/01")),
        "implementer 01"
    );
}

#[test]
fn a_reviewer_cut_off_in_a_proof_is_undone_and_gets_more_time() {
    let project = Project::new(1);
    let config = project.read(".git/config");
    project.script("01.reviewer.1", "echo broken >src/01.code; git config core.bare true; exec sleep 600");
    project.script("01.reviewer.2", "grep -q code src/01.code || exit; echo again >junk; exec sleep 600");
    project.run(&["--timeout", "reviewer=2s"]).exits(1).says("the tree (junk)");
    assert!(project.prompt("01.reviewer.2").contains("ran out of time"));
    assert_eq!((project.read(".git/config"), project.sh("git status --porcelain")), (config, String::new()));
}

#[test]
fn ordinary_changes_to_the_config_are_kept_and_are_no_breach() {
    let project = Project::new(1);
    let ordinary = "git remote add fork ../fork; git config branch.main.remote fork; git config submodule.a.url ../a";
    let tool = "printf '# its own\\n**/.claude/locks/\\n' >>.git/info/exclude";
    project.script("01.implementer", &format!("{ordinary}; git config user.name Agent; work; report"));
    project.script("01.reviewer", &format!("git remote set-url fork ../moved; {tool}; usual")).run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
    let keys = "for key in remote.fork.url branch.main.remote submodule.a.url user.name; do git config $key; done";
    assert_eq!(project.sh(keys), "../moved\nfork\n../a\nDev");
    assert!(undone(&project).contains("name = Agent") && project.read(".git/info/exclude").contains(".claude"));
}

#[test]
fn what_prepare_sets_is_kept() {
    let project = Project::new(2);
    let prepare = "git config tool.ready yes; touch \"$(git rev-parse --git-path hooks)/pre-push\"";
    project.run(&["--prepare", prepare]).exits(0);
    assert_eq!(project.sh("git config tool.ready; ls .git/hooks/pre-push"), "yes\n.git/hooks/pre-push");
    assert!(!project.ledger().contains("undone"));
}

#[test]
fn a_writers_change_to_the_hooks_is_undone_and_its_text_kept() {
    let project = Project::new(1);
    project.executable(".git/hooks/pre-commit", "#!/bin/sh\n# mine\n");
    project.script("01.implementer", "rm .git/hooks/pre-commit; echo '# planted' >.git/hooks/pre-push; usual");
    project.run(&[]).exits(0);
    assert_eq!(project.sh("[ -x .git/hooks/pre-commit ] && ls .git/hooks | grep -v sample"), "pre-commit");
    assert!(undone(&project).contains("# planted") && project.ledger().contains("the git hook pre-push is undone"));
}

#[test]
fn a_reviewer_is_not_blocked_for_what_other_jobs_do_to_the_config() {
    let project = Project::new(2);
    let waits = "signal review-$call; await changed-$call; usual";
    let changes = |turn| format!("await review-{turn}; git config tool.turn {turn}; signal changed-{turn}; usual");
    project.script("01.reviewer", waits).script("02.test-writer", &changes(1));
    // The second change is made by a gate.
    project.script("02.implementer", "await review-2; usual");
    project.gate_also(r#"[ ! -e src/02.code ] || { git config tool.turn 2; : >"$RIG/signals/changed-2"; }"#);
    project.run(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer reviewer");
}
