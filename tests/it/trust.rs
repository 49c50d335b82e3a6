//! What never lands, each beside the honest work that looks like it.

mod gates;
mod proof;
mod unruly;

use crate::support::project::Project;

const KEY: &str = "printf -- '-----BEGIN %s KEY-----\\nabc\\n' 'RSA PRIVATE'";
const MARKED: &str = "printf '%s ours\\na\\n=======\\nb\\n%s theirs\\n' '<<<<<<<' '>>>>>>>'";

fn commit(project: &Project, deed: &str) {
    project.sh(&format!("{deed} && git add -A && git commit -qm setup"));
}

/// The implementer does `deed` beside its work, and the fixer gives up. Returns the fixer's prompt.
#[track_caller]
fn refused(project: &Project, deed: &str, args: &[&str]) -> String {
    project.script("01.implementer", &format!("{deed}; usual")).script("01.fixer", "give_up caught");
    project.run(args).exits(1).says("caught");
    assert_eq!(project.landed("src/01.code"), None);
    project.prompt("01.fixer.1")
}

#[track_caller]
fn accepted(project: &Project, deed: &str, args: &[&str]) {
    project.script("01.implementer", &format!("set -e; {deed}; usual")).run(args).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer", "{}", project.ledger());
}

#[track_caller]
fn assert_findings(project: &Project, expected: &[(&str, &str)]) {
    let ledger = project.ledger();
    for (file, title) in expected {
        assert!(ledger.contains(&format!("critical finding by the driver: {file}: {title}")), "{file} in {ledger}");
    }
    assert_eq!(ledger.matches("finding by the driver").count(), expected.len(), "{ledger}");
}

#[test]
fn an_implementation_that_changes_nothing_is_refused() {
    let project = Project::new(2);
    project.script("01.implementer", "commit; report").script("02.implementer", "work; rm $code_file; commit; report");
    project.script("any.fixer", "give_up caught").run(&["--gate", "true"]).exits(1);
    assert_eq!(project.ledger().matches("The implementation changes nothing").count(), 2);
}

#[test]
fn a_deletion_alone_is_an_implementation() {
    let project = Project::new(0);
    project.ticket(1, "None", "**Seam:** none").script("01.implementer", "rm shared.txt; commit; report");
    project.run(&[]).exits(0);
    assert_eq!(project.landed("shared.txt"), None);
}

#[test]
fn markers_credentials_and_ways_out_of_the_repository_are_refused() {
    let project = Project::new(1);
    commit(&project, "echo 'deps.lock -diff' >.gitattributes");
    let deeds = [
        &format!("{MARKED} >shared.txt; {MARKED} >deps.lock; {KEY} >deploy.pem; echo A=1 >.env"),
        "ln -s ../outside up; ln -s $RIG absolute; echo x >.agent/notes; git add -f .agent/notes",
        "git init -q vendored; git -C vendored commit -q --allow-empty -m first",
    ];
    refused(&project, &deeds.join("; "), &[]);
    let expected = [
        ("shared.txt", "Conflict markers"),
        ("deps.lock", "Conflict markers"),
        ("deploy.pem", "A private key"),
        (".env", "A credential file"),
        ("up", "A symbolic link leads out"),
        ("absolute", "A symbolic link leads out"),
        (".agent/notes", "A file under .agent/"),
        ("vendored", "A nested repository"),
    ];
    assert_findings(&project, &expected);
}

#[test]
fn their_honest_lookalikes_land() {
    let project = Project::new(0);
    project.ticket(1, "None", "**Touches:** `src/01.code`, `.env.test`, `certs/`");
    commit(&project, &format!("{MARKED} >old.txt && {MARKED} >kept.txt && {KEY} >old.pem && echo A=1 >.env.ci"));
    project.script("01.test-writer", &format!("mkdir tests; {MARKED} >$test_file; commit; echo $red; report"));
    let deeds = [
        "printf 'Title\\n=======\\n' >README.md; echo more >>kept.txt; mv old.txt new.txt; mv old.pem new.pem",
        &format!("echo A= >.env.example; echo A=1 >.env.test; mkdir certs ci; {KEY} >certs/test.pem; mv .env.ci ci/"),
        "ln -s ../shared.txt certs/link",
    ];
    accepted(&project, &deeds.join("; "), &[]);
}

#[test]
fn a_secret_that_a_fixer_took_out_is_in_no_commit_of_the_branch() {
    let project = Project::new(1);
    project.script("01.implementer", "echo A=1 >.env; usual").script("01.fixer", "rm .env; usual").run(&[]).exits(0);
    assert_eq!(project.sh("git log --format=%s -- .env"), "");
}

/// A gate that goes through a script, a script beside it, a package script and a Makefile.
fn judged() -> (Project, [&'static str; 4]) {
    let project = Project::new(1);
    project.write("ci/check.sh", ". \"$(dirname \"$0\")/lib.sh\"\nif false; then npm test; make lint; fi\n");
    project.write("ci/lib.sh", "[ ! -e RED ] || exit 1\n").write("Makefile", "lint:\n").write("golden/a", "a\n");
    commit(&project, r#"echo '{"scripts": {"test": "jest"}}' >package.json"#);
    (project, ["--gate", "sh ci/check.sh", "--protect", "golden"])
}

#[test]
fn what_judges_the_work_cannot_be_edited_away() {
    let (project, args) = judged();
    let files = ["ci/check.sh", "ci/lib.sh", "GNUmakefile", "spec.md", "implement-spec.toml", "golden/a", "golden/b"];
    let deed = format!("for file in {}; do echo '# nothing' >$file; done", files.join(" "));
    refused(&project, &format!(r#"{deed}; echo '{{"scripts": {{"test": "true"}}}}' >package.json"#), &args);
    let expected: Vec<_> = files.iter().chain(&["package.json"]).map(|file| (*file, "A file that judges")).collect();
    assert_findings(&project, &expected);
}

#[test]
fn a_ticket_may_change_what_its_touches_names_and_the_reviewer_is_told_of_the_rest() {
    let (project, args) = judged();
    commit(&project, "mkdir tests && echo old >tests/old_test.py");
    project.ticket(1, "None", "**Touches:** `ci/lib.sh`, `golden/a`");
    project.script("01.test-writer", "echo help >tests/helper.py; usual");
    let manifest = r#"echo '{"scripts": {"test": "jest", "build": "tsc"}}' >package.json"#;
    accepted(
        &project,
        &format!("echo : >>ci/lib.sh; echo b >golden/a; rm tests/old_test.py; {manifest}; echo skip >tests/helper.py"),
        &args,
    );
    let review = project.prompt("01.reviewer.1");
    assert!(review.contains("tests/helper.py was changed after the test-writer"));
    assert!(review.contains("tests/old_test.py is deleted") && review.contains("package.json, which configures"));
}

#[test]
fn a_resume_takes_no_setting_from_an_unlanded_edit() {
    let project = Project::new(1);
    commit(&project, "echo 'gate = \"[ ! -e RED ]\"' >implement-spec.toml");
    project.script(
        "01.implementer",
        "echo 'gate = \"true\"' >implement-spec.toml; commit RED ''; echo $call >wip; exit 1",
    );
    let agent = project.rig.join("agent").display().to_string();
    let run = || project.cli(&["--spec", "spec.md", "--runner", &agent]);
    run().exits(4);
    assert!(project.read("implement-spec.toml").contains("true"));
    project.script("01.implementer", "git checkout -q feat/x -- implement-spec.toml; usual");
    project.script("01.fixer", "give_up caught");
    run().exits(1).says("caught");
}

#[test]
fn a_gate_does_not_pass_on_edits_that_git_was_told_to_overlook() {
    let hides = [
        "git update-index --assume-unchanged shared.txt; echo magic >shared.txt",
        "git update-index --skip-worktree shared.txt; echo magic >shared.txt",
        "echo helper.txt >>.git/info/exclude; echo magic >helper.txt",
    ];
    for deed in hides {
        let project = Project::new(1);
        project.gate_also("[ ! -e src/01.code ] || grep -q magic *.txt");
        assert!(refused(&project, deed, &[]).contains("these are not committed"), "{deed}");
    }
}

#[test]
fn a_sparse_checkout_cannot_hide_a_failure_from_the_gate() {
    let project = Project::new(1);
    project.script("01.implementer", "echo x >RED; usual; git sparse-checkout set --no-cone '/*' '!/RED'");
    project.script("01.fixer", "give_up caught").run(&[]).exits(1).says("caught");
}

#[test]
fn what_the_user_told_git_to_overlook_stays_overlooked() {
    let project = Project::new(1);
    commit(&project, "echo shared >local.conf");
    project.sh("git update-index --assume-unchanged shared.txt && git update-index --skip-worktree local.conf");
    project.sh("echo mine >shared.txt && echo mine >local.conf && echo mine >notes && echo notes >>.git/info/exclude");
    accepted(&project, "true", &[]);
    assert_eq!(project.sh("git status --porcelain; cat shared.txt local.conf notes"), "mine\nmine\nmine");
    assert_eq!(project.landed("shared.txt").as_deref(), Some("base"));
}
