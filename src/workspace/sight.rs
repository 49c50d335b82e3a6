//! What a slot has checked out and whether it is clean: from git, unless the watch and the index can tell.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;

use super::Slots;
use super::watch::Watch;
use crate::engine::{Sha, SlotId};
use crate::git::{Change, Kind, Status};
use crate::problem::Result;

#[derive(Default)]
pub(super) struct Sight {
    watch: Watch,
    /// Each slot's status when its watch last started over, if that was clean.
    clean: BTreeMap<SlotId, Status>,
    /// The commit that the driver itself left each slot's HEAD at.
    pub placed: BTreeMap<SlotId, Sha>,
}

impl Sight {
    pub fn made_anew(&mut self, slot: SlotId, commit: &Sha) {
        self.watch.forget(slot);
        self.placed.insert(slot, commit.clone());
    }

    /// Whether the last look, or the driver's own last move, left the slot clean at this commit.
    pub fn is_clean_at(&self, slot: SlotId, commit: &Sha) -> bool {
        self.clean.get(&slot).is_some_and(|status| status.head.as_ref() == Some(commit))
    }

    /// Whether the watch hears of the changed file, and the change bears on no other.
    fn can_follow(&self, slot: SlotId, root: &Path, change: &Change) -> bool {
        let path = root.join(&change.path);
        // Git's answers are read as text, in which a name that is not UTF-8 has lost some of its bytes.
        let is_named = !change.path.contains(char::REPLACEMENT_CHARACTER);
        is_named && !holds_rules(&path) && !change.leaves(Kind::Submodule) && self.watch.reaches(slot, &path)
    }

    fn recall(&mut self, slot: SlotId) -> Option<Status> {
        self.clean.get(&slot).cloned().filter(|_| self.watch.is_untouched(slot))
    }
}

/// `.gitignore` and its kin change what git makes of other files.
pub(super) fn holds_rules(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".git"))
}

impl Slots {
    /// The slot's status, in which no untracked folder hides a precious file. No process of a job may be running there.
    pub async fn look(&self, slot: SlotId) -> Result<Status> {
        let (git, recalled) = (self.git(slot), self.sight.borrow_mut().recall(slot));
        if let Some(status) = recalled
            && git.operation()?.is_none()
            // A branch can be moved from any worktree, with no file of the slot touched.
            && git.read_head().await? == status.head.clone().map(|head| (head, status.branch.clone()))
        {
            return Ok(status);
        }
        let (before, touched, is_watchable) = {
            let Sight { watch, clean, .. } = &mut *self.sight.borrow_mut();
            (clean.remove(&slot).and_then(|status| status.head), watch.start_over(slot), watch.may_cover(slot))
        };
        if let Some((before, touched)) = before.zip(touched)
            && let Some(status) = self.clean_again(slot, &before, touched).await
        {
            self.sight.borrow_mut().clean.insert(slot, status.clone());
            return Ok(status);
        }
        let mut status = if is_watchable { git.status_with_ignored().await? } else { git.status().await? };
        let ignored = std::mem::take(&mut status.ignored);
        if status.is_clean() {
            let ignored = ignored.iter().map(|path| git.worktree().join(path));
            let mut sight = self.sight.borrow_mut();
            sight.watch.cover(slot, git.worktree(), &git.git_dir()?, ignored.collect());
            sight.clean.insert(slot, status.clone());
        }
        let is_mixed = |path: &mut String| slot == SlotId::FIRST && self.precious.has_some_in(path);
        for folder in status.untracked.extract_if(.., is_mixed).collect::<Vec<_>>() {
            status.untracked.extend(git.untracked_under(&folder).await?);
        }
        Ok(status)
    }

    /// The status of a slot that was clean at `before`, if all that has been `touched` since is committed.
    async fn clean_again(&self, slot: SlotId, before: &Sha, mut touched: HashSet<OsString>) -> Option<Status> {
        let git = self.git(slot);
        let (head, branch) = git.read_head().await.ok()?.filter(|_| matches!(git.operation(), Ok(None)))?;
        let changes = if head == *before { Vec::new() } else { self.git.diff(before, &head).await.ok()? };
        if !changes.iter().all(|change| self.sight.borrow().can_follow(slot, git.worktree(), change)) {
            return None;
        }
        // A file that has only left the index is untracked now.
        touched.extend(changes.iter().map(|change| change.path.clone().into()));
        let is_gone = |path: &OsString| {
            git.worktree().join(path).symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound)
        };
        let tree = self.git.tree_of(&head).await.ok()?;
        let is_clean =
            git.has_just(&tree, |tracked| _ = touched.remove(tracked.as_os_str())) && touched.iter().all(is_gone);
        is_clean.then(|| Status { head: Some(head), branch, ..Status::default() })
    }

    /// The next look asks git, whatever the watch has heard.
    pub fn distrust(&self, slot: SlotId) {
        self.sight.borrow_mut().clean.remove(&slot);
    }

    /// Awaits `moving`, which puts the slot's HEAD at `commit` with these `changes` to its files, and says whether it
    /// met no edit on the way. A slot that was clean is then known to be clean still.
    pub(super) async fn follow(
        &self,
        slot: SlotId,
        (branch, commit): (Option<&str>, &Sha),
        changes: &[Change],
        moving: impl Future<Output = Result<bool>>,
    ) -> Result<()> {
        let git = self.git(slot);
        let was_clean = self.sight.borrow_mut().recall(slot).is_some();
        let met_no_edit = moving.await?;
        let is_plain = changes.iter().all(|change| self.sight.borrow().can_follow(slot, git.worktree(), change));
        let Sight { watch, clean, placed } = &mut *self.sight.borrow_mut();
        placed.insert(slot, commit.clone());
        if was_clean && met_no_edit && is_plain {
            watch.excuse(slot, &changes.iter().map(|change| git.worktree().join(&change.path)).collect::<Vec<_>>());
            clean.insert(
                slot,
                Status { head: Some(commit.clone()), branch: branch.map(Into::into), ..Status::default() },
            );
        }
        Ok(())
    }
}
