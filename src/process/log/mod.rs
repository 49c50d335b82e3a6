//! A job's output on disk: masked, in whole lines, and capped.

mod capped;
mod failures;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use self::capped::CappedFile;
use super::{Masker, Pipe};
use crate::text;

/// An unfinished line waits in memory up to this size. A longer one is written as it comes.
const LONGEST_HELD: usize = 256 << 10;

pub struct Log {
    file: CappedFile,
    masker: Masker,
    /// What each pipe has sent that is not written yet.
    held: [Vec<u8>; 2],
    /// The pipe whose long line is partly written.
    open_line: Option<Pipe>,
}

impl Log {
    /// Starts an empty log, and makes its folder.
    pub fn create(path: impl AsRef<Path>, masker: Masker) -> io::Result<Self> {
        Ok(Self { file: CappedFile::create(path.as_ref())?, masker, held: Default::default(), open_line: None })
    }

    /// A line of the driver's own.
    pub fn note(&mut self, line: &str) {
        self.break_open_line();
        self.file.append(format!("{}\n", self.masker.mask(line.trim_end_matches('\n'))).as_bytes());
    }

    pub fn write(&mut self, pipe: Pipe, bytes: &[u8]) {
        let other = if pipe == Pipe::Out { Pipe::Err } else { Pipe::Out };
        for chunk in bytes.chunks(LONGEST_HELD) {
            let held = &mut self.held[pipe as usize];
            held.extend_from_slice(chunk);
            let is_full = held.len() > LONGEST_HELD;
            // Lines wait for the other pipe's long line to end, for as long as there is room.
            if self.open_line == Some(other) && !is_full {
                continue;
            }
            if is_full || memchr::memchr(b'\n', chunk).is_some() {
                self.write_lines(pipe);
                if self.open_line.is_none() {
                    self.write_lines(other);
                }
                self.write_start_of_long_line(pipe);
            }
        }
    }

    /// Writes what is left, and reports the first write that failed.
    pub fn finish(mut self) -> io::Result<()> {
        for pipe in if self.open_line == Some(Pipe::Err) { [Pipe::Err, Pipe::Out] } else { [Pipe::Out, Pipe::Err] } {
            if self.held[pipe as usize].last().is_some_and(|last| *last != b'\n') {
                self.held[pipe as usize].push(b'\n');
            }
            self.write_held(pipe, self.held[pipe as usize].len());
        }
        self.break_open_line();
        self.file.finish()
    }

    /// The last whole lines of a log that fit in `bytes`, or the end of its last line if that alone is longer.
    pub fn tail(path: impl AsRef<Path>, bytes: usize) -> io::Result<String> {
        let mut file = File::open(path)?;
        let is_cut = file.metadata()?.len() > bytes as u64;
        // One byte more shows whether the first line is whole.
        let wanted = (bytes as u64).saturating_add(1);
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(wanted)))?;
        let mut end = Vec::new();
        file.take(wanted).read_to_end(&mut end)?;
        let first_break = memchr::memchr(b'\n', end.trim_ascii_end());
        let start = if is_cut { first_break.unwrap_or(0) + 1 } else { 0 };
        Ok(text::decode(end.get(start..).unwrap_or_default()))
    }

    fn write_lines(&mut self, pipe: Pipe) {
        self.write_held(pipe, Masker::settled_lines(&self.held[pipe as usize]));
    }

    fn write_held(&mut self, pipe: Pipe, length: usize) {
        if length > 0 {
            self.make_way_for(pipe);
            let held = &mut self.held[pipe as usize];
            self.file.append(&self.masker.mask_bytes(&held[..length]));
            held.drain(..length);
            self.open_line = None;
        }
    }

    fn write_start_of_long_line(&mut self, pipe: Pipe) {
        if self.held[pipe as usize].len() > LONGEST_HELD {
            self.make_way_for(pipe);
            let held = &mut self.held[pipe as usize];
            let (masked, used) = self.masker.mask_start(held);
            self.file.append(&masked);
            held.drain(..used);
            self.open_line = Some(pipe);
        }
    }

    fn make_way_for(&mut self, pipe: Pipe) {
        if self.open_line != Some(pipe) {
            self.break_open_line();
        }
    }

    fn break_open_line(&mut self) {
        if self.open_line.take().is_some() {
            self.file.append(b"\n");
        }
    }
}
