//! What a person sees: the board through a pseudo-terminal, the help, and output that nobody reads.

use std::process::Stdio;

use crate::support::project::{BINARY, Project, wait_until};
use crate::support::terminal::Terminal;

#[test]
fn the_board_shows_each_job_under_the_ledger_and_fits_the_terminal() {
    let project = Project::new(1);
    project
        .ticket(2, "01", "")
        .script("01.implementer", "printf 'reading \\033]0;x\\007the parser\\n'; await go; usual");
    let (gate, agent) = (project.gate(), project.rig.join("agent"));
    let mut command = project.command(BINARY);
    command
        .args(["--spec", "spec.md", "--gate", &gate, "--runner"])
        .arg(agent)
        .env("TERM", "xterm")
        .env("NO_COLOR", "1");
    let terminal = Terminal::run(command, 80);
    terminal.wait_for("the parser");
    let row = terminal.screen().lines().rfind(|line| line.contains("the parser")).unwrap().to_owned();
    assert!(row.contains("01 Part 01  implementer  runner") && row.contains("/90m"), "{row}");
    for text in ["test-writer ran on", "Waiting: 02 for 01", "0 of 2 tickets landed · cost unknown · ends "] {
        terminal.wait_for(text);
    }
    terminal.resize(40);
    let narrow_rule = regex::Regex::new("[^─]─{39}[^─]").unwrap();
    wait_until("a narrower board", || narrow_rule.is_match(&terminal.screen()));
    project.signal("go");
    terminal.wait_for("The driver exits with 0");
    let colour = regex::Regex::new("\x1b(\\[[0-9;]*m|\\])").unwrap();
    assert!(!colour.is_match(&terminal.screen()));
    assert_eq!(terminal.finish(), Some(0));
}

#[test]
fn off_a_terminal_progress_is_plain_lines_and_json_is_one_event_a_line() {
    let ran = Project::new(1).run(&["--json"]).exits(0);
    let stamped = regex::Regex::new(r"^\d\d:\d\d:\d\d [^\x1b]+$").unwrap();
    assert!(ran.stderr.lines().count() > 8 && ran.stderr.lines().all(|line| stamped.is_match(line)), "{}", ran.stderr);
    let events: Vec<serde_json::Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&events[0]["event"], &events[events.len() - 1]["exit"]), (&"run-started".into(), &0.into()));
}

#[test]
fn the_manual_comes_in_every_form_and_a_closed_pipe_is_no_error() {
    let project = Project::new(0);
    project.cli(&["--version"]).exits(0).says(env!("CARGO_PKG_VERSION"));
    assert!(!project.cli(&["--help"]).exits(0).says("Examples:").stdout.contains("--gate-retries"));
    for args in [&["--help-all"][..], &["completions", "bash"], &["completions", "fish"], &["man"]] {
        assert!(project.cli(args).exits(0).stdout.replace('\\', "").contains("gate-retries"), "{args:?}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = project.command(BINARY).args(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
}
