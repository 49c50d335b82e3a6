//! `--cluster slurm`, on a real Slurm.

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::support::need;
use crate::support::project::{Project, wait_until};
use crate::support::slurm::{NODES, Slurm};

const CLUSTER: [&str; 4] = ["--cluster", "slurm", "--backoff", "10ms"];
/// The first gate stays until it is ended, and says where it is.
const HANGS_ONCE: &str = r#"[ -e "$RIG/hung" ] || {
    echo "$$ $SLURMD_NODENAME" >"$RIG/hung"; : >"$RIG/signals/hanging"; while sleep 0.05; do :; done; false; }"#;

fn hung(project: &Project) -> (Pid, String) {
    project.wait_for("hanging");
    let text = project.read(project.rig.join("hung"));
    let (pid, node) = text.trim().split_once(' ').unwrap();
    (Pid::from_raw(pid.parse().unwrap()), node.to_owned())
}

/// An orphan stays a zombie until init comes round to it.
fn is_dead(process: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/status")).map_or(true, |status| status.contains("(zombie)"))
}

fn with(more: &[&'static str]) -> Vec<&'static str> {
    [&CLUSTER, more].concat()
}

#[test]
fn a_spec_runs_across_both_nodes() {
    let Some(slurm) = Slurm::start() else { return };
    let project = slurm.project(2);
    let refused = project.run(&with(&["--cluster-partition", "gpu"])).exits(3);
    assert!((refused.stdout + &refused.stderr).contains("Invalid partition"));

    let note = r#"echo "$SLURMD_NODENAME" >>"$RIG/nodes"; cmp - "$prompt" && meet 01 02 && usual"#;
    project.script("any.implementer", note);
    project.gate_also(r#"[ "$(squeue -h -j "$SLURM_JOB_ID" -o '%m %c')" = "50M 1" ] && [ -z "$PYTHONPYCACHEPREFIX" ]"#);
    let sizes = ["--cluster-agents", "--cluster-partition=main", "--cluster-cpus=1", "--cluster-memory=50M"];
    project.run(&with(&sizes)).exits(0).says("2 of 2 tickets landed");
    assert_eq!(project.sh(r#"sort "$RIG/nodes""#), NODES.join("\n"));
    assert!(project.tip_was_gated());
    assert_eq!(slurm.queue(), "");
}

#[test]
fn the_sandbox_and_a_wrapper_apply_on_the_node() {
    let Some(slurm) = need("bwrap").and_then(|_| Slurm::start()) else { return };
    let project = slurm.project(1);
    project.gate_also(r#"[ -n "$SLURMD_NODENAME" ] && [ "$WRAPPED" = gate ] && ! touch "$HOME/escaped""#);
    project.script("01.implementer", r#"[ -z "$SLURMD_NODENAME" ] && usual"#);
    project.run(&with(&["--sandbox", "--sandbox-write", "../rig", "--wrap", "env WRAPPED={role}"])).exits(0);
}

#[test]
fn the_time_limit_starts_after_the_queue_and_cancels_the_job() {
    let Some(slurm) = Slurm::start() else { return };
    let project = slurm.project(1);
    project.gate_also(HANGS_ONCE);
    slurm.ask("scontrol update partition=main state=down");
    let running = project.start(&with(&["--timeout", "gate=3s", "--gate-retries", "1"]));
    let events = || project.read(".agent/implement/events.jsonl");
    wait_until("the gate to be queued", || events().contains("\"queued\"") && slurm.queue() == "PENDING");
    let waited = || slurm.ask("squeue -h -O PendingTime").trim().parse::<u32>().unwrap();
    wait_until("it to wait for longer than its limit", || waited() > 4);
    slurm.ask("scontrol update partition=main state=up");

    let ran = running.finish().exits(0);
    assert!(ran.stderr.contains("Ticket 01: queued on the cluster.") && events().contains("\"dequeued\""));
    assert_eq!(project.ledger().matches("ended with timed out").count(), 1);
    assert!(is_dead(hung(&project).0));
    assert_eq!(slurm.queue(), "");
}

#[test]
fn an_interrupt_leaves_the_queue_empty() {
    let Some(slurm) = Slurm::start() else { return };
    let project = slurm.project(1);
    project.gate_also(HANGS_ONCE);
    let running = project.start(&CLUSTER);
    let (gate, _) = hung(&project);
    running.send(Signal::SIGINT);
    running.finish().exits(130);
    assert_eq!(slurm.queue(), "");
    assert!(is_dead(gate));
}

#[test]
fn a_resume_cancels_what_a_killed_driver_left() {
    let Some(slurm) = Slurm::start() else { return };
    let project = slurm.project(1);
    project.gate_also(HANGS_ONCE);
    let running = project.start(&CLUSTER);
    let (gate, _) = hung(&project);
    // The shim ends its own srun. This job is as one whose srun went down with the login node.
    let name = slurm.ask("squeue -h -o %j");
    let stale = slurm.ask(&format!("sbatch --parsable --job-name={name} --wrap 'while sleep 1; do :; done'"));
    running.send(Signal::SIGKILL);
    running.finish();
    wait_until("the stale job to run", || slurm.ask(&format!("squeue -h -j {stale} -o %T")) == "RUNNING");

    project.gate_also(&format!(
        "! grep -s '^State:.[^Z]' /proc/{gate}/status && [ \"$(squeue -h -o %i)\" = \"$SLURM_JOB_ID\" ]"
    ));
    project.cli(&[]).exits(0);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
    assert_eq!(slurm.queue(), "");
}

#[test]
fn a_lost_node_means_a_rerun() {
    let Some(slurm) = Slurm::start() else { return };
    let project = slurm.project(1);
    project.gate_also(&format!("[ -e \"$RIG/hung\" ] || echo half >litter\n{HANGS_ONCE}"));
    let running = project.start(&CLUSTER);
    slurm.ask(&format!("scontrol update nodename={} state=down reason=test", hung(&project).1));
    running.finish().exits(0);
    let ledger = project.ledger();
    assert!(ledger.contains("it is tried again") && !ledger.contains("is red"), "{ledger}");
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
    assert_eq!((project.landed("litter"), slurm.queue()), (None, String::new()));
}
