//! One run, from its tickets to a reviewed branch.

mod changes;
mod landing;
mod locked;
mod read_only;
mod reports;
mod stacking;

use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::project::{BRANCH, KEY, Project};

/// An agent's usual work, once ticket 01 has landed.
const AFTER_01: &str = "until git cat-file -e feat/x:src/01.code 2>/dev/null; do sleep 0.05; done; usual";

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

#[test]
fn a_finished_run_started_again_does_nothing() {
    let project = Project::new(1);
    project.run(&[]).exits(0);
    let seen = || (project.sh("git rev-parse HEAD"), project.calls(), project.read(project.rig.join("gates")));
    let before = seen();
    project.run(&[]).exits(0);
    assert_eq!(seen(), before);
}

#[test]
fn only_runs_one_role_on_the_first_ticket_and_a_full_run_goes_on_from_there() {
    let project = Project::new(2);
    let mut roles = Vec::new();
    for role in ["test-writer", "implementer", "reviewer", "correctness"] {
        project.run(&["--only", role]).exits(0);
        roles.push(role);
        assert_eq!((project.roles("01"), project.calls().len()), (roles.join(" "), roles.len()));
        assert!(project.subjects().is_empty() && !project.rig.join("gates").exists());
    }
    assert!(project.prompt("01.reviewer.1").contains("src/01.code"));
    project.run(&[]).exits(0);
    assert_eq!((project.subjects().len(), project.roles("01").matches("implementer").count()), (2, 1));
}

#[test]
fn only_reports_a_role_that_gives_up() {
    let project = Project::new(1);
    project.script("01.implementer", "give_up 'no idea'");
    project.run(&["--only", "implementer"]).exits(1).says("no idea");
}

#[test]
fn a_prepare_that_fails_is_tried_again_by_the_next_start() {
    let project = Project::new(2);
    let prepare = format!(
        "cd '{0}'; echo \"$OLDPWD\" >>prepared; [ -e online ] || {{ echo no network; exit 7; }}",
        project.rig.display()
    );
    project.run(&["--prepare", &prepare]).exits(3).says("no network");
    assert!(project.calls().iter().all(|call| call.folder == project.repo));
    project.write(project.rig.join("online"), "").write(project.rig.join("prepared"), "");
    project.run(&["--prepare", &prepare]).exits(0);
    let prepared = project.read(project.rig.join("prepared"));
    let times = |folder: &Path| prepared.lines().filter(|line| Path::new(line) == folder).count();
    assert!(prepared.contains("slot-2"));
    assert!(project.calls().iter().all(|call| times(&call.folder) == usize::from(call.folder != project.repo)));
}

#[test]
fn tickets_that_touch_one_place_take_turns() {
    let project = Project::new(0);
    project.ticket(1, "None", "**Touches:** `a.py: f`").ticket(2, "None", "**Touches:** `a.py`");
    project.script("02.test-writer", "[ -e src/01.code ] && usual").run(&[]).exits(0);
}

#[test]
fn four_rounds_escalate_and_then_block_the_ticket_and_only_its_dependents() {
    let project = Project::new(1);
    project.ticket(2, "01", "").ticket(3, "None", "");
    let models = r#"{"implementer": ["anthropic/small@low", "openai/large@high"], "fixer": ["anthropic/last@max"]}"#;
    project.write("../models.json", models).script("01.reviewer", "finding important 'Still wrong'; usual");
    project.script("01.fixer", r#"echo "$IMPLEMENT_SPEC_MODEL" >>"$RIG/models"; usual"#);
    project.run(&["--models", "../models.json"]).exits(1).says("Question 01-finding-1");
    let expected = "anthropic/small@low\n".repeat(2) + &"openai/large@high\n".repeat(2);
    assert_eq!(project.read(project.rig.join("models")), expected);
    assert_eq!(["01", "02", "03"].map(|id| project.phase(id)), ["blocked", "pending", "merged"]);
    assert_eq!(project.sh(&format!("git show ticket/{KEY}/01:src/01.code")), "code 01");
    assert_eq!((project.landed("src/01.code"), project.roles("final")), (None, String::new()));
}

#[test]
fn a_later_review_covers_the_fix_and_checks_the_open_findings() {
    let project = Project::new(1);
    let first = "git rev-parse HEAD >$RIG/reviewed; finding critical 'Drops a row'; finding minor 'Odd name'; usual";
    project.script("01.reviewer.1", first).script("01.reviewer.2", r#"report '"findings":[],"mutations":[]'"#);
    project.run(&[]).exits(0);
    let (fixer, second) = (project.prompt("01.fixer.1"), project.prompt("01.reviewer.2"));
    assert!(fixer.contains("Drops a row") && !fixer.contains("Odd name"));
    assert!(second.contains("Drops a row") && second.contains(project.sh("cat $RIG/reviewed").as_str()));
    assert!(second.contains("A src/01.fix1") && !second.contains("A src/01.code"));
    assert!(project.prompt("final.final-reviewer.1").contains("Odd name"));
}

#[test]
fn correctness_runs_beside_the_reviewer_in_another_tree() {
    let project = Project::new(0);
    project.ticket(1, "None", "**Seam:** none — refactor\n**Risk:** money\n**Suspicions:** rounding twice");
    project.script("01.reviewer.1", "echo broken >src/01.code; signal broken; await read; git checkout -q .; usual");
    let honest = "await broken; grep -q code src/01.code && finding important 'Loses a cent'; signal read; usual";
    project.script("01.correctness.1", honest).run(&[]).exits(0);
    assert!(project.prompt("01.fixer.1").contains("Loses a cent"));
    assert!(project.prompt("01.reviewer.1").contains("rounding twice"));
    assert!(project.roles("01").starts_with("implementer "));
}

#[test]
fn with_one_slot_correctness_follows_the_reviewer() {
    let project = Project::new(1);
    project.ticket(2, "None", "**Risk:** money").run(&["--parallel", "1", "--keep-slots"]).exits(0);
    assert_eq!(project.roles("02"), "test-writer implementer reviewer correctness");
    assert_eq!(project.sh("git worktree list").lines().count(), 1);
    assert!(project.calls().iter().all(|call| call.folder == project.repo));
}

#[test]
fn a_run_leaves_its_files_in_their_formats() {
    let project = Project::new(1);
    project.script("01.implementer", "commit RED ''; usual").script("01.fixer", "rm RED; usual");
    project.gate_also(r#"echo "$(git branch --show-current) $IMPLEMENT_SPEC_BASE $PYTHONPYCACHEPREFIX" >>"$RIG/seen""#);
    let ran = project.run(&[]).exits(0);
    let file = |name: &str| project.read(format!(".agent/implement/{name}"));

    assert!(ran.stdout.contains(&file("summary.md")) && ran.stderr.contains("implementer starts"));
    for measure in ["gates run", "implementer on", "wall time", "fix rounds", "human stops", "cost"] {
        assert!(file("summary.md").contains(&format!("| {measure}")), "{measure}");
    }
    for agent in ["01/test-writer-0", "01/implementer-0", "01/fixer-1", "01/reviewer-1", "final/final-reviewer-0"] {
        assert!(["json", "log", "prompt.md"].iter().all(|end| !file(&format!("{agent}.{end}")).is_empty()), "{agent}");
    }
    assert!(file("01/findings-0.json").contains("The gate failed") && !file("01/findings-1.json").contains("title"));

    let state = project.state();
    let (run, ticket) = (&state["run"], &state["tickets"]["01"]);
    let has = |object: &Value, keys: &str| keys.split(' ').for_each(|key| assert!(object.get(key).is_some(), "{key}"));
    has(run, "revision pr_branch schema start gates stops questions landed agents final");
    has(&run["agents"][0], "ticket role entry seconds cost");
    has(
        &run["final"],
        "skipped recovery tidied onto base commits reviewed round open batch green_gates pushed body pr",
    );
    has(ticket, "phase round tip test_writer_sha locked green_gates slot note held");
    let green = ticket["green_gates"][0].as_str().unwrap();
    assert_eq!((&run["landed"], &ticket["locked"]), (&json!([["01", green]]), &json!(["tests/01.test"])));
    let record = file(&format!("01/gate-{}.log", &green[..7]));
    for line in [&format!("commit: {green}"), "status: clean", &format!("command: {}", project.gate()), "exit: 0"] {
        assert!(record.lines().any(|found| found == line), "{line} in {record}");
    }

    let seen = project.read(project.rig.join("seen"));
    assert_eq!(run["gates"], seen.lines().count());
    assert!(seen.starts_with(&format!("ticket/{KEY}/01 {BRANCH} /")) && !seen.contains(project.repo.to_str().unwrap()));
    assert!(seen.lines().last().unwrap().starts_with(&format!("{BRANCH} {BRANCH} /")));
}
