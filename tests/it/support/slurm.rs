//! A real Slurm with two nodes on this machine. It has its own folder, key and ports, and listens on loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, getuid};

use super::need;
use super::project::{Project, wait_until};

pub const NODES: [&str; 2] = ["n1", "n2"];

pub struct Slurm {
    folder: tempfile::TempDir,
    daemons: Vec<Child>,
}

impl Slurm {
    /// Each node has one CPU and 100 MB, and so takes one job.
    pub fn start() -> Option<Self> {
        let [munged, slurmctld, slurmd, _] = ["munged", "slurmctld", "slurmd", "srun"].map(need);
        let (munged, slurmctld, slurmd) = (munged?, slurmctld?, slurmd?);
        let mut slurm = Self { folder: tempfile::tempdir().unwrap(), daemons: Vec::new() };
        let (key, socket) = (slurm.folder.path().join("key"), slurm.folder.path().join("munge"));
        fs::write(&key, format!("a key for this test alone, in {}", key.display())).unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(slurm.config_file(), slurm.config()).unwrap();

        let own = |name: &str| format!("--{name}={}/{name}", slurm.folder.path().display());
        let files = [own("pid-file"), own("seed-file"), own("log-file")];
        let paths = [format!("--socket={}", socket.display()), format!("--key-file={}", key.display())];
        slurm.daemon(munged, ["--foreground", "--force"].into_iter().chain(files.iter().chain(&paths).map(|it| &**it)));
        slurm.wait("munged", |_| socket.exists());
        slurm.daemon(slurmctld, ["-D"]);
        slurm.wait("slurmctld", |slurm| slurm.command("scontrol").arg("ping").output().unwrap().status.success());
        NODES.iter().for_each(|node| slurm.daemon(slurmd.clone(), ["-D", "-N", node]));
        slurm.wait("both nodes", |slurm| slurm.ask("sinfo -h -N -o %t") == "idle\nidle");
        Some(slurm)
    }

    fn config_file(&self) -> PathBuf {
        self.folder.path().join("slurm.conf")
    }

    fn config(&self) -> String {
        let (folder, user) = (self.folder.path().display(), User::from_uid(getuid()).unwrap().unwrap().name);
        let host = String::from_utf8(Command::new("uname").arg("-n").output().unwrap().stdout).unwrap();
        let host = host.trim().split('.').next().unwrap();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, first, second] = listeners.each_ref().map(|listener| listener.local_addr().unwrap().port());
        // The daemons listen on the address of the host's name, which Debian puts on loopback.
        let address =
            std::net::ToSocketAddrs::to_socket_addrs(&(host, 0)).unwrap().find(|it| it.is_ipv4()).unwrap().ip();
        assert!(address.is_loopback(), "this test needs /etc/hosts to give {host} a loopback address");
        format!(
            "ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=10
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,sched_min_interval=0
MessageTimeout=60
KillWait=2
NodeName=n1 NodeHostname={host} NodeAddr={address} Port={first} CPUs=1 RealMemory=100
NodeName=n2 NodeHostname={host} NodeAddr={address} Port={second} CPUs=1 RealMemory=100
PartitionName=main Nodes=ALL Default=YES State=UP
"
        )
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("SLURM_CONF", self.config_file());
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    fn daemon<'a>(&mut self, program: PathBuf, arguments: impl IntoIterator<Item = &'a str>) {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let daemon = self.command(program).args(arguments).stdout(Stdio::null()).stderr(log).spawn();
        self.daemons.push(daemon.unwrap());
    }

    fn wait(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        wait_until(what, || {
            let alive = self.daemons.iter_mut().all(|daemon| daemon.try_wait().unwrap().is_none());
            assert!(alive, "{}", fs::read_to_string(self.folder.path().join("log")).unwrap());
            holds(self)
        });
    }

    /// Runs one of Slurm's commands, which must succeed.
    pub fn ask(&self, line: &str) -> String {
        let output = self.command("sh").args(["-c", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// The state of each job that is waiting, running or still being ended.
    pub fn queue(&self) -> String {
        self.ask("squeue -h -o %T")
    }

    /// A project whose commands reach this cluster.
    pub fn project(&self, tickets: u32) -> Project {
        let mut project = Project::new(tickets);
        project.env.push(("SLURM_CONF".to_owned(), self.config_file().display().to_string()));
        project
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // After a failed test, jobs may be left.
        if std::thread::panicking() {
            self.command("sh").args(["-c", "timeout 10 scancel --partition=main && sleep 3"]).status().ok();
        }
        for daemon in self.daemons.iter_mut().rev() {
            daemon.kill().and_then(|()| daemon.wait()).ok();
        }
        // A step's daemon detaches, and goes on calling an srun that is gone. Ours are those that work in our folder.
        let folder = self.folder.path().canonicalize().unwrap();
        for process in fs::read_dir("/proc").unwrap().flatten() {
            if fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(&folder))
                && let Ok(id) = process.file_name().to_string_lossy().parse()
            {
                kill(Pid::from_raw(id), Signal::SIGKILL).ok();
            }
        }
    }
}
