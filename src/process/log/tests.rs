use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

const SECRET: &str = "made-up-service-value";

fn log() -> (TempDir, PathBuf, Log) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("logs/job.log");
    let log = Log::create(&path, Masker::new([("API_KEY".into(), SECRET.into())].into_iter())).unwrap();
    (folder, path, log)
}

#[test]
fn lines_are_whole_masked_and_written_at_once() {
    let (_folder, path, mut log) = log();
    log.write(Pipe::Out, b"key is made-up-");
    log.write(Pipe::Err, b"warning\nunfinished");
    log.note(&format!("$ run {SECRET}"));
    log.write(Pipe::Out, b"service-value\n");
    assert_eq!(fs::read_to_string(&path).unwrap(), "warning\n$ run [masked]\nkey is [masked]\n");
    log.finish().unwrap();
    assert!(fs::read_to_string(&path).unwrap().ends_with("[masked]\nunfinished\n"));
}

#[test]
fn a_huge_line_stays_whole_and_masked_wherever_it_is_cut() {
    let unit = format!("{SECRET} ghp_{} ", "a1".repeat(18));
    for read in [4_099, 65_536] {
        let (_folder, path, mut log) = log();
        for (index, chunk) in unit.repeat(20_000).as_bytes().chunks(read).enumerate() {
            log.write(Pipe::Out, chunk);
            if index == 700_000 / read {
                log.write(Pipe::Err, b"meanwhile\n");
            }
        }
        log.finish().unwrap();
        assert!(fs::read_to_string(&path).unwrap() == "[masked] [masked] ".repeat(20_000) + "\nmeanwhile\n");
    }
}

#[test]
fn a_flood_keeps_its_head_its_tail_and_its_failures() {
    let (_folder, path, mut log) = log();
    let filler = format!("{}\n", ".".repeat(999)).repeat(1_000);
    log.note("first");
    for megabyte in 0..60 {
        log.write(Pipe::Out, filler.as_bytes());
        (0..10)
            .for_each(|line| log.write(Pipe::Err, format!("error {megabyte}{line}: noise\nFAILED again\n").as_bytes()));
        match megabyte {
            10 => log.write(Pipe::Out, b"left != right: assertion one\n"),
            40 => log.write(Pipe::Out, format!("{0} not ok two {0}\n", "x".repeat(300_000)).as_bytes()),
            _ => {}
        }
        assert!(path.metadata().unwrap().len() <= 32_000_000);
    }
    log.note("last");
    log.finish().unwrap();

    let text = fs::read_to_string(&path).unwrap();
    let (head, rest) = text.split_once("\n[log cut here").unwrap();
    let (kept, tail) = rest.split_once("\n[log goes on here").unwrap();
    assert!(head.starts_with("first\n") && tail.ends_with("error 599: noise\nFAILED again\nlast\n"));
    assert!(head.len() > 3_000_000 && tail.len() > 4_000_000);
    assert!(head.lines().chain(tail.lines()).all(|line| !line.starts_with('.') || line.len() == 999));
    assert!(kept.contains("\nleft != right: assertion one\n") && kept.contains("x not ok two x"));
    assert_eq!((kept.matches("FAILED again").count(), kept.matches(": noise").count()), (1, 50));
}

#[test]
fn a_deleted_log_is_put_back() {
    let (folder, path, mut log) = log();
    log.note("before");
    fs::remove_dir_all(folder.path().join("logs")).unwrap();
    log.note("after");
    log.finish().unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), "before\nafter\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported_at_the_end() {
    let mut log = Log::create("/dev/full", Masker::default()).unwrap();
    log.write(Pipe::Out, b"lost\n");
    assert_eq!(log.finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
}

#[test]
fn the_tail_is_whole_lines() {
    let (_folder, path, mut log) = log();
    log.write(Pipe::Out, b"one\ntwo\nthree\n");
    let tails = [0, 3, 9, 10, 13, 14, usize::MAX].map(|bytes| Log::tail(&path, bytes).unwrap());
    assert_eq!(
        tails,
        ["", "ee\n", "three\n", "two\nthree\n", "two\nthree\n", "one\ntwo\nthree\n", "one\ntwo\nthree\n"]
    );
}

#[test]
fn a_private_key_is_masked_however_it_arrives() {
    let [first, last] = ["BEGIN", "END"].map(|word| format!("-----{word} MADE UP PRIVATE KEY-----"));
    let key = format!("{first}\n{}{last}\n", format!("{}\n", "aB3+".repeat(16)).repeat(3));
    let text = format!("{first}\nis only a label.\n{}\n{key}", serde_json::json!(key));
    let expected = format!("{first}\nis only a label.\n\"{first}[masked]{last}\\n\"\n{first}[masked]{last}\n");
    for read in [1, 70, text.len()] {
        let (_folder, path, mut log) = log();
        text.as_bytes().chunks(read).for_each(|chunk| log.write(Pipe::Out, chunk));
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    }
}
