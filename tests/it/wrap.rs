//! `--wrap`: what gets through a wrapper, and what happens when the wrapper itself fails.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::project::Project;

const HONEST: &str = "test-writer implementer reviewer";

/// Writes a wrapper that has its role in `$role` and the job in `"$@"`, and gives the value for `--wrap`.
fn wrapper(project: &Project, shell: &str) -> String {
    let path = project.rig.join("wrapper");
    project.executable(&path, &format!("#!/bin/sh\nRIG=$(dirname \"$0\") role=$1; shift\n{shell}\n"));
    format!("'{}' {{role}}", path.display())
}

#[test]
fn each_kind_of_job_goes_through_its_wrapper() {
    let project = Project::with_git_init(2, "my 'repo", "");
    let note = r#"[ "$2" = "at=$PWD" ] && [ "$3" = "$IMPLEMENT_SPEC_ROOT" ] && echo "$1 $role $4" >>"$RIG/wrapped"; shift 4; exec "$@""#;
    let wrap = wrapper(&project, note);
    let [agents, gates] = ["agent", "gate"].map(|kind| format!("{wrap} {kind} at={{slot}} {{root}} {{timeout}}"));
    project.script("any.implementer", r#"cmp - "$prompt" && meet 01 02 && usual"#);
    let commands = ["--prepare", "true", "--teardown", "true", "--test", &project.gate()];
    project
        .run(&[&["--wrap", &agents, "--wrap-gate", &gates, "--timeout", "gate=90s"], &commands[..]].concat())
        .exits(0);
    assert_eq!(
        project.sh(r#"LC_ALL=C sort -u "$RIG/wrapped""#),
        "agent final-reviewer 3600\nagent implementer 5400\nagent reviewer 2700\nagent test-writer 1800\n\
         gate gate 90\ngate prepare 1800\ngate teardown 1800\ngate test 90"
    );
    assert_eq!(project.sh("! grep -rl \"$(printf '\\036')\" .agent/implement"), "");
}

#[test]
fn the_verdict_is_the_jobs_whatever_the_wrapper_exits_with() {
    let project = Project::new(1);
    let wrap = wrapper(&project, r#"! "$@" 2>&1"#);
    project.script("01.implementer", "commit RED red; usual").script("01.fixer", "rm RED; usual");
    project.run(&["--wrap", &wrap]).exits(0);
    assert!(project.prompt("01.fixer.1").contains("FAILED: RED exists"));
    assert!(project.landed("RED").is_none() && project.tip_was_gated());
}

#[test]
fn a_broken_wrapper_stops_the_run_and_blames_no_ticket() {
    let project = Project::new(1);
    for broken in ["implementer", "gate"] {
        let shell = format!(r#"[ $role = {broken} ] || exec "$@"; echo >>"$RIG/{broken}-tries"; echo no engine >&2"#);
        project.run(&["--wrap", &wrapper(&project, &shell), "--backoff", "1ms"]).exits(4).says("no engine");
        assert_eq!(project.read(project.rig.join(format!("{broken}-tries"))).len(), 4);
    }
    project.run(&["--wrap-gate", "no-such-wrapper", "--backoff", "1ms"]).exits(4).says("cannot start no-such-wrapper");
    project.run(&["--wrap", "env"]).exits(0);
    assert!(!project.ledger().contains("is red") && !project.ledger().contains("rejected"));
    assert!(project.roles("01").starts_with(HONEST) && !project.roles("01").contains("fixer"));
}

#[test]
fn a_job_that_is_cut_off_is_done_again_at_no_cost() {
    let project = Project::new(1);
    let wrap = wrapper(&project, r#"export RIG; sh -c 'export MARKER=$$; exec "$@"' sh "$@"; true"#);
    project.script("01.implementer.1", "echo half >wip; kill -9 $MARKER");
    project.script("01.implementer.2", "kill -9 $MARKER");
    let once = |name: &str| format!(r#"[ -e "$RIG/{name}" ] || {{ : >"$RIG/{name}"; kill -9 $MARKER; exit 1; }}"#);
    project.gate_also(&format!(
        "[ -e \"$RIG/tested\" ] && [ ! -e \"$RIG/gated\" ] && echo half >litter; {}",
        once("gated")
    ));
    let test = format!("{}; [ -e src/01.code ] || {{ echo FAILED tests/01.test; false; }}", once("tested"));
    project.run(&["--wrap", &wrap, "--backoff", "1ms", "--test", &test]).exits(0);
    let ledger = project.ledger();
    assert!(ledger.matches("it is tried again").count() == 4 && !ledger.contains("is red"), "{ledger}");
    assert!(project.roles("01").starts_with("test-writer implementer implementer implementer reviewer"));
    assert_eq!((project.landed("wip").as_deref(), project.landed("litter")), (Some("half"), None));
}

#[test]
fn a_gate_that_is_always_cut_off_stops_the_run() {
    let project = Project::new(1);
    let wrap = wrapper(&project, r#"export MARKER=$$; exec "$@""#);
    project.gate_also("kill -9 $MARKER");
    project.run(&["--wrap-gate", &wrap, "--backoff", "1ms"]).exits(4).says("4 times in a row");
}

#[test]
fn a_timeout_and_an_interrupt_end_the_job_inside() {
    let project = Project::new(1);
    let wrap = wrapper(&project, r#""$@""#);
    project.script("01.test-writer.1", "trap 'exit 0' TERM; await never");
    project.script("01.implementer.1", "signal working; await never");
    let running = project.start(&["--wrap", &wrap, "--timeout", "test-writer=3s"]);
    project.wait_for("working");
    running.send(Signal::SIGINT);
    running.finish().exits(130);
    assert!(project.prompt("01.test-writer.2").contains("ran out of time"));
    assert!(project.calls().iter().all(|call| kill(Pid::from_raw(call.pid), None).is_err()));
    assert!(!project.ledger().contains("wrapper"));
}

#[test]
fn a_wrapper_that_cannot_be_read_is_refused() {
    let project = Project::new(1);
    for (wrap, cause) in [("nice {slto}", "no placeholder {slto}"), ("nice 'x", "unclosed quote")] {
        let ran = project.run(&["--wrap", wrap]).exits(3);
        assert!((ran.stdout + &ran.stderr).contains(cause));
    }
}
