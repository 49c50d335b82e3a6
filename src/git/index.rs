//! The tracked files whose edits `git status` does not show: those marked `assume-unchanged` or `skip-worktree`.

use std::collections::BTreeSet;
use std::path::Path;

use super::Git;
use crate::engine::Sha;
use crate::problem::Result;

impl Git {
    /// In a `sparse` checkout `skip-worktree` is git's own, and git drops it from a file that is there.
    /// `sample` is any object name of the repository.
    pub async fn hidden_files(&self, sparse: bool, sample: &Sha) -> Result<BTreeSet<String>> {
        if self.git_dir().is_err() || self.is_plain(sample) {
            return Ok(BTreeSet::new());
        }
        self.list_hidden(sparse).await
    }

    pub(super) async fn list_hidden(&self, sparse: bool) -> Result<BTreeSet<String>> {
        let listing = self.call(["ls-files", "-v", "-z"]).text().await?;
        let entries = listing.split('\0').filter_map(|entry| entry.split_once(' '));
        let is_hidden = |tag: &str| tag.starts_with(char::is_lowercase) || (tag == "S" && !sparse);
        Ok(entries.filter(|(tag, _)| is_hidden(tag)).map(|(_, path)| path.to_owned()).collect())
    }

    pub async fn reveal(&self, paths: &[&String]) -> Result<()> {
        self.reveal_in(&self.git_dir()?.join("index"), paths).await
    }

    pub(super) async fn reveal_in(&self, index: &Path, paths: &[impl std::fmt::Display]) -> Result<()> {
        let input: String = paths.iter().map(|path| format!("{path}\0")).collect();
        // Git obeys only one of the two in a call.
        for option in ["--no-assume-unchanged", "--no-skip-worktree"] {
            self.call(["update-index", option, "-z", "--stdin"])
                .env("GIT_INDEX_FILE", index)
                .input(input.clone())
                .run()
                .await?;
        }
        Ok(())
    }
}
