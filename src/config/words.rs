//! A command line with placeholders.

use std::ffi::OsString;

use crate::text::list;

/// The command is split into words first, so a value with spaces or quotes in it stays within its word.
#[derive(Debug, Clone)]
pub struct Words<P>(Vec<Vec<Part<P>>>);

#[derive(Debug, Clone)]
enum Part<P> {
    Text(String),
    Placeholder(P),
}

impl<P: Copy> Words<P> {
    /// `known` has each placeholder as it is typed, braces included.
    pub fn parse(command: &str, known: &[(&str, P)]) -> Result<Self, String> {
        let words = shlex::split(command).ok_or("the command has an unclosed quote")?;
        words.first().filter(|program| !program.is_empty()).ok_or("the command is empty")?;
        words.iter().map(|word| parts(word, known)).collect::<Result<_, _>>().map(Self)
    }

    pub fn fill(&self, value: impl Fn(P) -> OsString) -> Vec<OsString> {
        let filled = |part: &Part<P>| match part {
            Part::Text(text) => text.into(),
            Part::Placeholder(placeholder) => value(*placeholder),
        };
        self.0.iter().map(|parts| parts.iter().map(filled).collect()).collect()
    }
}

/// Braces around anything but a name, as in JSON, and a shell's `${NAME}` are text.
fn parts<P: Copy>(word: &str, known: &[(&str, P)]) -> Result<Vec<Part<P>>, String> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphabetic() || c == '_' || c == '-');
    let mut parts = Vec::new();
    for stretch in word.split_inclusive('}') {
        let (before, braced) = stretch.split_at(stretch.rfind('{').unwrap_or(stretch.len()));
        let name = braced.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if before.ends_with('$') || !name.is_some_and(is_name) {
            parts.push(Part::Text(stretch.to_owned()));
            continue;
        }
        let Some((_, placeholder)) = known.iter().find(|(typed, _)| *typed == braced) else {
            let known = list(known.iter().map(|(typed, _)| typed));
            return Err(format!("there is no placeholder {braced}; the placeholders are {known}"));
        };
        parts.extend([Part::Text(before.to_owned()), Part::Placeholder(*placeholder)]);
    }
    Ok(parts)
}
