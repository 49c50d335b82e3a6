//! A folder of hooks as values, to compare and to write back.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Hook {
    File { mode: u32, content: Vec<u8> },
    Link(PathBuf),
}

pub(super) fn hook_files(folder: &Path) -> BTreeMap<String, Hook> {
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| !name.ends_with(".sample"))?;
        if let Ok(target) = fs::read_link(entry.path()) {
            return Some((name, Hook::Link(target)));
        }
        let mode = entry.metadata().ok().filter(fs::Metadata::is_file)?.permissions().mode();
        Some((name, Hook::File { mode, content: fs::read(entry.path()).ok()? }))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(read).collect()
}

impl Hook {
    /// git-lfs installs its hooks whenever its filter runs.
    pub fn is_git_lfs(&self) -> bool {
        let Hook::File { content, .. } = self else { return false };
        let text = String::from_utf8_lossy(content);
        let lines: Vec<_> = text.lines().collect();
        matches!(lines[..], ["#!/bin/sh", check, call] if check.starts_with("command -v git-lfs") && call.starts_with("git lfs "))
    }

    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        match self {
            Hook::File { mode, content } => {
                fs::write(path, content).and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(*mode)))
            }
            Hook::Link(target) => std::os::unix::fs::symlink(target, path),
        }
    }
}
