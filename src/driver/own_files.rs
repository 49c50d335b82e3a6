//! The run's input files that git does not protect, such as its tickets: a job's edit of one is undone.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use crate::engine::Event;
use crate::problem::{AboutFile, Problem, Result};
use crate::store::{Paths, write_durably, write_private};
use crate::text::{decode, list};

pub struct OwnFiles {
    paths: Paths,
    tickets: PathBuf,
    /// By path from the root.
    files: RefCell<BTreeMap<PathBuf, Vec<u8>>>,
    tickets_changed: Cell<Option<SystemTime>>,
}

fn copy_path(paths: &Paths) -> PathBuf {
    paths.backup.join("inputs.json")
}

/// Keeps text that is about to be undone, and returns where.
pub fn keep_undone(paths: &Paths, name: &str, content: &[u8]) -> Result<String> {
    let file = paths.run.join("undone").join(format!("{}-{name}", Timestamp::now().strftime("%Y%m%d-%H%M%S%.6f")));
    write_private(&file, content).map(|()| paths.shown(&file))
}

impl OwnFiles {
    pub fn new(paths: &Paths, tickets: PathBuf) -> Self {
        Self { paths: paths.clone(), tickets, files: RefCell::default(), tickets_changed: Cell::new(None) }
    }

    /// Guards these files as they are now.
    pub fn guard(&self, files: impl Iterator<Item = PathBuf>) -> Result<()> {
        let mut guarded = self.files.borrow_mut();
        guarded.extend(files.filter_map(|file| Some((file.clone(), fs::read(self.paths.root.join(file)).ok()?))));
        let texts: BTreeMap<_, _> =
            guarded.iter().map(|(file, bytes)| (file.to_string_lossy(), decode(bytes))).collect();
        write_durably(&copy_path(&self.paths), &serde_json::to_vec(&texts).map_err(Problem::new)?)
    }

    /// After a crash that followed a job's `git clean`.
    pub fn restore_lost(paths: &Paths) -> Result<()> {
        let texts = fs::read(copy_path(paths))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<BTreeMap<PathBuf, String>>(&bytes).ok());
        let mut lost = texts
            .into_iter()
            .flatten()
            .map(|(file, text)| (paths.root.join(file), text))
            .filter(|(path, _)| !path.exists());
        lost.try_for_each(|(path, text)| write_durably(&path, text.as_bytes()))
    }

    /// Puts back what differs. Tickets other than `near` are read only if their folder has changed, or with `near`
    /// unset, so that the work after each job does not grow with the run.
    pub fn put_back(&self, near: Option<&str>) -> Result<Option<Event>> {
        let changed = || self.paths.root.join(&self.tickets).metadata().and_then(|folder| folder.modified()).ok();
        let all = near.is_none() || changed() != self.tickets_changed.get();
        let is_due =
            |file: &Path| all || file.parent() != Some(&self.tickets) || file.file_name() == near.map(AsRef::as_ref);
        let mut restored = Vec::new();
        for (file, bytes) in self.files.borrow().iter().filter(|(file, _)| is_due(file)) {
            let path = self.paths.root.join(file);
            let found = path.is_file().then(|| fs::read(&path).about(&path)).transpose()?;
            if found.as_ref() != Some(bytes) {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                let kept = found.map(|found| keep_undone(&self.paths, &name, &found)).transpose()?;
                write_durably(&path, bytes)?;
                restored.push(kept.map_or(file.display().to_string(), |kept| {
                    format!("{} (the edit is kept in {kept})", file.display())
                }));
            }
        }
        self.tickets_changed.set(changed());
        Ok((!restored.is_empty())
            .then(|| Event::note(None, format!("Changed or deleted during the run, and put back: {}", list(restored)))))
    }

    /// The file is a person's to edit from now on.
    pub fn release(&self, ticket_file: &str) {
        self.files.borrow_mut().remove(&self.tickets.join(ticket_file));
    }
}
