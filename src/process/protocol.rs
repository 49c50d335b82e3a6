//! What the driver and a shim say over the lifeline, the socket that is the shim's standard input.
//!
//! The job travels here and not in the shim's arguments, so that a job's `pkill -f server` cannot match its own shim.

use std::ffi::OsString;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Command, Exit, Input};

pub const SHIM_FLAG: &str = "--supervise-one-job";
/// After the order, single bytes: end the job with the grace, as end of file does, or without it.
pub const STOP: u8 = b's';
pub const HURRY: u8 = b'h';

pub struct Order {
    pub command: Command,
    pub presence: Option<PathBuf>,
    /// Descendants outlive a main process that succeeded.
    pub serves: bool,
    pub grace: Duration,
}

/// An order's first line. The input's bytes follow it raw. Paths are `OsString`, which need not be UTF-8.
#[derive(Serialize, Deserialize)]
struct Header {
    argv: Vec<OsString>,
    cwd: OsString,
    env: Vec<(OsString, Option<OsString>)>,
    input_file: Option<OsString>,
    input_length: Option<usize>,
    limit: Duration,
    presence: Option<OsString>,
    serves: bool,
    grace: Duration,
}

impl Order {
    pub fn encode(command: &Command, presence: Option<&Path>, serves: bool, grace: Duration) -> io::Result<Vec<u8>> {
        let (input_file, input) = match &command.input {
            Input::Nothing => (None, None),
            Input::Bytes(bytes) => (None, Some(bytes.as_slice())),
            Input::File(file) => (Some(file.into()), None),
        };
        let mut bytes = line(&Header {
            argv: command.argv.clone(),
            cwd: command.cwd.clone().into(),
            env: command.env.clone(),
            input_file,
            input_length: input.map(<[u8]>::len),
            limit: command.limit,
            presence: presence.map(Into::into),
            serves,
            grace,
        })?;
        bytes.extend_from_slice(input.unwrap_or_default());
        Ok(bytes)
    }

    pub fn read(lifeline: &mut impl BufRead) -> io::Result<Self> {
        let mut line = String::new();
        lifeline.read_line(&mut line)?;
        let Header { argv, cwd, env, input_file, input_length, limit, presence, serves, grace } =
            serde_json::from_str(&line)?;
        let input = match input_length {
            Some(length) => {
                let mut bytes = vec![0; length];
                lifeline.read_exact(&mut bytes)?;
                Input::Bytes(bytes)
            }
            None => input_file.map_or(Input::Nothing, |file| Input::File(file.into())),
        };
        let command = Command { argv, cwd: cwd.into(), env, input, limit };
        Ok(Self { command, presence: presence.map(Into::into), serves, grace })
    }
}

/// From the shim, one a line.
#[derive(Serialize, Deserialize)]
pub enum Report {
    NotStarted {
        errno: Option<i32>,
        message: String,
    },
    Started {
        group: i32,
    },
    /// The main process succeeded and its descendants live on.
    Serving,
    /// Nothing is left.
    Ended(Exit),
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    Ok(bytes)
}
