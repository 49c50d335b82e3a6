//! The outside programs that some tests need.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Cargo's scratch folder for integration tests, `target/tmp`.
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Where `run.sh` and `.ci/run` install programs.
pub fn pinned_folders() -> impl Iterator<Item = PathBuf> {
    ["clis/node_modules/.bin", "tools/bin"].into_iter().map(|folder| Path::new(SCRATCH).with_file_name(folder))
}

/// Finds `program`, a pinned copy first. `None` means that the test should return: it is then listed as skipped
/// by `sh run.sh test`. Call it on the test's own thread, which carries the test's name.
pub fn need(program: &str) -> Option<PathBuf> {
    let pinned = pinned_folders().map(|folder| folder.join(program));
    let found = pinned.chain([program.into()]).find_map(|candidate| which::which(candidate).ok());
    if found.is_none() {
        assert!(env::var_os("IMPLEMENT_SPEC_NO_SKIP").is_none(), "{program} is missing, and no test may be skipped");
        let line = format!("{} (needs {program})\n", std::thread::current().name().unwrap_or("a test"));
        let list = OpenOptions::new().create(true).append(true).open(Path::new(SCRATCH).join("skipped"));
        list.and_then(|mut list| list.write_all(line.as_bytes())).expect("the list of skipped tests is writable");
    }
    found
}
