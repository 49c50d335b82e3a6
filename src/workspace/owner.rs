//! The marker that says which run made a worktree.

use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::problem::{AboutFile, Result};
use crate::text::digest;

const FILE: &str = "implement-spec-owner.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// The run's revision.
    pub run: String,
    pub pr_branch: String,
}

impl Owner {
    /// A run that no other has been.
    pub fn new(pr_branch: String) -> Self {
        Self { run: digest(&format!("{pr_branch} {} {}", std::process::id(), Timestamp::now())), pr_branch }
    }
}

/// Kept in the worktree's git directory, where no status, clean or commit sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    #[serde(flatten)]
    pub owner: Owner,
    pub time: Timestamp,
    /// Where it was made.
    #[serde(default)]
    pub path: PathBuf,
    /// `--prepare` has passed here.
    pub prepared: bool,
}

impl Marker {
    pub fn read(git_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(git_dir.join(FILE)).ok()?).ok()
    }

    pub fn write(&self, git_dir: &Path) -> Result<()> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(git_dir)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.persist(git_dir.join(FILE)).map(drop).map_err(|error| error.error)
        };
        write().about(&git_dir.join(FILE))
    }
}

/// The git directory of the worktree that git has registered at `path`, whether or not its folder is there.
pub(super) fn registered_git_dir(common: &Path, path: &Path) -> Option<PathBuf> {
    let leads_there = |git_dir: &PathBuf| {
        let pointer = std::fs::read_to_string(git_dir.join("gitdir")).unwrap_or_default();
        let target = git_dir.join(pointer.trim_end_matches('\n'));
        target.canonicalize().unwrap_or(target) == path.join(".git")
    };
    std::fs::read_dir(common.join("worktrees")).ok()?.flatten().map(|entry| entry.path()).find(leads_there)
}
