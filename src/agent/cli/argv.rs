//! Putting a command line together.

use std::ffi::{OsStr, OsString};

pub struct Argv(Vec<OsString>);

impl Argv {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self(Vec::new()).words([program])
    }

    pub fn words(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// `flag value` for each of the values, of which there may be none.
    pub fn each(self, flag: &str, values: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        values.into_iter().fold(self, |argv, value| argv.words([flag.as_ref(), value.as_ref()]))
    }

    pub fn done(self) -> Vec<OsString> {
        self.0
    }
}
