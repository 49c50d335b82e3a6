//! Private keys in PEM form, the one shape that spans lines.

use std::ops::Range;

use memchr::memmem;

use super::shapes::LONGEST;

/// How the first line and the last both end.
const LABEL: &[u8] = b"PRIVATE KEY-----";
const SHORTEST: usize = 60;

/// What stands between each key's first line and its last.
pub fn find(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    bodies(bytes).filter(|body| body.len() >= SHORTEST && bytes[body.end..].starts_with(b"-----END"))
}

/// Where a key begins whose last line may be still to come.
pub fn unfinished(bytes: &[u8]) -> Option<usize> {
    let from = bytes.len().saturating_sub(LONGEST);
    let is_first_line = |body: &Range<usize>| {
        let before = &bytes[..from + body.start];
        memmem::rfind(before, b"-----BEGIN") > memmem::rfind(before, b"-----END")
    };
    let body = bodies(&bytes[from..]).last().filter(|body| from + body.end == bytes.len()).filter(is_first_line)?;
    Some(from + body.start)
}

/// Base64 and line breaks, which in JSON are escaped.
fn bodies(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(bytes, LABEL).map(|at| {
        let start = at + LABEL.len();
        let belongs = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/=\\\r\n ".contains(byte);
        start..start + bytes[start..].iter().take_while(belongs).count()
    })
}
