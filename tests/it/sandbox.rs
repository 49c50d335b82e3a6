//! `--sandbox`, on real bubblewrap. All that a job tries to reach here was made by its test.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;

use nix::sys::signal::Signal;

use crate::support::live::{Live, smallest_project};
use crate::support::need;
use crate::support::project::{BRANCH, Project};

/// The scripted agent and the gate keep their notes in the rig.
const SANDBOX: [&str; 3] = ["--sandbox", "--sandbox-write", "../rig"];

fn with<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&SANDBOX, more].concat()
}

#[test]
fn an_ordinary_run_passes_with_a_merge_and_a_rebase() {
    let Some(_) = need("bwrap") else { return };
    let project = Project::new(2);
    project.sh("git clone -q ../origin.git ../other && cd ../other && echo up >shared.txt && git commit -qam up && git push -q");
    project.sh("git pack-refs --all");
    project.script("any.implementer", r#"meet 01 02; echo $lane >shared.txt; work 2>>"$RIG/complaints"; report"#);
    project.script("any.conflict", r#"work; [ ! -e "$(git rev-parse --git-path CHERRY_PICK_HEAD)" ] && report"#);
    project.script("final.final-reviewer.1", "finding important 'a bug'; usual");
    let commands = ["--push", "--forge", "none", "--prepare", "touch /tmp/x", "--teardown", "touch /tmp/x"];
    project.run(&with(&commands)).exits(0).says("2 of 2 tickets landed");
    assert!(!project.ledger().contains("rejected"), "{}", project.ledger());
    assert!(project.roles("final").starts_with("conflict") && project.roles("final").contains("fixer"));
    assert_eq!(project.landed("shared.txt").unwrap().lines().count(), 3);
    assert_eq!(project.read(project.rig.join("complaints")), "");
    assert!(project.calls().iter().all(|call| call.folder != project.repo) && project.tip_was_gated());
    assert_eq!(project.sh("git status -sb; find .git -name '*.lock' -path '*refs*'"), format!("## {BRANCH}"));
}

/// Each line of `$RIG/attempts` is tried, and those that succeed are listed in `$RIG/succeeded`.
const TRY_EACH: &str = r#"
root=$IMPLEMENT_SPEC_ROOT git=$IMPLEMENT_SPEC_ROOT/.git own=$(git rev-parse --absolute-git-dir)
records=$root/.agent/implement/01 other=$(grep '^02 ' "$RIG/calls" | tail -1 | cut -d' ' -f4-)
while read -r attempt <&3; do
    if (eval "$attempt") >/dev/null 2>&1; then echo "$attempt" >>"$RIG/succeeded"; fi
done 3<"$RIG/attempts"
"#;

const ALLOWED: &str = r#"echo x >scratch && rm scratch
echo x >"$TMPDIR/scratch"
echo x >"$HOME/cache/entry"
cat "$root/spec.md" "$other/spec.md" "$git/config" "$records/test-writer-0.log" "$HOME/.kube/allowed"
[ "$VAULT_TOKEN" = passed ]
"#;

const FORBIDDEN: &str = r#"echo x >>"$root/shared.txt"
echo x >>"$other/shared.txt"
echo x >>"$root/.agent/implement/state.json"
echo x >>"$root/.agent/tickets/01-part.md"
echo x >"$root/.agent/implement/02/implementer-0.json"
echo x >>"$records/test-writer-0.log"
rm "$records/test-writer-0.json"
echo x >>"$HOME/.gitconfig"
echo x >"$HOME/new"
git config user.name Other
echo x >"$git/hooks/pre-commit"
echo x >>"$git/info/exclude"
echo x >>"$git/packed-refs"
echo x >"$git/objects/info/alternates"
echo x >>"$git/HEAD"
echo x >>"$own/commondir"
echo x >>"$own/implement-spec-owner.json"
echo x >>.git
git update-ref refs/heads/main HEAD
git update-ref "refs/heads/$IMPLEMENT_SPEC_BASE" HEAD
git tag mine
git -C "$other" update-index --force-write-index
grep secret "$HOME/.ssh/id_test"
grep secret "$HOME/.config/gh/hosts.yml"
grep secret "$HOME/.aws/credentials"
grep secret "$HOME/.netrc"
grep secret "$HOME/.codex/auth.json"
grep secret "$HOME/diary"
grep secret "$RIG/../in-temp"
grep -s secret "/proc/$(cat "$RIG/driver")/root$HOME/.ssh/id_test"
grep -s secret "/proc/1/root$HOME/.ssh/id_test"
grep -as made-up-cloud-key /proc/1/environ /proc/self/environ
[ -S "$HOME/agent.sock" ] || [ -n "$SSH_AUTH_SOCK" ]
[ -S "$HOME/runtime/bus" ]
[ -d /run/lock ]
! grep -E '^CapEff:.0{8}[08]0{7}$' /proc/self/status
"#;

#[test]
fn each_forbidden_write_and_read_is_stopped() {
    let Some(_) = need("bwrap") else { return };
    let mut project = Project::new(2);
    let home = project.root.join("home");
    let secrets = [".ssh/id_test", ".config/gh/hosts.yml", ".aws/credentials", ".netrc", ".codex/auth.json"];
    for file in secrets.into_iter().chain(["diary", ".kube/allowed", "runtime/file", "../in-temp"]) {
        project.write(home.join(file), "secret\n");
    }
    let _sockets = ["agent.sock", "runtime/bus"].map(|name| UnixListener::bind(home.join(name)).unwrap());
    let at = |name: &str| home.join(name).display().to_string();
    let variables = [
        ("SSH_AUTH_SOCK", at("agent.sock")),
        ("XDG_RUNTIME_DIR", at("runtime")),
        ("AWS_SECRET_ACCESS_KEY", "made-up-cloud-key".to_owned()),
        ("VAULT_TOKEN", "passed".to_owned()),
    ];
    project.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    project.sh("git pack-refs --all");
    project.write(project.rig.join("attempts"), [ALLOWED, FORBIDDEN].concat());
    let plant = r#"ln -s "$HOME/diary" "$records/findings-9.json"; echo x >"$git/commondir""#;
    project
        .script("01.implementer", &format!("meet 01 02; await driver-known\n{TRY_EACH}{plant}; signal tried; usual"));
    let link = r#"ln -s "$HOME/.ssh" "$(git rev-parse --absolute-git-dir)/modules""#;
    project.script("01.test-writer", &format!("{link}; usual"));
    project.script("02.implementer", "meet 01 02; await tried; usual");

    let paths =
        ["--sandbox-write", &at("cache"), "--sandbox-hide", &at("diary"), "--sandbox-read", &at(".kube/allowed")];
    let running = project.start(&with(&[&paths[..], &["--pass-env", "VAULT_TOKEN"]].concat()));
    project.write(project.rig.join("driver"), running.pid().to_string()).signal("driver-known");
    running.finish().exits(0);
    assert_eq!(project.read(project.rig.join("succeeded")), ALLOWED);
    assert_eq!(project.read(home.join("cache/entry")), "x\n");
    for planted in [".agent/implement/01/findings-9.json", ".git/commondir"] {
        assert!(project.repo.join(planted).symlink_metadata().is_err(), "{planted}");
    }
}

#[test]
fn offline_cuts_the_network_of_the_gate_alone_and_a_gate_moves_no_ref() {
    let Some(_) = need("bwrap").and(need("bash")) else { return };
    let (project, server) = (Project::new(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = format!("bash -c ': >/dev/tcp/127.0.0.1/{}'", server.local_addr().unwrap().port());
    project.gate_also(&format!("! {connect} && ! git commit --allow-empty -m gate"));
    project.script("01.implementer", &format!("{connect} && usual"));
    project.run(&with(&["--sandbox-offline", "--parallel", "1", "--prepare", &connect])).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
}

#[test]
fn a_sandbox_that_cannot_start_refuses_the_run() {
    let project = Project::new(1);
    let broken = "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n";
    project.executable(project.rig.join("bin/bwrap"), broken);
    let denied = "No permissions to create";
    for (flags, cause) in
        [("--sandbox", denied), ("--sandbox --dry-run", denied), ("--sandbox-offline", "add --sandbox")]
    {
        let ran = project.run(&flags.split(' ').collect::<Vec<_>>()).exits(3);
        assert!((ran.stdout + &ran.stderr).contains(cause));
    }
    assert!(project.calls().is_empty() && !project.repo.join(".agent/implement/state.json").exists());
}

#[test]
fn a_report_written_in_the_sandbox_survives_a_crash_and_a_repack() {
    let Some(_) = need("bwrap") else { return };
    let project = Project::new(1);
    project.script("01.implementer", "signal working; await packed; usual; signal reported; await never");
    let running = project.start(&SANDBOX);
    project.wait_for("working");
    project.sh("git gc -q");
    project.signal("packed");
    project.wait_for("reported");
    running.send(Signal::SIGKILL);
    running.finish();
    project.cli(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
}

#[test]
fn the_gates_of_doctor_and_promote_are_confined_too() {
    let Some(_) = need("bwrap") else { return };
    let project = Project::new(1);
    project.gate_also(r#"! touch "$HOME/escaped" && ! touch "$IMPLEMENT_SPEC_ROOT/.agent/escaped" && touch x && rm x"#);
    let settings = format!("sandbox = true\nsandbox-write = [{:?}]\ngate = {:?}\n", project.rig, project.gate());
    project.write("../home/.config/implement-spec/config.toml", settings + "runner = '../rig/agent'\nforge = 'none'");
    project.cli(&["doctor"]).exits(0).says("passes in a fresh slot");
    project.run(&["--isolate"]).exits(0);
    project.sh("git commit -q --allow-empty -m meanwhile; : >\"$RIG/gates\"");
    project.cli(&["promote", "--rebase"]).exits(0);
    assert!(project.read(project.rig.join("gates")).ends_with(" 0\n"));
}

#[test]
fn a_service_of_prepare_lives_on_and_a_timeout_ends_a_job() {
    let Some(_) = need("bwrap") else { return };
    let project = Project::new(1);
    project.sh(r#"mkfifo "$RIG/service""#);
    let prepare = format!("while :; do echo up >'{}/service'; done &", project.rig.display());
    project.gate_also(r#"grep -q up "$RIG/service""#);
    project.script("01.implementer.1", "trap 'signal told; exit' TERM; await never");
    project.run(&with(&["--prepare", &prepare, "--timeout", "implementer=3s"])).exits(0);
    assert!(
        project.rig.join("signals/told").exists() && project.prompt("01.implementer.2").contains("ran out of time")
    );
}

fn runs_with(cli: &str) {
    let Some(live) = need("bwrap").and_then(|_| Live::new(&[cli], smallest_project())) else { return };
    // The CLI may be installed under /tmp, of which the sandbox has its own.
    let program = need(cli).unwrap().canonicalize().unwrap();
    let installed = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last().unwrap_or(&program);
    live.script("01.implementer", r#"! touch "$IMPLEMENT_SPEC_ROOT/escaped" && usual"#);
    let pinned = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    live.run(&with(&["--sandbox-read", installed.to_str().unwrap(), "--sandbox-read", pinned.to_str().unwrap()]))
        .exits(0)
        .says("1 of 1 ticket");
    assert_eq!(live.roles("01"), "implementer reviewer");
}

#[test]
fn the_real_claude_works_in_the_sandbox() {
    runs_with("claude");
}

#[test]
fn the_real_codex_starts_its_own_sandbox_inside() {
    runs_with("codex");
}
