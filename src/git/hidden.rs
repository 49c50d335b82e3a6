//! Tracked files whose edits `git status` does not show: those marked `assume-unchanged` or `skip-worktree`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::Git;
use crate::engine::Sha;
use crate::problem::Result;

impl Git {
    /// In a `sparse` checkout `skip-worktree` is git's own, and git drops it from a file that is there.
    /// `sample` is any object name of the repository.
    pub async fn hidden_files(&self, sparse: bool, sample: &Sha) -> Result<BTreeSet<String>> {
        let index = self.git_dir().map(|git_dir| git_dir.join("index"));
        if index.is_err() || index.is_ok_and(|index| has_no_marks(&index, sample.len() / 2).unwrap_or(false)) {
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

/// Spares a git process around every job. True only for a whole index of version 2, which cannot hold
/// `skip-worktree`, with no entry assumed valid. See gitformat-index(5).
fn has_no_marks(index: &Path, hash_length: usize) -> io::Result<bool> {
    const ASSUME_VALID: u16 = 0x8000;
    const NAME_LENGTH: u16 = 0x0fff;
    let (mut file, mut header) = (BufReader::new(File::open(index)?), [0; 12]);
    file.read_exact(&mut header)?;
    let [b'D', b'I', b'R', b'C', 0, 0, 0, 2, count @ ..] = header else { return Ok(false) };
    let before_name = 40 + hash_length as i64 + 2;
    for _ in 0..u32::from_be_bytes(count) {
        let mut flags = [0; 2];
        file.seek_relative(before_name - 2).and_then(|()| file.read_exact(&mut flags))?;
        let flags = u16::from_be_bytes(flags);
        if flags & ASSUME_VALID != 0 || flags & NAME_LENGTH == NAME_LENGTH {
            return Ok(false);
        }
        let padded = (before_name + i64::from(flags & NAME_LENGTH) + 8) / 8 * 8;
        file.seek_relative(padded - before_name)?;
    }
    // A split index keeps its entries in another file.
    let mut extension = [0; 4];
    file.read_exact(&mut extension)?;
    Ok(!matches!(&extension, b"link" | b"IEOT"))
}
