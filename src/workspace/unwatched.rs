//! Stands in for the watch where there is no inotify: every look at a slot asks git.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::engine::SlotId;

#[derive(Default)]
pub(super) struct Watch;

impl Watch {
    pub fn is_untouched(&mut self, _: SlotId) -> bool {
        false
    }

    pub fn may_cover(&self, _: SlotId) -> bool {
        false
    }

    pub fn reaches(&self, _: SlotId, _: &Path) -> bool {
        false
    }

    pub fn start_over(&mut self, _: SlotId) -> Option<HashSet<OsString>> {
        None
    }

    pub fn excuse(&mut self, _: SlotId, _: &[PathBuf]) {}

    pub fn forget(&mut self, _: SlotId) {}

    pub fn cover(&mut self, _: SlotId, _: &Path, _: &Path, _: BTreeSet<PathBuf>) {}
}
