//! A scratch repository with an origin, tickets, a gate and a scripted agent, and the real binary run on it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_implement-spec");
pub const BRANCH: &str = "feat/x";
pub const KEY: &str = "feat%2Fx";

/// Only there to turn a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(300);

/// Green when each `tests/NN.test` has its `src/NN.code`, no file `RED` exists, and the test's own `gate-also` agrees.
const GATE: &str = r#"RIG=$(dirname "$0"); verdict=0
for test in tests/*.test; do
    [ ! -e "$test" ] || [ -e "src/$(basename "$test" .test).code" ] || { echo "FAILED $test"; verdict=1; }
done
[ ! -e RED ] || { echo "FAILED: RED exists"; verdict=1; }
[ ! -e "$RIG/gate-also" ] || (. "$RIG/gate-also") || verdict=$?
echo "$(git rev-parse 'HEAD^{tree}') $verdict" >>"$RIG/gates"
exit $verdict
"#;

pub struct Project {
    _folder: tempfile::TempDir,
    /// Holds `repo`, `origin.git`, `home` and `rig`.
    pub root: PathBuf,
    /// Where commands start.
    pub repo: PathBuf,
    /// `$RIG` in the agent's scripts and in the gate.
    pub rig: PathBuf,
    /// The whole environment of every command.
    pub env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Killed when dropped.
pub struct Running {
    child: Child,
    outputs: [tempfile::NamedTempFile; 2],
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub lane: String,
    pub role: String,
    pub pid: i32,
    pub folder: PathBuf,
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A ticket that touches a file of its own. `more` is further fields.
pub fn ticket(number: u32, blocked_by: &str, more: &str) -> String {
    let touches =
        if more.contains("Touches") { String::new() } else { format!("**Touches:** `src/{number:02}.code`\n") };
    format!(
        "# {number:02}: Part {number:02}\n\n**Blocked by:** {blocked_by}\n{touches}{more}\n\n- [ ] Part {number:02} works.\n"
    )
}

impl Project {
    /// On `feat/x`, cut from origin's `main`, with this many independent tickets.
    pub fn new(tickets: u32) -> Self {
        Self::with_git_init(tickets, "repo", "")
    }

    /// `options` go to `git init`.
    pub fn with_git_init(tickets: u32, name: &str, options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (repo, rig, home) = (root.join(name), root.join("rig"), root.join("home"));
        let git = which::which("git").unwrap();
        let env = [
            ("PATH", format!("{}/bin:{}:/usr/bin:/bin", rig.display(), git.parent().unwrap().display())),
            ("HOME", home.display().to_string()),
            ("GIT_CONFIG_NOSYSTEM", "1".to_owned()),
        ];
        let project =
            Self { _folder: folder, root, repo, rig, env: env.map(|(name, value)| (name.to_owned(), value)).into() };
        project.write(
            home.join(".gitconfig"),
            "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n",
        );
        project.executable(project.rig.join("agent"), include_str!("agent.sh"));
        project.write(project.rig.join("gate"), GATE).write(project.rig.join("calls"), "");
        ["prompts", "signals"].iter().for_each(|name| fs::create_dir(project.rig.join(name)).unwrap());
        project
            .write(".gitignore", ".agent/\n")
            .write("spec.md", "# Export things\n\nThe spec.\n")
            .write("shared.txt", "base\n");
        project.sh(&format!(
            "git init -q {options} && git add -A && git commit -qm base && git clone -q --bare . ../origin.git && \
             git remote add origin '{}/origin.git' && git fetch -q && git remote set-head origin main && git switch -qc {BRANCH}",
            project.root.display()
        ));
        for number in 1..=tickets {
            project.ticket(number, "None", "");
        }
        project
    }

    pub fn ticket(&self, number: u32, blocked_by: &str, more: &str) -> &Self {
        self.write(format!(".agent/tickets/{number:02}-part.md"), ticket(number, blocked_by, more))
    }

    /// A relative path is taken from the repository.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.repo.join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).unwrap();
        self
    }

    pub fn executable(&self, path: impl AsRef<Path>, content: &str) -> &Self {
        // Written by a child, so that no thread of the tests can hold it open for writing when it is started.
        let (path, draft) = (self.repo.join(path), tempfile::NamedTempFile::new().unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&draft, content)).unwrap();
        assert!(Command::new("cp").arg(draft.path()).arg(&path).status().unwrap().success());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.repo.join(path)).unwrap_or_default()).into_owned()
    }

    /// What an agent does in place of the usual. `who` is `01.fixer`, `01.fixer.2` for its second call, or `any.fixer`.
    pub fn script(&self, who: &str, shell: &str) -> &Self {
        self.write(self.rig.join("scripts").join(who), shell)
    }

    /// Every agent is honest again.
    pub fn clear_scripts(&self) -> &Self {
        fs::remove_dir_all(self.rig.join("scripts")).unwrap();
        self
    }

    /// More shell for the gate, which makes it red by failing.
    pub fn gate_also(&self, shell: &str) -> &Self {
        self.write(self.rig.join("gate-also"), shell)
    }

    pub fn signal(&self, name: &str) {
        self.write(self.rig.join("signals").join(name), "");
    }

    pub fn wait_for(&self, signal: &str) {
        wait_until(signal, || self.rig.join("signals").join(signal).exists());
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.repo).stdin(Stdio::null());
        command
    }

    /// Runs shell in the repository, and returns what it printed. It must succeed.
    pub fn sh(&self, line: &str) -> String {
        let output = self.command("sh").args(["-c", line]).env("RIG", &self.rig).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// The binary, with exactly these arguments.
    pub fn spawn(&self, args: &[&str]) -> Running {
        let outputs = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let [stdout, stderr] = outputs.each_ref().map(|file| File::create(file).unwrap());
        Running { child: self.command(BINARY).args(args).stdout(stdout).stderr(stderr).spawn().unwrap(), outputs }
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        self.spawn(args).finish()
    }

    pub fn gate(&self) -> String {
        format!("sh '{}/gate'", self.rig.display())
    }

    /// A run with the spec, the gate and the scripted agent. A flag in `args` overrides those.
    pub fn start(&self, args: &[&str]) -> Running {
        let (gate, agent) = (self.gate(), self.rig.join("agent").display().to_string());
        self.spawn(&[&["--spec", "spec.md", "--gate", &gate, "--runner", &agent], args].concat())
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.start(args).finish()
    }

    pub fn calls(&self) -> Vec<Call> {
        let parse = |line: &str| {
            let [lane, role, pid, folder] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
            Some(Call { lane: lane.into(), role: role.into(), pid: pid.parse().ok()?, folder: folder.into() })
        };
        self.read(self.rig.join("calls")).lines().filter_map(parse).collect()
    }

    /// The roles that ran for a lane, in order, with a space between them.
    pub fn roles(&self, lane: &str) -> String {
        self.calls().into_iter().filter(|call| call.lane == lane).map(|call| call.role).collect::<Vec<_>>().join(" ")
    }

    /// `who` is like `01.fixer.1`.
    pub fn prompt(&self, who: &str) -> String {
        fs::read_to_string(self.rig.join("prompts").join(who)).unwrap()
    }

    pub fn state(&self) -> Value {
        serde_json::from_str(&self.read(".agent/implement/state.json")).unwrap()
    }

    pub fn phase(&self, ticket: &str) -> String {
        self.state()["tickets"][ticket]["phase"].as_str().unwrap().to_owned()
    }

    pub fn ledger(&self) -> String {
        self.read(".agent/implement/ledger.md")
    }

    /// The subjects of the PR branch's own commits, oldest first.
    pub fn subjects(&self) -> Vec<String> {
        self.sh(&format!("git log --reverse --format=%s origin/main..{BRANCH}")).lines().map(str::to_owned).collect()
    }

    /// A file of the PR branch.
    pub fn landed(&self, path: &str) -> Option<String> {
        let output = self.command("git").args(["show", &format!("{BRANCH}:{path}")]).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }

    /// Whether a file of some salvage ref has this text.
    pub fn salvaged(&self, text: &str) -> bool {
        let refs = self.sh("git for-each-ref --format='%(objectname)' 'refs/implement-spec/*/salvage/*'");
        !refs.is_empty()
            && self.command("git").args(["grep", "-qF", text]).args(refs.lines()).status().unwrap().success()
    }

    /// Whether the gate passed on the tree of the PR branch.
    pub fn tip_was_gated(&self) -> bool {
        self.read(self.rig.join("gates"))
            .contains(&format!("{} 0", self.sh(&format!("git rev-parse '{BRANCH}^{{tree}}'"))))
    }
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn send(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn finish(mut self) -> Ran {
        wait_until("implement-spec to exit", || self.child.try_wait().unwrap().is_some());
        let [stdout, stderr] =
            self.outputs.each_ref().map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
        Ran { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Stdout has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in\n--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr);
        self
    }
}
