//! The repository paths that a task's text names.

use crate::text::pattern;

/// Without a folder, only these tell `config.yaml` from `config.port`.
const EXTENSIONS: &str = "c cc cfg cjs cpp cs css csv dart ex exs go gradle h hpp html ini java js json jsx kt lock lua \
                          md mjs mod php proto py rb rs scala scss sh sql svelte swift tf toml ts tsx txt vue xml yaml yml zig";

/// Tasks cite these; naming one in Touches would let the ticket rewrite it.
const PLANNING_FILES: [&str; 9] = [
    "spec.md",
    "plan.md",
    "tasks.md",
    "research.md",
    "data-model.md",
    "requirements.md",
    "design.md",
    "proposal.md",
    "quickstart.md",
];

pub(super) fn named_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|letter: char| letter.is_whitespace() || "`'\"(),;".contains(letter));
    let bare = words.map(|word| word.split("::").next().unwrap_or(word).trim_end_matches(['.', ':']).trim_matches('*'));
    bare.map(|word| word.trim_start_matches("./")).filter(|word| is_a_path(word)).map(str::to_owned)
}

fn is_a_path(word: &str) -> bool {
    let (folder, name) = word.rsplit_once('/').unwrap_or(("", word));
    let is_outside = pattern!(r"^(?:/|\.\./|[a-z0-9.-]+\.(?:com|org|net|io|dev)/)").is_match(word);
    if is_outside || PLANNING_FILES.contains(&name) || !pattern!(r"^[\w.@+*\[\]/-]+$").is_match(word) {
        return false;
    }
    match name.rsplit_once('.') {
        None => (name.is_empty() && folder.contains(char::is_alphabetic)) || matches!(name, "Makefile" | "Dockerfile"),
        // Node.js, Vue.js
        Some((stem, "js")) if stem.starts_with(char::is_uppercase) && folder.is_empty() => false,
        Some((stem, extension)) => !stem.is_empty() && EXTENSIONS.split(' ').any(|known| known == extension),
    }
}
