//! `init`: a settings file that fits the repository, `.agent/` ignored, and the checkout's packages installed.

use std::io::Write;

use super::Invocation;
use crate::config::{self, FILE_NAME};
use crate::driver::Exit;
use crate::driver::doctor::prepare_checkout;
use crate::driver::start::Inputs;
use crate::problem::{AboutFile, Problems};
use crate::store::write_durably;
use crate::text::{list, one_line};
use crate::ui;

pub(super) async fn run(invocation: &Invocation) -> Result<Exit, Problems> {
    let (repository, flags) = invocation.repository().await?;
    let (proposal, settings) = (config::propose(&repository.root), repository.root.join(FILE_NAME));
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
    let (settings, _) = Inputs::new(&repository, None).await?.settings(&flags).await?;
    let mut by_hand = String::new();
    // The driver prepares only the slots that it makes, and this checkout is slot 1.
    match (settings.prepare.as_ref().filter(|_| !settings.isolate), proposal.lacks) {
        (Some(line), Some(folder)) => {
            ui::print(format!(
                "Agents work in this checkout too, and it has no {folder}. Running: {}\n",
                one_line(line)
            ));
            prepare_checkout(&repository, &settings, line, &invocation.interrupt).await?;
        }
        (Some(line), None) if line.contains("poetry install") => {
            by_hand = format!("  {}   # unless you have: agents work in this checkout too\n", one_line(line));
        }
        _ => {}
    }
    ui::print(format!("\nNext:\n{by_hand}  implement-spec doctor\n  implement-spec --spec spec.md\n"));
    Ok(Exit::Done)
}
