//! What the real binary costs by itself, on real git, with agents and a gate that take no time.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const BINARY: &str = env!("CARGO_BIN_EXE_implement-spec");
const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/agent.sh");
const RUN: [&str; 8] = ["--spec", "spec.md", "--gate", "true", "--runner", AGENT, "--parallel", "4"];

struct Repository {
    home: tempfile::TempDir,
    root: PathBuf,
}

/// In milliseconds. The CPU is that of the command and all that it started.
struct Took {
    wall: f64,
    cpu: f64,
}

fn children_cpu() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("the system counts CPU time");
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1000.0
}

impl Repository {
    fn new(tickets: u32, files: u32) -> Self {
        let home = tempfile::tempdir().expect("a scratch folder");
        let repository = Self { root: home.path().join("repo"), home };
        let write = |path: &str, text: &str| {
            let path = repository.root.join(path);
            fs::create_dir_all(path.parent().expect("a folder"))
                .and_then(|()| fs::write(path, text))
                .expect("a scratch file");
        };
        write(
            "../.gitconfig",
            "[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n[maintenance]\nauto = false\n",
        );
        write(".gitignore", ".agent/\n");
        write("spec.md", "# Bench\n");
        for number in 1..=tickets {
            let text = format!(
                "# {number:02}: Part {number}\n\n**Blocked by:** None\n**Touches:** `code-{number:02}`\n\n- [ ] It works.\n"
            );
            write(&format!(".agent/tickets/{number:02}-part.md"), &text);
        }
        (0..files).for_each(|number| write(&format!("bulk/{}/{number}", number / 100), &number.to_string()));
        repository.time("sh", &["-c", "git init -q -b work && git add -A && git commit -qm base && rm ../trace"]);
        repository
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(&self.root)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        command.env("HOME", self.home.path()).env("GIT_TRACE2", self.home.path().join("trace"));
        command
    }

    fn time(&self, program: &str, args: &[&str]) -> Took {
        let mut command = self.command(program, args);
        let (cpu, began) = (children_cpu(), Instant::now());
        let output = command.stderr(Stdio::null()).output().expect("the command starts");
        assert!(output.status.success(), "{program} {args:?}: {}", String::from_utf8_lossy(&output.stdout));
        Took { wall: began.elapsed().as_secs_f64() * 1000.0, cpu: children_cpu() - cpu }
    }

    fn median_wall(&self, args: &[&str]) -> f64 {
        let mut times: Vec<_> = (0..9).map(|_| self.time(BINARY, args).wall).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    }
}

fn table(sizes: &[(u32, u32)]) {
    println!(
        "| Tickets | Files | Wall a ticket | CPU a ticket | Over the agents alone | Git processes a ticket |\n|---|---|---|---|---|---|"
    );
    for &(tickets, files) in sizes {
        let repository = Repository::new(tickets, files);
        let Took { wall, cpu } = repository.time(BINARY, &RUN);
        let processes =
            fs::read_to_string(repository.home.path().join("trace")).expect("git's trace").matches(" start ").count();
        let alone = r#"for ticket in .agent/tickets/*; do name=${ticket##*/}; folder=.agent/${name%%-*}; mkdir "$folder"
            for role in test-writer implementer reviewer; do "$0" $role - "$folder/report"; done; done"#;
        let floor = Repository::new(tickets, files).time("sh", &["-c", alone, AGENT]).cpu;
        let each = |total: f64| total / f64::from(tickets);
        println!(
            "| {tickets} | {files} | {:.0} ms | {:.0} ms | {:.1}x | {:.1} |",
            each(wall),
            each(cpu),
            cpu / floor,
            each(processes as f64)
        );
    }
}

pub fn per_ticket() {
    table(&[(30, 0), (300, 0)]);
}

pub fn in_a_large_tree() {
    table(&[(60, 50_000)]);
}

pub fn commands() {
    println!("| Command | Tickets | Median of nine |\n|---|---|---|");
    let many = Repository::new(2000, 0);
    println!("| `--dry-run` | 2000 | {:.0} ms |", many.median_wall(&[&RUN[..], &["--dry-run"]].concat()));
    let finished = Repository::new(300, 0);
    finished.time(BINARY, &RUN);
    println!("| resuming a finished run | 300 | {:.0} ms |", finished.median_wall(&RUN));
    for command in ["status", "report", "plan"] {
        println!("| `{command}` | 300 | {:.0} ms |", finished.median_wall(&[command]));
    }
}

/// The driver and its shims, while four agents each print ten lines a second. It reads Linux's `/proc`.
pub fn while_agents_work() {
    const WATCHED: Duration = Duration::from_secs(20);
    let repository = Repository::new(300, 0);
    let agent = repository.home.path().join("talker");
    fs::write(&agent, "#!/bin/sh\nwhile echo still at work; do sleep 0.1; done\n").expect("a scratch file");
    let agent = agent.to_str().expect("a plain path");
    repository.time("chmod", &["+x", agent]);
    let mut driver = repository.command(BINARY, &[&RUN[..], &["--runner", agent]].concat());
    let mut driver = driver.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("the driver starts");
    sleep(Duration::from_secs(2));

    let read = |pid: &str, file: &str| fs::read_to_string(format!("/proc/{pid}/task/{pid}/{file}")).expect("/proc");
    let own = driver.id().to_string();
    let pids = format!("{own} {}", read(&own, "children"));
    let nanoseconds = |pid| read(pid, "schedstat").split(' ').next().and_then(|first| first.parse::<f64>().ok());
    let used = || pids.split_whitespace().filter_map(nanoseconds).sum::<f64>() / 1e9;
    let before = used();
    sleep(WATCHED);
    println!("{:.2}% of one core", (used() - before) / WATCHED.as_secs_f64() * 100.0);
    driver.kill().and_then(|()| driver.wait()).expect("the driver ends");
}
