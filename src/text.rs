//! Text that comes from users and agents: reading it, and keeping it harmless.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::problem::{AboutFile, Problem, Result};

pub const MEGABYTE: u64 = 1_000_000;

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("a valid pattern"));
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// Bytes as text with `\n` line ends. A byte-order mark is honoured.
pub fn decode(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() }
}

/// Reads a regular file of at most `megabytes`.
pub fn read(path: &Path, megabytes: u64) -> Result<String> {
    // Opening a named pipe would wait for ever.
    if !path.metadata().about(path)?.is_file() {
        return Err(Problem::in_file(path, "not a regular file"));
    }
    let limit = megabytes * MEGABYTE;
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)).about(path)?;
    if bytes.len() as u64 > limit {
        return Err(Problem::in_file(path, format!("larger than the limit of {megabytes} MB")).hint("shorten it"));
    }
    Ok(decode(&bytes))
}

/// A file's bytes. Empty if there is no regular file; reading a named pipe would wait for ever.
pub fn contents(path: &Path) -> Vec<u8> {
    path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default()
}

/// Parses the JSON of `file`. An error names the line and the field.
pub fn parse_json<T: DeserializeOwned>(file: &Path, text: &str) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let describe = |field: String, error: serde_json::Error| {
        let place = if field.chars().any(char::is_alphanumeric) { format!("{field}: ") } else { String::new() };
        let slip = if error.is_data() { "" } else { usual_slip(text, error.line()) };
        Problem::at_line(file, error.line(), format!("{place}{error}{slip}"))
    };
    let value = serde_path_to_error::deserialize(&mut reader)
        .map_err(|error| describe(error.path().to_string(), error.into_inner()))?;
    reader.end().map_err(|error| describe(String::new(), error))?;
    Ok(value)
}

/// What to add to a parser's complaint about a line, if the line shows a usual slip of typing or pasting.
pub fn usual_slip(text: &str, line: usize) -> &'static str {
    match text.lines().nth(line.saturating_sub(1)).unwrap_or_default() {
        _ if text.trim().is_empty() => "; the file is empty",
        line if line.trim_start().starts_with("```") => "; remove the Markdown code fence",
        line if line.contains('\u{a0}') => "; the line has a no-break space, so retype its spaces",
        line if line.contains(['“', '”']) => "; the line has curly quotes, so retype them as \"",
        line if ["//", "/*", "#"].iter().any(|mark| line.trim_start().starts_with(mark)) => "; remove the comment",
        _ => "",
    }
}

fn steers_a_terminal(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with nothing in it that a terminal would obey.
pub fn one_line(text: &str) -> String {
    let plain = console::strip_ansi_codes(text);
    plain.split(steers_a_terminal).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// The text with its lines and tabs, and nothing else that a terminal would obey.
pub fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).replace(|letter| steers_a_terminal(letter) && !matches!(letter, '\n' | '\t'), "")
}

/// At most `letters` characters; a cut is marked.
pub fn shorten(text: &str, letters: usize) -> String {
    if text.chars().nth(letters).is_none() {
        return text.to_owned();
    }
    text.chars().take(letters.saturating_sub(1)).chain(['…']).collect()
}

/// `1 ticket`, `2 tickets`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `$1.50`. What is more than nothing never reads as `$0.00`.
pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.01 { "under $0.01".to_owned() } else { format!("${amount:.2}") }
}

/// `a, b, c`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// More backticks than the text has in a row, so that it cannot close them.
pub fn backticks_around(text: &str, least: usize) -> String {
    "`".repeat(text.split(|letter| letter != '`').map(|run| run.len() + 1).fold(least, usize::max))
}

/// A Markdown code block that nothing in the text can end.
pub fn fenced(text: &str, language: &str) -> String {
    let fence = backticks_around(text, 3);
    format!("{fence}{language}\n{text}\n{fence}")
}

/// 32 hex digits that tell one text from any other.
pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

/// One word for a POSIX shell.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).map(String::from).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_drops_escapes_and_line_breaks() {
        assert_eq!(one_line("a\x1b[31m red\r\nRuling: x\u{2028}y\u{9b}\x07"), "a red Ruling: x y");
    }

    #[test]
    fn shorten_counts_characters() {
        assert_eq!(shorten("数据数据", 4), "数据数据");
        assert_eq!(shorten("数据数据数", 4), "数据数…");
    }

    #[test]
    fn a_json_error_names_a_usual_slip() {
        for (text, slip) in [
            ("\n", "is empty"),
            ("```json\n{}\n```", "code fence"),
            ("{\n  // mine\n}", "the comment"),
            ("{\"a\":\u{a0}1}", "no-break space"),
            ("{“a”: 1}", "curly quotes"),
        ] {
            let message = parse_json::<serde_json::Value>(Path::new("f"), text).unwrap_err().message;
            assert!(message.contains(slip), "{message}");
        }
    }

    #[test]
    fn a_json_error_names_line_and_field() {
        let error = parse_json::<std::collections::BTreeMap<String, Vec<u8>>>(Path::new("f"), "{\n\"a\": [true]}");
        assert!(error.unwrap_err().message.starts_with("f:2: a[0]: invalid type"));
    }
}
