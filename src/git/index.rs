//! The index, and the tracked files whose edits `git status` does not show: those marked `assume-unchanged` or
//! `skip-worktree`.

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
        if self.git_dir().is_err() || self.is_plain(sample) {
            return Ok(BTreeSet::new());
        }
        self.list_hidden(sparse).await
    }

    /// True only if the index holds no marked file and no submodule. It spares a git process around every job.
    pub(super) fn is_plain(&self, sample: &Sha) -> bool {
        self.git_dir().is_ok_and(|git_dir| has_plain_entries(&git_dir.join("index"), sample.len() / 2).unwrap_or(false))
    }

    /// How many entries the index has, or 0 if that cannot be told.
    pub fn tracked_files(&self) -> u32 {
        let index = self.git_dir().ok().and_then(|git_dir| File::open(git_dir.join("index")).ok());
        index.and_then(|mut index| read_header(&mut index).ok()).map_or(0, |(_, entries)| entries)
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

/// The version of an index, and its number of entries.
fn read_header(index: &mut impl Read) -> io::Result<(u32, u32)> {
    let mut header = [[0; 4]; 3];
    index.read_exact(header.as_flattened_mut())?;
    Ok((u32::from_be_bytes(header[1]), u32::from_be_bytes(header[2])))
}

/// True only for a whole index of version 2, which cannot hold `skip-worktree`, with no submodule and no entry
/// assumed valid. See gitformat-index(5).
fn has_plain_entries(index: &Path, hash_length: usize) -> io::Result<bool> {
    const SUBMODULE: [u8; 4] = 0o160000_u32.to_be_bytes();
    const ASSUME_VALID: u16 = 0x8000;
    const NAME_LENGTH: u16 = 0x0fff;
    let mut file = BufReader::with_capacity(1 << 16, File::open(index)?);
    let (2, entries) = read_header(&mut file)? else { return Ok(false) };
    let mut fields = vec![0; 40 + hash_length + 2];
    let before_name = fields.len() as i64;
    for _ in 0..entries {
        file.read_exact(&mut fields)?;
        let flags = u16::from_be_bytes([fields[fields.len() - 2], fields[fields.len() - 1]]);
        if fields[24..28] == SUBMODULE || flags & ASSUME_VALID != 0 || flags & NAME_LENGTH == NAME_LENGTH {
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
