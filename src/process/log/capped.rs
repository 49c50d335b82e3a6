//! A file that grows at its end and, when it is full, loses its middle.
//!
//! After a cut it holds: the head, a marker, the failure lines of all that was dropped, a marker, the tail.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::failures::Failures;
use crate::text::MEGABYTE;

const CAP: u64 = 32 * MEGABYTE;
const HEAD: u64 = 4 * MEGABYTE;
/// The least tail. It is copied at each cut, and grows from there.
const TAIL: u64 = 4 * MEGABYTE;
const BLOCK: u64 = 256 << 10;

pub struct CappedFile {
    path: PathBuf,
    file: File,
    length: u64,
    cut: Option<Cut>,
    failures: Failures,
    error: Option<io::Error>,
}

#[derive(Clone, Copy)]
struct Cut {
    kept_end: u64,
    tail_start: u64,
    dropped: u64,
}

impl CappedFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = create_with_folder(path)?;
        Ok(Self { path: path.to_owned(), file, length: 0, cut: None, failures: Failures::default(), error: None })
    }

    /// Does nothing after an error, which `finish` reports.
    pub fn append(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = self.try_append(bytes).err();
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        // The job may have deleted its own log, as `git clean -fdx` does.
        if !self.path.exists() {
            io::copy(&mut self.file, &mut create_with_folder(&self.path)?)?;
        }
        self.error.map_or(Ok(()), Err)
    }

    fn try_append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.length)?;
        self.length += bytes.len() as u64;
        if self.length > CAP { self.drop_the_middle() } else { Ok(()) }
    }

    fn drop_the_middle(&mut self) -> io::Result<()> {
        let mut block = Vec::new();
        let mut insert = Vec::new();
        let cut = match self.cut {
            Some(cut) => cut,
            None => {
                let head_end = self.read_lines(HEAD - BLOCK, HEAD, &mut block)?;
                if !block.ends_with(b"\n") {
                    insert.push(b'\n');
                }
                insert.extend(b"[log cut here; of its middle, only lines that look like failures follow]\n");
                Cut { kept_end: head_end, tail_start: head_end, dropped: 0 }
            }
        };
        let mut from = cut.tail_start;
        while from + BLOCK < self.length - TAIL {
            from = self.read_lines(from, self.length, &mut block)?;
            self.failures.pick(&block, &mut insert);
        }
        let kept_end = cut.kept_end + insert.len() as u64;
        let dropped = cut.dropped + from - cut.tail_start;
        insert.extend(format!("[log goes on here, {} MB later]\n", dropped / MEGABYTE).bytes());
        self.file.write_all_at(&insert, cut.kept_end)?;

        let mut to = cut.kept_end + insert.len() as u64;
        self.cut = Some(Cut { kept_end, tail_start: to, dropped });
        while from < self.length {
            from = self.read_lines(from, self.length, &mut block)?;
            self.file.write_all_at(&block, to)?;
            to += block.len() as u64;
        }
        self.length = to;
        self.file.set_len(to)
    }

    /// Reads a block that ends with a line, if any ends in it, and returns where it ends.
    fn read_lines(&self, from: u64, limit: u64, block: &mut Vec<u8>) -> io::Result<u64> {
        block.resize(BLOCK.min(limit - from) as usize, 0);
        self.file.read_exact_at(block, from)?;
        block.truncate(memchr::memrchr(b'\n', block).map_or(block.len(), |last| last + 1));
        Ok(from + block.len() as u64)
    }
}

fn create_with_folder(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().read(true).write(true).create(true).truncate(true).open(path)
}
