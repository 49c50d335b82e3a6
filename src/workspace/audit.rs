//! The records of removals and promotions, which outlive the worktrees.

use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{Fate, Removal};

/// `fate` is `None` for the attempt.
pub(super) fn record(common: &Path, removal: &Removal, reason: &str, fate: Option<&Fate>) {
    let (event, why) = match fate {
        None => ("attempt", None),
        Some(Fate::Removed) => ("removed", None),
        Some(Fate::Kept(why)) => ("kept", Some(why)),
        Some(Fate::Partial(why)) => ("partial", Some(why)),
    };
    let mut line = json!({
        "event": event,
        "time": Timestamp::now(),
        "path": removal.path.to_string_lossy(),
        "branch": removal.branch,
        "owner": removal.owner,
        "reason": reason,
    });
    if let Some(why) = why {
        line["why"] = why.as_str().into();
    }
    append(common, "removals.jsonl", &line);
}

pub(super) fn folder(common: &Path) -> PathBuf {
    common.join("implement-spec")
}

/// A failure to write is dropped, since it must not change what is done.
pub(super) fn append(common: &Path, file: &str, record: &impl Serialize) {
    let write = || {
        std::fs::create_dir_all(folder(common))?;
        let mut file = std::fs::File::options().append(true).create(true).open(folder(common).join(file))?;
        file.write_all(format!("{}\n", serde_json::to_string(record)?).as_bytes())
    };
    write().ok();
}
