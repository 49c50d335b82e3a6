//! `clean`: removes slots, or retires the run's record.

use clap::Args;

use super::Invocation;
use crate::driver::Exit;
use crate::driver::clean::{self, Cleaned, Cleaning};
use crate::git::Repository;
use crate::problem::{Problems, Result};
use crate::store::{Paths, StateFile};
use crate::text::shell_word;
use crate::ui;

#[derive(Args)]
pub struct Clean {
    /// List what would be removed and kept, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove slots that hold work, after salvaging it
    #[arg(long)]
    force: bool,
    /// Only retire the run's record, so that another spec can start here
    #[arg(long, conflicts_with = "force")]
    forget: bool,
}

impl Clean {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Exit, Problems> {
        let (repository, flags) = invocation.repository().await?;
        let (dry_run, interrupt) = (self.dry_run || invocation.is_dry_run(), &invocation.interrupt);
        if self.forget {
            forget(&repository, dry_run).await?;
            return Ok(Exit::Done);
        }
        let (mut cleaned, reason) = (Cleaned::default(), if self.force { "clean --force" } else { "clean" });
        Cleaning { repository: &repository, flags: &flags, interrupt, reason, force: self.force, dry_run }
            .run(None, &mut cleaned)
            .await?;
        if cleaned.found == 0 {
            ui::print("There is no slot to remove.\n");
        }
        if cleaned.hold_work {
            ui::print("To salvage that work and remove its slots: implement-spec clean --force\n");
        }
        Ok(cleaned.exit(interrupt))
    }
}

async fn forget(repository: &Repository, dry_run: bool) -> Result<()> {
    if StateFile::new(&Paths::new(repository)).load()?.is_none() {
        ui::print("There is no run to retire.\n");
    }
    let Some(run) = clean::retire(repository, dry_run).await? else { return Ok(()) };
    ui::print("Its tickets, branches and slots stay. To remove the slots: implement-spec clean\n");
    if repository.git.current_branch().await?.is_none_or(|branch| branch.starts_with("ticket/")) {
        ui::print(format!("Before the next run: git switch {}\n", shell_word(&run.pr_branch)));
    }
    Ok(())
}
