//! Reading the index's own bytes, which spares a git process around every job. See gitformat-index(5).
//!
//! Only a plain index is read: a whole one of version 2, which cannot hold `skip-worktree`, with no submodule and no
//! entry assumed valid. Any other answer than "yes" means "ask git".

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Stat, fstat, statat};

use super::Git;
use crate::engine::Sha;

const SUBMODULE: u32 = 0o160000;
const ASSUME_VALID: u16 = 0x8000;
const NAME_LENGTH: u16 = 0x0fff;

struct Index(BufReader<File>);

/// What git noted of a file, each number cut to 32 bits.
#[derive(PartialEq)]
struct Stamp {
    changed: [u32; 2],
    modified: [u32; 2],
    inode: u32,
    mode: u32,
    size: u32,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the types of the fields differ between systems")]
    fn of(file: &Stat) -> Self {
        let mode = file.st_mode as u32;
        let permissions = match FileType::from_raw_mode(file.st_mode).is_file() {
            true if mode & 0o100 == 0 => 0o644,
            true => 0o755,
            false => 0,
        };
        Self {
            changed: [file.st_ctime as u32, file.st_ctime_nsec as u32],
            modified: [file.st_mtime as u32, file.st_mtime_nsec as u32],
            inode: file.st_ino as u32,
            mode: mode & 0o170000 | permissions,
            size: file.st_size as u32,
        }
    }
}

impl Git {
    fn open_index(&self) -> io::Result<Index> {
        let git_dir = self.git_dir().map_err(|problem| io::Error::other(problem.message))?;
        Ok(Index(BufReader::with_capacity(1 << 16, File::open(git_dir.join("index"))?)))
    }

    /// How many entries the index has, or 0 if that cannot be told.
    pub fn tracked_files(&self) -> u32 {
        self.open_index().and_then(|mut index| index.numbers()).map_or(0, |[_, _, entries]| entries)
    }

    /// `sample` is any object name of the repository.
    pub(super) fn is_plain(&self, sample: &Sha) -> bool {
        self.open_index().and_then(|index| index.read(sample, |_, _| true)).is_ok()
    }

    /// Whether the index holds just `tree`, and no file has changed since git noted it. Each file is `seen` on the way.
    pub fn has_just(&self, tree: &Sha, mut seen: impl FnMut(&Path)) -> bool {
        let (mut may_convert, mut is_reread) = (self.shared.has_attributes, false);
        let staged = self.open_index().and_then(|index| {
            let (root, written) = (File::open(&self.worktree)?, Stamp::of(&fstat(index.0.get_ref())?).modified);
            index.read(tree, |path, noted| {
                may_convert |= path.as_os_str().as_bytes().ends_with(b".gitattributes");
                is_reread |= noted.modified[0] >= written[0];
                seen(path);
                // A file as new as the index may have changed again within the same tick of the clock.
                noted.changed.max(noted.modified) < written
                    && statat(&root, path, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|file| Stamp::of(&file) == noted)
            })
        });
        // Git reads a file from the index's own second again, and a filter may then make another blob of it.
        !(is_reread && may_convert) && staged.is_ok_and(|staged| staged.as_deref() == Some(tree))
    }
}

impl Index {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn numbers<const N: usize>(&mut self) -> io::Result<[u32; N]> {
        let mut numbers = [[0; 4]; N];
        self.0.read_exact(numbers.as_flattened_mut()).map(|()| numbers.map(u32::from_be_bytes))
    }

    /// Fails unless the index is plain and each entry is accepted. Returns the tree of the entries, if git noted it.
    fn read(mut self, sample: &Sha, mut accepts: impl FnMut(&Path, Stamp) -> bool) -> io::Result<Option<String>> {
        let refused = || Err(io::ErrorKind::Unsupported.into());
        let [_, 2, entries] = self.numbers()? else { return refused() };
        let (mut hash, mut name) = (vec![0; sample.len() / 2], Vec::new());
        for _ in 0..entries {
            let (changed, modified, [_, inode, mode, _, _, size]) = (self.numbers()?, self.numbers()?, self.numbers()?);
            self.0.read_exact(&mut hash)?;
            let flags = u16::from_be_bytes(self.bytes()?);
            let (before_name, length) = (42 + hash.len(), usize::from(flags & NAME_LENGTH));
            name.resize((before_name + length + 8) / 8 * 8 - before_name, 0);
            self.0.read_exact(&mut name)?;
            let is_plain = mode != SUBMODULE && flags & ASSUME_VALID == 0 && flags & NAME_LENGTH != NAME_LENGTH;
            let path = Path::new(OsStr::from_bytes(&name[..length]));
            if !(is_plain && accepts(path, Stamp { changed, modified, inode, mode, size })) {
                return refused();
            }
        }
        match &self.bytes()? {
            // A split index keeps its entries in another file.
            b"link" | b"IEOT" => refused(),
            b"TREE" => self.root_tree(entries, hash),
            _ => Ok(None),
        }
    }

    /// The first record of the cache tree, which counts -1 entries once a change has outdated it.
    fn root_tree(mut self, entries: u32, mut hash: Vec<u8>) -> io::Result<Option<String>> {
        let ([_size], mut line) = (self.numbers()?, Vec::new());
        self.0.read_until(b'\n', &mut line)?;
        if !line.starts_with(format!("\0{entries} ").as_bytes()) {
            return Ok(None);
        }
        self.0.read_exact(&mut hash)?;
        Ok(Some(hash.iter().map(|byte| format!("{byte:02x}")).collect()))
    }
}
