//! The source's pointer to its isolated run. It lies in the git directory, so the checkout is not written to.

use std::path::PathBuf;

use super::write_durably;
use crate::git::Repository;
use crate::problem::{AboutFile, Problem, Result};
use crate::text;
use crate::workspace::Isolation;

fn file(source: &Repository) -> PathBuf {
    source.git_dir.join("implement-spec/isolated.json")
}

pub fn load(source: &Repository) -> Result<Option<Isolation>> {
    let file = file(source);
    let read = || text::parse_json(&file, &text::read(&file, 100)?);
    let hint = "delete that file; `git worktree list` shows where the isolated run is";
    file.exists().then(read).transpose().map_err(|problem| problem.hint(hint))
}

pub fn save(source: &Repository, isolation: &Isolation) -> Result<()> {
    write_durably(&file(source), &serde_json::to_vec(isolation).map_err(Problem::new)?)
}

pub fn forget(source: &Repository) -> Result<()> {
    std::fs::remove_file(file(source)).about(&file(source))
}
