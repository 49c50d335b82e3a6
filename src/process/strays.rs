//! Processes that escaped their job, such as one that a daemon started on its behalf.

use std::io;
use std::path::Path;
use std::time::Instant;

use nix::unistd::{Pid, getpid};

use super::{GRACE, POLL, table};

/// Ends the processes that work under `folder` and also carry `marker` in their environment, and counts them.
/// Without `/proc` it finds none.
pub async fn end_processes_in(folder: &Path, marker: (&str, &str)) -> io::Result<usize> {
    let folder = match folder.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        resolved => resolved?,
    };
    let assignment = format!("{}={}", marker.0, marker.1);
    // Looked up afresh each time, so that an id which was given to another process is never signalled.
    let strays = || -> Vec<Pid> {
        let inside =
            table::all().into_iter().filter(|process| process.cwd().is_some_and(|cwd| cwd.starts_with(&folder)));
        let marked = inside.filter(|process| process.has_variable(&assignment));
        marked.map(|process| process.pid).filter(|pid| *pid != getpid()).collect()
    };
    let mut left = strays();
    let found = left.len();
    left.iter().copied().for_each(table::ask_to_end);
    let began = Instant::now();
    while !left.is_empty() {
        if began.elapsed() > 3 * GRACE {
            return Err(io::Error::other(format!("process {} in {} does not end", left[0], folder.display())));
        }
        if began.elapsed() > GRACE {
            left.into_iter().for_each(table::force_to_end);
        }
        tokio::time::sleep(POLL).await;
        left = strays();
    }
    Ok(found)
}
