//! Tokens that say what they are by how they begin.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input};

/// No token is longer.
pub const LONGEST: usize = 8 << 10;

/// Prefixes; the fewest characters that follow; which those may be, besides letters and digits.
const SHAPES: &[(&[&str], usize, &str)] = &[
    (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], 30, "_"),
    (&["github_pat_"], 40, "_"),
    (&["glpat-", "gldt-", "glrt-", "glptt-", "glcbt-", "gloas-"], 20, "_-."),
    (&["sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-v1-"], 20, "_-"),
    (&["sk-", "npm_", "hf_"], 32, ""),
    (&["sk_live_", "rk_live_"], 20, ""),
    (&["xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-"], 20, "-"),
    (&["AKIA", "ASIA"], 16, ""),
    (&["AIza"], 35, "_-"),
    (&["pypi-AgE"], 40, "_-"),
    // A JSON web token: `{"alg":` or `{"typ":` in base64.
    (&["eyJhbGciO", "eyJ0eXAiO"], 40, "_-."),
];

struct Prefixes {
    finder: Option<AhoCorasick>,
    bodies: Vec<(usize, &'static str)>,
}

static PREFIXES: LazyLock<Prefixes> = LazyLock::new(|| {
    let (prefixes, bodies): (Vec<&str>, _) = SHAPES
        .iter()
        .flat_map(|&(prefixes, shortest, marks)| prefixes.iter().map(move |prefix| (*prefix, (shortest, marks))))
        .unzip();
    Prefixes { finder: super::finder(&prefixes), bodies }
});

pub fn find(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut from = 0;
    while let Some(prefix) = PREFIXES.finder.as_ref().and_then(|finder| finder.find(Input::new(bytes).range(from..))) {
        from = prefix.end();
        if !starts_a_word(&bytes[..prefix.start()]) {
            continue;
        }
        let (shortest, marks) = PREFIXES.bodies[prefix.pattern()];
        let rest = &bytes[from..bytes.len().min(prefix.start() + LONGEST)];
        let length =
            rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || marks.as_bytes().contains(byte)).count();
        // A full stop at the end is the sentence's.
        let length = rest[..length].iter().rposition(|byte| *byte != b'.').map_or(0, |last| last + 1);
        if length >= shortest {
            from += length;
            spans.push(prefix.start()..from);
        }
    }
    spans
}

/// `task-…` holds no `sk-` token, but one may follow an escape that ends in a letter or digit: `\n`, `%3D`, a colour.
fn starts_a_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] | [.., b'[' | b'0'..=b'9', b'm'] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}
