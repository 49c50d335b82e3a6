//! A shared lock on an empty file, held for as long as anything that a driver started is alive.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::POLL;

/// Opened for reading only, since commands get it as their input. A job may have deleted it.
pub(super) fn hold(file: &Path) -> io::Result<File> {
    let held = File::open(file).or_else(|_| {
        file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        File::options().append(true).create(true).open(file)?;
        File::open(file)
    })?;
    held.lock_shared()?;
    Ok(held)
}

/// Records the end of a job whose driver is gone.
pub(super) fn leave(held: &File) {
    held.set_modified(SystemTime::now()).ok();
}

/// When the last job ended that outlived its driver, or else when the file was made.
pub fn when_last_left(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|file| file.modified()).ok()
}

/// Waits until nobody holds `file`. False if somebody still does after `patience`.
pub async fn wait_for_absence(file: &Path, patience: Duration) -> io::Result<bool> {
    let file = match File::options().read(true).write(true).open(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        opened => opened?,
    };
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return file.unlock().map(|()| true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() >= patience => return Ok(false),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
        }
    }
}
