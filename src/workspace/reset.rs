//! Making a slot clean without losing anything that was in it.

use std::time::Duration;

use jiff::Timestamp;

use super::{Names, Slots};
use crate::engine::{Event, Lane, Sha, SlotId};
use crate::git::Status;
use crate::problem::{AboutFile, Result};
use crate::text::list;

/// An editor's own `git status` holds the index for an instant, and that lock is not stale.
const LOCK_LOOKS: u32 = 30;

impl Slots {
    /// Saves the changes of `status`, drops them, and returns the status after that.
    pub async fn reset(&self, slot: SlotId, status: Status) -> Result<Status> {
        let git = self.git(slot);
        self.forget_status(slot);
        let lane = status.branch.as_ref().and_then(|branch| self.names.lane_of(&Names::branch_ref(branch)));
        let why = format!("Uncommitted changes in slot {slot}");
        let spared = self.spared(slot, &status);
        if status.operation.is_none() && status.paths().count() == spared.len() {
            return Ok(status);
        }
        let precious = self.precious_present(slot);
        let saved = match self.salvage.worktree(lane, &git, &status, &spared, &why).await {
            Ok(saved) => saved,
            // Git cannot store everything, such as a repository with no commit inside the slot.
            Err(_) if status.untracked.len() > spared.len() => {
                self.set_aside_untracked(slot, &status)?;
                self.salvage.worktree(lane, &git, &status, &spared, &why).await?
            }
            Err(problem) => return Err(problem),
        };
        git.drop_changes(status.operation).await?;
        self.restore_precious(precious, &saved.commit).await?;
        for path in &status.submodules {
            Box::pin(drop_everything(&git.at(&git.worktree().join(path)))).await?;
        }
        if !status.submodules.is_empty() {
            git.update_submodules().await?;
        }
        // Under other ignore rules, what is untracked now is not what was saved; it is moved aside below.
        if !status.paths().any(|path| path.ends_with(".gitignore")) {
            let untracked: Vec<_> =
                status.untracked.iter().map(String::as_str).filter(|it| !spared.contains(it)).collect();
            git.delete_untracked(&untracked).await?;
        }
        let mut after = git.status().await?;
        self.set_aside_untracked(slot, &after)?;
        after.untracked.retain(|path| self.is_precious(slot, path));
        Ok(after)
    }

    pub fn is_precious(&self, slot: SlotId, path: &str) -> bool {
        let covers = |kept: &str| path == kept || (kept.ends_with('/') && path.starts_with(kept));
        slot == SlotId::FIRST && (covers(".agent/") || self.precious.iter().any(|kept| covers(kept)))
    }

    /// The untracked paths that are the user's or the driver's, and are neither committed nor deleted.
    pub fn spared<'a>(&self, slot: SlotId, status: &'a Status) -> Vec<&'a str> {
        status.untracked.iter().map(String::as_str).filter(|path| self.is_precious(slot, path)).collect()
    }

    pub(super) fn precious_present(&self, slot: SlotId) -> Vec<&str> {
        let paths = self.precious.iter().filter(|_| slot == SlotId::FIRST).map(String::as_str);
        paths.filter(|path| self.git.worktree().join(path).symlink_metadata().is_ok()).collect()
    }

    /// Git deletes an ignored file once an agent has added it and the slot leaves that commit.
    pub(super) async fn restore_precious(&self, before: Vec<&str>, source: &Sha) -> Result<()> {
        for path in before.into_iter().filter(|path| self.git.worktree().join(path).symlink_metadata().is_err()) {
            // It fails for what the commit never had, which something else removed meanwhile.
            if self.git.restore_file(source, path).await.is_ok() {
                (self.report)(Event::note(
                    None,
                    format!("The ignored {path}, which an agent had added to git, is back in slot 1"),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn set_aside_untracked(&self, slot: SlotId, status: &Status) -> Result<()> {
        let paths = status.untracked.iter().map(String::as_str).filter(|path| !self.is_precious(slot, path));
        self.set_aside(slot, &paths.collect::<Vec<_>>())
    }

    /// Moves paths out of a slot, for what git cannot hold or should not.
    pub(super) fn set_aside(&self, slot: SlotId, paths: &[&str]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let near = if slot == SlotId::FIRST { self.git.worktree().join(".agent") } else { self.folder.clone() };
        let folder =
            near.join("set-aside").join(format!("{}-slot-{slot}", Timestamp::now().strftime("%Y%m%d-%H%M%S%.6f")));
        for path in paths.iter().map(|path| path.trim_end_matches('/')) {
            let (from, to) = (self.path(slot).join(path), folder.join(path));
            std::fs::create_dir_all(to.parent().unwrap_or(&folder))
                .and_then(|()| std::fs::rename(&from, &to))
                .about(&from)?;
        }
        (self.report)(Event::note(None, format!("Moved out of slot {slot} to {}: {}", folder.display(), list(paths))));
        Ok(())
    }

    /// Clears the locks of a git that was killed. Every process of the slot's job must be gone.
    pub async fn clear_stale_locks(&self, lane: Option<Lane>, slot: SlotId) -> Result<()> {
        let git_dir = self.git(slot).git_dir()?;
        let branch = lane.map(|lane| self.common.join(format!("{}.lock", Names::branch_ref(&self.names.branch(lane)))));
        for lock in [git_dir.join("index.lock"), git_dir.join("HEAD.lock")].into_iter().chain(branch) {
            for _ in 0..LOCK_LOOKS {
                if lock.exists() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
            if std::fs::remove_file(&lock).is_ok() {
                (self.report)(Event::note(
                    lane,
                    format!("cleared {}, which a git that was ended left behind", lock.display()),
                ));
            }
        }
        Ok(())
    }
}

/// For a submodule whose changes are saved.
async fn drop_everything(git: &crate::git::Git) -> Result<()> {
    if git.git_dir().is_err() {
        return Ok(());
    }
    let status = git.status().await?;
    git.drop_changes(status.operation).await?;
    for path in &status.submodules {
        Box::pin(drop_everything(&git.at(&git.worktree().join(path)))).await?;
    }
    git.delete_untracked(&status.untracked.iter().map(String::as_str).collect::<Vec<_>>()).await
}
