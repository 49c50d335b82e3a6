//! Knowing from the kernel that nothing has touched a slot, which spares git a walk over all of its files.
//!
//! It says which paths were touched, or "ask git". It says the latter off Linux, on a filesystem that other machines can
//! write to, and for a tree with a repository inside it or with more folders than its share of the user's watches.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use super::sight::holds_rules;
use crate::engine::SlotId;

/// The files of a worktree's git directory that its status depends on.
const IN_GIT_DIR: [&str; 3] = ["HEAD", "index", "config.worktree"];
/// From statfs(2): ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS and ZFS.
const LOCAL_FILESYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0xf2f5_2010, 0x2fc1_2fc1];
/// Editors and agents need watches too, and all of a user's programs share one limit.
const SHARE_OF_WATCHES: usize = 8;

#[derive(Default)]
pub(super) struct Watch {
    /// Opened for the first slot.
    kernel: Option<Inotify>,
    most_folders: usize,
    /// The path is `None` for a git directory.
    folders: HashMap<WatchDescriptor, (SlotId, Option<PathBuf>)>,
    trees: BTreeMap<SlotId, Tree>,
    hopeless: BTreeSet<SlotId>,
}

struct Tree {
    /// Paths that something has happened to. A change in the git directory counts as one to the root.
    touched: HashSet<PathBuf>,
    root: PathBuf,
    /// Folders that have no watch yet.
    new: BTreeSet<PathBuf>,
    /// Files that do not count, and folders that need no watch.
    ignored: BTreeSet<PathBuf>,
    has_new_rules: bool,
}

impl Watch {
    /// Whether nothing that git looks at has changed since [`Watch::start_over`].
    pub fn is_untouched(&mut self, slot: SlotId) -> bool {
        self.hear();
        self.trees.get(&slot).is_some_and(|tree| tree.touched.is_empty() && tree.new.is_empty())
    }

    pub fn may_cover(&self, slot: SlotId) -> bool {
        !self.hopeless.contains(&slot)
    }

    /// Whether a change to this file would be heard, once its folder is there.
    pub fn reaches(&self, slot: SlotId, file: &Path) -> bool {
        self.trees.get(&slot).is_some_and(|tree| !tree.ignores(file))
    }

    /// What has happened in the slot up to now no longer counts. Returns the paths that it happened to, from the
    /// root, unless there may be more of them, or git may now ignore other ones.
    pub fn start_over(&mut self, slot: SlotId) -> Option<HashSet<OsString>> {
        self.hear();
        let tree = self.trees.get_mut(&slot)?;
        let (touched, had_new_rules) = (std::mem::take(&mut tree.touched), std::mem::take(&mut tree.has_new_rules));
        let paths = touched.into_iter().filter(|path| *path != tree.root && !tree.ignores(path));
        (tree.new.is_empty() && !had_new_rules)
            .then(|| paths.filter_map(|path| Some(path.strip_prefix(&tree.root).ok()?.into())).collect())
    }

    /// What has happened to these files, to the folders above them and in the git directory no longer counts.
    pub fn excuse(&mut self, slot: SlotId, files: &[PathBuf]) {
        self.hear();
        let Some(mut tree) = self.trees.remove(&slot) else { return };
        if self.extend(slot, &mut tree).is_err() {
            return self.give_up(slot);
        }
        tree.touched.remove(&tree.root);
        files.iter().flat_map(|file| file.ancestors()).for_each(|path| _ = tree.touched.remove(path));
        self.trees.insert(slot, tree);
    }

    /// For a slot that is made anew.
    pub fn forget(&mut self, slot: SlotId) {
        self.trees.remove(&slot);
        for (watch, _) in self.folders.extract_if(|_, (owner, _)| *owner == slot) {
            self.kernel.iter().for_each(|kernel| _ = kernel.rm_watch(watch));
        }
    }

    fn give_up(&mut self, slot: SlotId) {
        self.forget(slot);
        self.hopeless.insert(slot);
    }

    /// Watches every folder of the slot but those that git ignores.
    pub fn cover(&mut self, slot: SlotId, root: &Path, git_dir: &Path, ignored: BTreeSet<PathBuf>) {
        if !self.may_cover(slot) {
            return;
        }
        let tree = self.trees.remove(&slot).map_or_else(|| self.begin(slot, root, git_dir), Ok);
        let covered = tree.and_then(|mut tree| {
            tree.new.append(&mut std::mem::replace(&mut tree.ignored, ignored));
            self.extend(slot, &mut tree).map(|()| tree)
        });
        match covered {
            Ok(tree) => _ = self.trees.insert(slot, tree),
            Err(_) => self.give_up(slot),
        }
    }

    /// Adds a watch on each new folder. Nothing was heard of the files in it, so they count as touched.
    fn extend(&mut self, slot: SlotId, tree: &mut Tree) -> io::Result<()> {
        while let Some(folder) = tree.new.pop_first() {
            if tree.ignores(&folder) || !folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                continue;
            }
            self.add(&folder, (slot, Some(folder.clone())))?;
            for entry in folder.read_dir()? {
                let entry = entry?;
                match entry.file_name() == ".git" {
                    true if folder != tree.root => return Err(io::ErrorKind::Unsupported.into()),
                    true => {}
                    false if entry.file_type()?.is_dir() => _ = tree.new.insert(entry.path()),
                    false if tree.ignored.contains(&entry.path()) => {}
                    false => _ = tree.touched.insert(entry.path()),
                }
            }
        }
        Ok(())
    }

    fn begin(&mut self, slot: SlotId, root: &Path, git_dir: &Path) -> io::Result<Tree> {
        let is_local = |path| rustix::fs::statfs(path).is_ok_and(|it| LOCAL_FILESYSTEMS.contains(&(it.f_type as u32)));
        // With reftable, HEAD is no file of its own.
        if !is_local(root) || !is_local(git_dir) || git_dir.join("reftable").exists() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if self.kernel.is_none() {
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?;
            self.most_folders = limit.trim().parse::<usize>().map_err(io::Error::other)? / SHARE_OF_WATCHES;
            self.kernel = Some(Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?);
        }
        self.add(git_dir, (slot, None))?;
        Ok(Tree {
            touched: HashSet::new(),
            root: root.to_owned(),
            new: [root.to_owned()].into(),
            ignored: BTreeSet::new(),
            has_new_rules: false,
        })
    }

    fn add(&mut self, folder: &Path, meaning: (SlotId, Option<PathBuf>)) -> io::Result<()> {
        // A write through a memory map is heard only when the file is closed.
        let writes = Flags::IN_MODIFY | Flags::IN_CLOSE_WRITE | Flags::IN_ATTRIB;
        let names = Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE | Flags::IN_DELETE_SELF | Flags::IN_MOVE_SELF;
        let kernel = self.kernel.as_ref().filter(|_| self.folders.len() < self.most_folders).ok_or(Errno::ENOSPC)?;
        self.folders.insert(kernel.add_watch(folder, writes | names)?, meaning);
        Ok(())
    }

    fn hear(&mut self) {
        while let Some(kernel) = &self.kernel {
            match kernel.read_events() {
                Err(Errno::EAGAIN) => return,
                Ok(events) if events.iter().all(|event| !event.mask.contains(Flags::IN_Q_OVERFLOW)) => {
                    events.into_iter().for_each(|event| self.note(event));
                }
                // Events are lost, and with them perhaps a new folder.
                _ => *self = Self::default(),
            }
        }
    }

    fn note(&mut self, InotifyEvent { wd, mask, name, .. }: InotifyEvent) {
        let Some((slot, folder)) = self.folders.get(&wd).cloned() else { return };
        if mask.contains(Flags::IN_IGNORED) {
            self.folders.remove(&wd);
        }
        let Some(tree) = self.trees.get_mut(&slot) else { return };
        match (folder, name) {
            (None, Some(name)) => {
                tree.has_new_rules |= name == "config.worktree";
                tree.touched.extend(IN_GIT_DIR.iter().any(|it| name == *it).then(|| tree.root.clone()))
            }
            (None, None) => self.forget(slot),
            // The root is another folder now, or a repository has come to lie inside it.
            (Some(folder), None) if folder == tree.root => self.forget(slot),
            (Some(_), Some(name)) if name == ".git" => self.forget(slot),
            (Some(folder), name) => {
                // An event with no name is about the folder itself, in whose place there may now be another.
                let is_folder = mask.contains(Flags::IN_ISDIR) || name.is_none();
                let path = name.map_or_else(|| folder.clone(), |name| folder.join(name));
                tree.new.extend(is_folder.then(|| path.clone()));
                tree.has_new_rules |= holds_rules(&path);
                tree.touched.insert(path);
            }
        }
    }
}

impl Tree {
    fn ignores(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.ignored.contains(folder))
    }
}
