//! The record of every removal, which outlives the worktrees.

use std::io::Write;
use std::path::Path;

use jiff::Timestamp;
use serde_json::json;

use super::{Fate, Removal};

/// `fate` is `None` for the attempt. A failure to write is dropped, since it must not change the removal.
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
    let folder = common.join("implement-spec");
    let open = |()| std::fs::File::options().append(true).create(true).open(folder.join("removals.jsonl"));
    std::fs::create_dir_all(&folder)
        .and_then(open)
        .and_then(|mut it| it.write_all(format!("{line}\n").as_bytes()))
        .ok();
}
