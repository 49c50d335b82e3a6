//! Any other agent CLI, from a command template in the settings.

use std::ffi::{OsStr, OsString};

use super::runner::PlainOutput;
use super::{Adapter, Call, Reader};
use crate::config::Words;

type Fill = for<'a> fn(&Call<'a>) -> &'a OsStr;

const PLACEHOLDERS: [(&str, Fill); 6] = [
    ("{model}", |call| call.entry.model.as_ref()),
    ("{effort}", |call| call.entry.effort.as_deref().unwrap_or_default().as_ref()),
    ("{role}", |call| call.role.name().as_ref()),
    ("{prompt}", |call| call.prompt.as_ref()),
    ("{report}", |call| call.report.as_ref()),
    ("{slot}", |call| call.slot.as_ref()),
];

pub fn template(provider: &str, command: &str) -> Result<Box<dyn Adapter>, String> {
    let words = Words::parse(command, &PLACEHOLDERS)?;
    let program = shlex::Shlex::new(command).next().unwrap_or_default();
    Ok(Box::new(Template { provider: provider.to_lowercase(), program, words }))
}

struct Template {
    provider: String,
    program: String,
    words: Words<Fill>,
}

impl Adapter for Template {
    fn provider(&self) -> &str {
        &self.provider
    }

    fn program(&self) -> &str {
        &self.program
    }

    fn structured(&self) -> bool {
        false
    }

    fn argv(&self, call: &Call) -> Vec<OsString> {
        let words = self.words.fill(|fill| fill(call).to_owned());
        words.into_iter().chain(call.extra_args.iter().map(OsString::from)).collect()
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(PlainOutput)
    }
}
