//! Keeps secrets out of what the driver stores and sends.

mod private_keys;
mod shapes;
#[cfg(test)]
mod tests;
mod variables;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

/// Needs no escaping in JSON, Markdown or HTML.
const MASK: &str = "[masked]";

/// Masks the values of secret-looking variables, and tokens of well-known shapes. The default knows only the shapes.
#[derive(Clone, Default)]
pub struct Masker(Arc<Known>);

#[derive(Default)]
struct Known {
    secrets: Vec<String>,
    spared: Vec<String>,
    finder: OnceLock<Option<AhoCorasick>>,
}

impl Masker {
    pub fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut secrets: Vec<_> = variables.flat_map(|(name, value)| variables::secrets(&name, &value)).collect();
        secrets.sort_unstable();
        secrets.dedup();
        Self(Arc::new(Known { secrets, ..Known::default() }))
    }

    pub fn of_environment() -> Self {
        Self::new(std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())))
    }

    /// Takes nothing for a secret that is part of one of `texts`, such as the repository's path or branch.
    pub fn sparing(self, texts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut spared = self.0.spared.clone();
        spared.extend(texts.into_iter().map(|text| text.as_ref().to_owned()));
        let secrets = self.0.secrets.iter().filter(|secret| !is_part_of(&spared, secret.as_bytes())).cloned().collect();
        Self(Arc::new(Known { secrets, spared, ..Known::default() }))
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match cover(text.as_bytes(), &self.find(text.as_bytes())) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(masked) => String::from_utf8_lossy(&masked).into_owned().into(),
        }
    }

    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        cover(bytes, &self.find(bytes))
    }

    /// How much of `bytes` is whole lines that can be masked without those to come.
    pub(super) fn settled_lines(bytes: &[u8]) -> usize {
        let whole = |bytes: &[u8]| memchr::memrchr(b'\n', bytes).map_or(0, |last| last + 1);
        let lines = &bytes[..whole(bytes)];
        private_keys::unfinished(lines).map_or(lines.len(), |key| whole(&lines[..key]))
    }

    /// Masks as much of the start of an unfinished line as no later byte can change, and says how much that was.
    pub(super) fn mask_start<'a>(&self, bytes: &'a [u8]) -> (Cow<'a, [u8]>, usize) {
        let reach = self.0.secrets.iter().map(String::len).fold(shapes::LONGEST, usize::max);
        let mut cut = bytes.len().saturating_sub(reach);
        let mut spans = self.find(bytes);
        spans.retain(|span| span.start < cut);
        cut = spans.last().map_or(cut, |last| last.end.max(cut));
        (cover(&bytes[..cut], &spans), cut)
    }

    /// Where the secrets are: in order, and merged where they overlap.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut spans = shapes::find(bytes);
        spans.extend(private_keys::find(bytes));
        spans.retain(|span| !is_part_of(&self.0.spared, &bytes[span.clone()]));
        if let Some(finder) = self.0.finder.get_or_init(|| finder(&self.0.secrets)) {
            let mut from = 0;
            while let Some(found) = finder.find(Input::new(bytes).range(from..)) {
                from = found.start() + 1;
                spans.extend(Some(found.range()).filter(|span| !is_inside_a_sha(bytes, span)));
            }
        }
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        spans
    }
}

/// Shows no secret.
impl fmt::Debug for Masker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Masker").finish_non_exhaustive()
    }
}

/// `None` for no patterns. Building fails only for gigabytes of them, which no environment holds.
fn finder(patterns: &[impl AsRef<[u8]>]) -> Option<AhoCorasick> {
    let mut builder = AhoCorasick::builder();
    builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
    builder.build(patterns).ok().filter(|_| !patterns.is_empty())
}

fn is_part_of(texts: &[String], part: &[u8]) -> bool {
    texts.iter().any(|text| memchr::memmem::find(text.as_bytes(), part).is_some())
}

/// A short secret of hexadecimal digits may turn up in a commit's id.
fn is_inside_a_sha(bytes: &[u8], span: &Range<usize>) -> bool {
    let before = bytes[..span.start].iter().rev().take(65).take_while(|byte| byte.is_ascii_hexdigit()).count();
    let onward = bytes[span.start..].iter().take(65).take_while(|byte| byte.is_ascii_hexdigit()).count();
    onward >= span.len() && before + onward > span.len() && matches!(before + onward, 40 | 64)
}

fn cover<'a>(bytes: &'a [u8], spans: &[Range<usize>]) -> Cow<'a, [u8]> {
    if spans.is_empty() {
        return bytes.into();
    }
    let mut masked = Vec::with_capacity(bytes.len());
    let mut from = 0;
    for span in spans {
        masked.extend_from_slice(&bytes[from..span.start]);
        masked.extend_from_slice(MASK.as_bytes());
        from = span.end;
    }
    masked.extend_from_slice(&bytes[from..]);
    masked.into()
}
