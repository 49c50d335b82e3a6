//! Any other agent CLI, from a command template in the settings.

use std::ffi::{OsStr, OsString};

use super::runner::PlainOutput;
use super::{Adapter, Call, Reader};
use crate::text::list;

type Fill = for<'a> fn(&Call<'a>) -> &'a OsStr;

const PLACEHOLDERS: [(&str, Fill); 6] = [
    ("{model}", |call| call.entry.model.as_ref()),
    ("{effort}", |call| call.entry.effort.as_deref().unwrap_or_default().as_ref()),
    ("{role}", |call| call.role.name().as_ref()),
    ("{prompt}", |call| call.prompt.as_ref()),
    ("{report}", |call| call.report.as_ref()),
    ("{slot}", |call| call.slot.as_ref()),
];

enum Part {
    Text(String),
    Placeholder(Fill),
}

/// The command is split into words first, so a value with spaces or quotes in it stays within its word.
pub fn template(provider: &str, command: &str) -> Result<Box<dyn Adapter>, String> {
    let words = shlex::split(command).ok_or("the command has an unclosed quote")?;
    let program = words.first().filter(|program| !program.is_empty()).ok_or("the command is empty")?.clone();
    let words = words.iter().map(|word| parts(word)).collect::<Result<_, _>>()?;
    Ok(Box::new(Template { provider: provider.to_lowercase(), program, words }))
}

/// Braces around anything but a name, as in JSON, and a shell's `${NAME}` are text.
fn parts(word: &str) -> Result<Vec<Part>, String> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphabetic() || c == '_' || c == '-');
    let mut parts = Vec::new();
    for stretch in word.split_inclusive('}') {
        let (before, braced) = stretch.split_at(stretch.rfind('{').unwrap_or(stretch.len()));
        let name = braced.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if before.ends_with('$') || !name.is_some_and(is_name) {
            parts.push(Part::Text(stretch.to_owned()));
            continue;
        }
        let Some((_, fill)) = PLACEHOLDERS.iter().find(|(known, _)| *known == braced) else {
            let known = list(PLACEHOLDERS.map(|(known, _)| known));
            return Err(format!("there is no placeholder {braced}; the placeholders are {known}"));
        };
        parts.extend([Part::Text(before.to_owned()), Part::Placeholder(*fill)]);
    }
    Ok(parts)
}

struct Template {
    provider: String,
    program: String,
    words: Vec<Vec<Part>>,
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
        let words = self.words.iter().map(|parts| {
            let filled = parts.iter().map(|part| match part {
                Part::Text(text) => text.as_ref(),
                Part::Placeholder(fill) => fill(call),
            });
            filled.collect::<OsString>()
        });
        words.chain(call.extra_args.iter().map(OsString::from)).collect()
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(PlainOutput)
    }
}
