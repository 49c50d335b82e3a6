//! The settings for how a job's command is started.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::Words;

const WHERE: &str = "Where jobs run";

#[derive(Debug, Clone, Args)]
pub struct Launching {
    /// Confine agents and gates with bubblewrap
    #[arg(long, help_heading = WHERE)]
    pub sandbox: bool,
    /// A cache that jobs in the sandbox may write to
    #[arg(long, value_name = "PATH", help_heading = WHERE, hide_short_help = true)]
    pub sandbox_write: Vec<PathBuf>,
    /// Let jobs read this, though the sandbox would hide it
    #[arg(long, value_name = "PATH", help_heading = WHERE, hide_short_help = true)]
    pub sandbox_read: Vec<PathBuf>,
    /// Hide this from jobs in the sandbox too
    #[arg(long, value_name = "PATH", help_heading = WHERE, hide_short_help = true)]
    pub sandbox_hide: Vec<PathBuf>,
    /// Cut the network of the gate and of --test
    #[arg(long, help_heading = WHERE, hide_short_help = true)]
    pub sandbox_offline: bool,

    /// Start each job as `COMMAND ARGV…`; it may name {slot}, {root}, {git}, {role} and {timeout}
    #[arg(long, value_name = "COMMAND", value_parser = wrapper, help_heading = WHERE, hide_short_help = true)]
    pub wrap: Option<Wrapper>,
    /// In place of --wrap, for agents
    #[arg(long, value_name = "COMMAND", value_parser = wrapper, help_heading = WHERE, hide_short_help = true)]
    pub wrap_agent: Option<Wrapper>,
    /// In place of --wrap, for the gate, --test, --prepare and --teardown
    #[arg(long, value_name = "COMMAND", value_parser = wrapper, help_heading = WHERE, hide_short_help = true)]
    pub wrap_gate: Option<Wrapper>,

    /// Run the gate, --test, --prepare and --teardown on a cluster that shares this filesystem
    #[arg(long, help_heading = WHERE, hide_short_help = true)]
    pub cluster: Option<Cluster>,
    /// Run the agents on the cluster too
    #[arg(long, help_heading = WHERE, hide_short_help = true)]
    pub cluster_agents: bool,
    /// The partition that jobs are sent to
    #[arg(long, value_name = "NAME", help_heading = WHERE, hide_short_help = true)]
    pub cluster_partition: Option<String>,
    /// CPUs for each job
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..), help_heading = WHERE, hide_short_help = true)]
    pub cluster_cpus: Option<u16>,
    /// Memory for each job, such as 8G
    #[arg(long, value_name = "SIZE", help_heading = WHERE, hide_short_help = true)]
    pub cluster_memory: Option<String>,
    /// One more argument for srun, such as --account=lab
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, help_heading = WHERE, hide_short_help = true)]
    pub cluster_arg: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Cluster {
    Slurm,
}

pub type Wrapper = Words<Placeholder>;

#[derive(Debug, Clone, Copy)]
pub enum Placeholder {
    Slot,
    Root,
    Git,
    Role,
    Timeout,
}

fn wrapper(text: &str) -> Result<Wrapper, String> {
    use Placeholder::*;
    Words::parse(text, &[("{slot}", Slot), ("{root}", Root), ("{git}", Git), ("{role}", Role), ("{timeout}", Timeout)])
}
