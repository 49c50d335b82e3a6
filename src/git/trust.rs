//! How the drivers of one repository tell each other that a change to git's shared files is meant to stay.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::problem::{AboutFile, Result};

/// A file that is locked, shared, while a trusted command runs. It holds a fingerprint of what the last one left.
pub(super) struct Trust(PathBuf);

pub(super) struct Window<'a> {
    trust: &'a Trust,
    _held: File,
}

impl Trust {
    pub fn new(common: &Path) -> Self {
        Self(common.join("implement-spec/trusted"))
    }

    pub fn open(&self) -> Result<Window<'_>> {
        let held = File::options().append(true).create(true).open(&self.0);
        Ok(Window { trust: self, _held: held.and_then(|file| file.lock_shared().map(|()| file)).about(&self.0)? })
    }

    pub fn is_open(&self) -> bool {
        File::open(&self.0).is_ok_and(|file| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)))
    }

    pub fn vouches_for(&self, fingerprint: &str) -> bool {
        fs::read_to_string(&self.0).is_ok_and(|vouched| vouched == fingerprint)
    }
}

impl Window<'_> {
    /// `left` is the fingerprint, if the command changed anything.
    pub fn close(self, left: Option<String>) {
        left.and_then(|fingerprint| fs::write(&self.trust.0, fingerprint).ok());
    }
}
