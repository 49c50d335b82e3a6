//! `--runner SCRIPT`: a script that stands in for every agent CLI.

use std::ffi::OsString;
use std::path::PathBuf;

use jiff::ZonedDateTime;

use super::argv::Argv;
use super::stream::{Exit, Seen};
use super::{Adapter, Call, Ending, Reader, Step};
use crate::text::decode;

pub fn runner(script: PathBuf) -> Box<dyn Adapter> {
    Box::new(Runner { name: script.to_string_lossy().into_owned(), script })
}

struct Runner {
    script: PathBuf,
    name: String,
}

impl Adapter for Runner {
    fn provider(&self) -> &str {
        "runner"
    }

    fn program(&self) -> &str {
        &self.name
    }

    fn structured(&self) -> bool {
        false
    }

    fn argv(&self, call: &Call) -> Vec<OsString> {
        Argv::new(&self.script).words([call.role.name()]).words([call.prompt, call.report]).done()
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(PlainOutput)
    }
}

/// Reads a program that has no events: every line is output, and only the exit status tells of failure.
pub struct PlainOutput;

impl Reader for PlainOutput {
    fn line(&mut self, line: &[u8], seen: Seen) {
        seen(Step::ToolOutput(decode(line)));
    }

    fn finish(self: Box<Self>, code: Option<i32>, stderr: &str, now: &ZonedDateTime) -> Ending {
        let failure = (code != Some(0)).then(|| Exit { code, stderr, now }.unexplained());
        Ending { failure, ..Ending::default() }
    }
}
