//! Which parts of the environment are secret.

use std::path::Path;

use serde_json::Value;

/// A password of `test` would spoil every log.
const SHORTEST: usize = 12;

/// A word of the name ends in one of these, as `PGPASSWORD` does.
const SECRET_ENDINGS: &[&str] =
    &["TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "APIKEY"];
const SECRET_WORDS: &[&str] =
    &["KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION", "JWT", "COOKIE", "WEBHOOK"];
/// The name says that the value is about a secret, or is another kind of key.
const PLAIN_LAST_WORDS: &[&str] = &[
    "FILE", "PATH", "DIR", "SOCK", "URL", "URI", "ENDPOINT", "HOST", "DOMAIN", "NAME", "USER", "USERNAME", "EMAIL",
    "TYPE", "METHOD", "MODE", "PROVIDER", "HELPER", "COMMAND",
];
const PLAIN_PARTS: &[&str] = &["GIT_CONFIG_KEY_", "PUBLIC_KEY", "CACHE_KEY", "PROJECT_KEY"];

/// Every text by which this variable could leak a secret.
pub fn secrets(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let mut found: Vec<String> = url_passwords(value).map(String::from).collect();
    if looks_secret(name) && !is_a_path(value) {
        found.push(value.to_owned());
        match serde_json::from_str(value) {
            // Its lines are mostly syntax and labels.
            Ok(Value::Object(fields)) => {
                found.extend(fields.iter().filter_map(|(name, value)| Some(secrets(name, value.as_str()?))).flatten());
            }
            _ => found.extend(value.lines().map(str::trim).filter(|line| !line.starts_with("-----")).map(String::from)),
        }
    }
    found.retain(|secret| secret.chars().count() >= SHORTEST);
    let escaped: Vec<_> = found.iter().map(|secret| json_escaped(secret)).collect();
    [found, escaped].concat()
}

fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> =
        name.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    let is_secret = |word: &&str| SECRET_WORDS.contains(word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end));
    let is_plain = name == "PWD"
        || PLAIN_PARTS.iter().any(|part| name.contains(part))
        || words.last().is_some_and(|last| PLAIN_LAST_WORDS.contains(last));
    name.ends_with("WEBHOOK_URL") || (words.iter().any(is_secret) && !is_plain)
}

/// One base64 key in 64 begins with a slash too, but it has capitals and names no folder at the root.
fn is_a_path(value: &str) -> bool {
    match value.strip_prefix('/').and_then(|rest| rest.split('/').next()) {
        Some(top) => !value.contains(char::is_uppercase) || (!top.is_empty() && Path::new("/").join(top).exists()),
        None => ["./", "../", "~/"].iter().any(|start| value.starts_with(start)) || Path::new(value).is_file(),
    }
}

/// The password of each `scheme://user:password@host`.
fn url_passwords(value: &str) -> impl Iterator<Item = &str> {
    value.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(['/', ' ', '\n']).next()?;
        Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
    })
}

fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
