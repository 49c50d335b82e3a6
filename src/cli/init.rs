//! `init`: a settings file that fits the repository, and `.agent/` ignored.

use std::io::Write;

use super::Invocation;
use crate::config::{self, FILE_NAME};
use crate::driver::Exit;
use crate::problem::{AboutFile, Problems};
use crate::store::write_durably;
use crate::text::{self, list};
use crate::ui;

pub(super) async fn run(invocation: &Invocation) -> Result<Exit, Problems> {
    let (repository, _) = invocation.repository().await?;
    let read = |name: &str| {
        let path = repository.root.join(name);
        path.exists().then(|| text::read(&path, 10).unwrap_or_default())
    };
    let (proposal, settings) = (config::propose(&read), repository.root.join(FILE_NAME));
    let commands = [("gate", &proposal.gate), ("test", &proposal.test), ("prepare", &proposal.prepare)];
    let commands: String =
        commands.iter().filter_map(|(key, line)| Some(format!("  {key:8} {}\n", line.as_ref()?))).collect();
    ui::print(match proposal.gate {
        Some(_) => format!("Found {}:\n{commands}", list(&proposal.kinds)),
        None => {
            "Found no check that this repository runs with Cargo, npm, pnpm, yarn, Python, Go or Make.\n".to_owned()
        }
    });
    if settings.symlink_metadata().is_ok() {
        ui::print(format!("{FILE_NAME} exists, and is left as it is.\n"));
    } else {
        write_durably(&settings, proposal.to_toml().as_bytes())?;
        ui::print(format!(
            "Wrote {FILE_NAME}{}.\n",
            if proposal.gate.is_some() { "" } else { "; set its gate before the first run" }
        ));
    }
    if !repository.git.is_ignored(".agent/").await? {
        let path = repository.root.join(".gitignore");
        let rules = std::fs::read(&path).unwrap_or_default();
        let end = if rules.ends_with(b"\r\n") { "\r\n" } else { "\n" };
        let line = format!("{}.agent/{end}", if rules.is_empty() || rules.ends_with(b"\n") { "" } else { end });
        let file = std::fs::File::options().append(true).create(true).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes())).about(&path)?;
        ui::print("Added .agent/ to .gitignore.\n");
    }
    ui::print("\nNext:\n");
    if let Some(prepare) = &proposal.prepare {
        ui::print(format!(
            "  {prepare}   # unless you have; this checkout is slot 1, which the driver does not prepare\n"
        ));
    }
    ui::print("  implement-spec doctor\n  implement-spec --spec spec.md\n");
    Ok(Exit::Done)
}
