//! What a slot has checked out and whether it is clean: from git, or from memory while nothing has touched the slot.

use std::collections::BTreeMap;
use std::path::Path;

use super::watch::Watch;
use super::{Names, Slots};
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

    fn recall(&mut self, slot: SlotId) -> Option<Status> {
        self.clean.get(&slot).cloned().filter(|_| self.watch.is_untouched(slot))
    }
}

impl Slots {
    /// The slot's status, in which no untracked folder hides a precious file. No process of a job may be running there.
    pub async fn look(&self, slot: SlotId) -> Result<Status> {
        let (git, recalled) = (self.git(slot), self.sight.borrow_mut().recall(slot));
        if let Some(status) = recalled
            && git.operation()?.is_none()
            && self.branch_has_stayed(&status).await?
        {
            return Ok(status);
        }
        let is_watchable = {
            let mut sight = self.sight.borrow_mut();
            sight.clean.remove(&slot);
            sight.watch.start_over(slot);
            sight.watch.may_cover(slot)
        };
        let mut status = if is_watchable { git.status_with_ignored().await? } else { git.status().await? };
        let ignored = std::mem::take(&mut status.ignored);
        if status.is_clean() {
            let folders = ignored.iter().filter(|path| path.ends_with('/')).map(|path| git.worktree().join(path));
            let mut sight = self.sight.borrow_mut();
            sight.watch.cover(slot, git.worktree(), &git.git_dir()?, folders.collect());
            sight.clean.insert(slot, status.clone());
        }
        let is_mixed = |path: &mut String| slot == SlotId::FIRST && self.precious.has_some_in(path);
        for folder in status.untracked.extract_if(.., is_mixed).collect::<Vec<_>>() {
            status.untracked.extend(git.untracked_under(&folder).await?);
        }
        Ok(status)
    }

    /// The next look asks git, whatever the watch has heard.
    pub fn distrust(&self, slot: SlotId) {
        self.sight.borrow_mut().clean.remove(&slot);
    }

    /// A branch can be moved from any worktree, with no file of the slot touched.
    async fn branch_has_stayed(&self, status: &Status) -> Result<bool> {
        match &status.branch {
            Some(branch) => Ok(self.git.resolve(&Names::branch_ref(branch)).await? == status.head),
            None => Ok(true),
        }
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
        let Sight { watch, clean, placed } = &mut *self.sight.borrow_mut();
        placed.insert(slot, commit.clone());
        let is_plain = |change: &Change| {
            let path = Path::new(&change.path);
            // `.gitignore` and its kin change what git makes of other files.
            let rules = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".git"));
            !rules && !change.leaves(Kind::Submodule) && watch.reaches(slot, &git.worktree().join(path))
        };
        if was_clean && met_no_edit && changes.iter().all(is_plain) {
            watch.excuse(slot, &changes.iter().map(|change| git.worktree().join(&change.path)).collect::<Vec<_>>());
            clean.insert(
                slot,
                Status { head: Some(commit.clone()), branch: branch.map(Into::into), ..Status::default() },
            );
        }
        Ok(())
    }
}
