//! The user's file, the repository's file and the flags, one over the other.
//!
//! Every layer is turned into flags, so that one parser checks all values.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Entry, Role, Settings, Tables};
use crate::problem::{Problem, Problems, Result};
use crate::text::{list, parse_json, usual_slip};

pub const FILE_NAME: &str = "implement-spec.toml";
const TABLES: [&str; 4] = ["models", "instructions", "prices", "agents"];
/// Flags that are about one start, not about the run.
const ONE_OFF: [&str; 5] = ["--answer", "--dry-run", "--only", "--json", "--no-json"];

/// Adds every setting to a command, and a hidden `--no-…` for each switch.
pub fn add_flags(command: Command) -> Command {
    let command = Settings::augment_args(command).args_override_self(true);
    let switches = command.get_arguments().filter(|arg| matches!(arg.get_action(), ArgAction::SetTrue));
    let negation = |arg: &Arg| {
        let name = format!("no-{}", arg.get_long()?);
        Some(
            Arg::new(name.clone())
                .long(name)
                .action(ArgAction::SetTrue)
                .overrides_with(arg.get_id().clone())
                .hide(true),
        )
    };
    let negations: Vec<_> = switches.filter_map(negation).collect();
    command.args(negations)
}

fn parser() -> Command {
    add_flags(Command::new("implement-spec").no_binary_name(true))
}

fn is_path(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

/// The settings on a command line, as `--name=value`, with paths made relative to `root` where they lie in it.
pub fn given_flags(matches: &ArgMatches, cwd: &Path, root: &Path) -> Vec<String> {
    let mut flags = Vec::new();
    for arg in parser().get_arguments() {
        let (id, name) = (arg.get_id().as_str(), arg.get_long().unwrap_or_default());
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if !arg.get_action().takes_values() {
            flags.push(format!("--{name}"));
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            let on_path = name == "runner" && Path::new(value).components().count() == 1 && !cwd.join(value).exists();
            let value = if is_path(arg) && !on_path { from_root(&cwd.join(value), root) } else { value.into() };
            flags.push(format!("--{name}={}", value.display()));
        }
    }
    flags
}

fn from_root(path: &Path, root: &Path) -> PathBuf {
    // The folder is resolved, so that `../spec.md` and a path through a link are known to lie in the repository.
    let resolved = path.parent().and_then(|folder| folder.canonicalize().ok()).zip(path.file_name());
    let path = resolved.map_or_else(|| path.to_owned(), |(folder, name)| folder.join(name));
    let inside =
        path.strip_prefix(root).ok().filter(|rest| !rest.components().any(|part| part == Component::ParentDir));
    inside.filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(&path).to_owned()
}

/// The flags that a run keeps for a resume that gives none.
pub fn lasting_flags(flags: &[String]) -> Vec<String> {
    let mut lasting: Vec<String> = Vec::new();
    for flag in flags.iter().filter(|flag| !ONE_OFF.contains(&flag.split('=').next().unwrap_or_default())) {
        lasting.retain(|earlier| earlier != flag);
        lasting.push(flag.clone());
    }
    lasting
}

/// Layers `files` (path and text, lowest first) and then `flags`.
pub fn layer(files: &[(PathBuf, String)], flags: &[String]) -> Result<Settings, Problems> {
    let (mut problems, mut argv, mut tables) = (Problems::default(), Vec::new(), Tables::default());
    for (path, text) in files {
        if let Some((flags, more)) = problems.keep(read_file(path, text)) {
            argv.extend(flags);
            tables.models.extend(more.models);
            tables.instructions.extend(more.instructions);
            tables.prices.extend(more.prices);
            tables.agents.extend(more.agents);
        }
    }
    problems.or(())?;
    let settings = parse(argv.iter().chain(flags)).map_err(Problem::new)?;
    Ok(Settings { tables, ..settings })
}

fn parse<'a>(flags: impl IntoIterator<Item = &'a String>) -> Result<Settings, String> {
    let settings = parser().try_get_matches_from(flags).and_then(|matches| Settings::from_arg_matches(&matches));
    settings
        .map_err(|error| error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned())
}

fn read_file(path: &Path, text: &str) -> Result<(Vec<String>, Tables), Problems> {
    let line = |offset: usize| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    let at = |offset: usize, message: String| Problem::at_line(path, line(offset), message);
    let keys: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        at(offset, format!("{}{}", error.message(), usual_slip(text, line(offset))))
            .hint("the file is TOML: key = \"value\"")
    })?;
    let parser = parser();
    let (mut problems, mut flags, mut tables) = (Problems::default(), Vec::new(), toml::Table::new());
    let mut keys: Vec<_> = keys.into_iter().collect();
    keys.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in keys {
        let (offset, name) = (key.span().start, key.get_ref().to_lowercase().replace('_', "-"));
        let arg = parser.get_arguments().find(|arg| arg.get_long() == Some(&name) && !arg.is_hide_set());
        let checked = match arg {
            _ if value.is_table() && TABLES.contains(&name.as_str()) => {
                let table = toml::Table::from_iter([(name.clone(), value)]);
                check_tables(table.clone()).map(|_| tables.extend(table))
            }
            Some(arg) => as_flags(arg, &name, &value).and_then(|more| parse(&more).map(|_| flags.extend(more))),
            None => {
                let known =
                    parser.get_arguments().filter(|arg| !arg.is_hide_set()).filter_map(Arg::get_long).chain(TABLES);
                let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(known, &name)).unwrap_or_default();
                problems.push(
                    at(offset, format!("there is no setting \"{key}\"")).hint(format!("the nearest is \"{nearest}\"")),
                );
                continue;
            }
        };
        problems.keep(checked.map_err(|error| at(offset, format!("{key}: {error}"))));
    }
    let tables = problems.keep(check_tables(tables).map_err(|error| at(0, error))).unwrap_or_default();
    problems.or((flags, tables))
}

fn check_tables(table: toml::Table) -> Result<Tables, String> {
    let tables: Tables = serde_path_to_error::deserialize(Value::Table(table)).map_err(|error| {
        match error.path().iter().nth(1).map(ToString::to_string).filter(|name| name != "?") {
            Some(name) => format!("{name}: {}", error.inner().message()),
            None => error.inner().message().to_owned(),
        }
    })?;
    for role in tables.instructions.keys().filter(|role| *role != "all") {
        role.parse::<Role>().map_err(|error| format!("{error}, or all"))?;
    }
    if let Some((role, _)) = tables.models.iter().find(|(_, entries)| entries.is_empty()) {
        return Err(format!("the list of the {role} is empty"));
    }
    let is_price = |price: f64| price.is_finite() && price >= 0.0;
    match tables.prices.iter().find(|(_, it)| ![it.input, it.output].into_iter().chain(it.cached).all(is_price)) {
        Some((model, _)) => Err(format!("a price of {model} is not a number of dollars")),
        None => Ok(tables),
    }
}

fn as_flags(arg: &Arg, name: &str, value: &Value) -> Result<Vec<String>, String> {
    let plain = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        other => Err(format!("expected text or a number, and found a {}", other.type_str())),
    };
    let repeats = matches!(arg.get_action(), ArgAction::Append);
    let values: Vec<String> = match value {
        Value::Boolean(on) if !arg.get_action().takes_values() => {
            return Ok(vec![format!("--{}{name}", if *on { "" } else { "no-" })]);
        }
        _ if !arg.get_action().takes_values() => return Err("expected true or false".to_owned()),
        Value::Array(items) if repeats => items.iter().map(plain).collect::<Result<_, _>>()?,
        Value::Table(pairs) if repeats => {
            pairs.iter().map(|(key, value)| Ok(format!("{key}={}", plain(value)?))).collect::<Result<_, String>>()?
        }
        single => vec![plain(single)?],
    };
    let home = |value: String| match value.strip_prefix("~/").zip(std::env::home_dir()).filter(|_| is_path(arg)) {
        Some((rest, home)) => home.join(rest).display().to_string(),
        None => value,
    };
    Ok(values.into_iter().map(|value| format!("--{name}={}", home(value))).collect())
}

/// The lists of a `--models` file.
pub fn parse_models(path: &Path, text: &str) -> Result<BTreeMap<Role, Vec<Entry>>> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of entries such as [\"anthropic/opus@high\"]")]
    enum Entries {
        List(Vec<String>),
        One(String),
    }
    let hint =
        format!("the file is a JSON object of role → list of provider/model@effort; the roles are {}", list(Role::ALL));
    let lists: BTreeMap<Role, Entries> = parse_json(path, text).map_err(|problem| problem.hint(&hint))?;
    let checked = |(role, entries): (Role, Entries)| {
        let line = text.lines().position(|line| line.contains(&format!("\"{role}\""))).unwrap_or(0) + 1;
        let entries = match entries {
            Entries::List(entries) if entries.is_empty() => Err("its list is empty".to_owned()),
            Entries::List(entries) => entries.iter().map(|entry| entry.parse()).collect(),
            Entries::One(entry) => entry.parse().map(|entry| vec![entry]),
        };
        Ok((role, entries.map_err(|error| Problem::at_line(path, line, format!("{role}: {error}")).hint(&hint))?))
    };
    lists.into_iter().map(checked).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::Timed;

    fn layered(user: &str, repository: &str, flags: &[&str]) -> Result<Settings, String> {
        let files = [("user.toml".into(), user.to_owned()), (FILE_NAME.into(), repository.to_owned())];
        layer(&files, &flags.iter().map(|flag| (*flag).to_owned()).collect::<Vec<_>>()).map_err(|it| it.to_string())
    }

    #[test]
    fn flags_lie_over_the_repository_and_that_over_the_user() {
        let user = "parallel = 8\npush = true\neager = true\ngate = 'a'\n[timeout]\ngate = 5\nreviewer = 1";
        let repository = "Parallel = 3\npush = false\nmax_cost = 7.5\ntimeout.gate = '90s'\nprotect = ['a', 'b']";
        let settings = layered(user, repository, &["--parallel=4", "--no-eager", "--protect=c"]).unwrap();
        assert_eq!((settings.parallel, settings.push, settings.eager), (4, false, false));
        assert_eq!((settings.gate.as_deref(), settings.max_cost, settings.protect.len()), (Some("a"), Some(7.5), 3));
        assert_eq!(settings.limit(Timed::Gate), Duration::from_secs(90));
        assert_eq!(settings.limit(Timed::Role(Role::Reviewer)), Duration::from_secs(60));
    }

    #[test]
    fn every_fault_of_a_file_is_named_with_its_line() {
        let text = "paralel = 3\neager = 'yes'\nmax-time = 'soon'\n[models]\nreviewr = ['opus']";
        insta::assert_snapshot!(layered("", text, &[]).unwrap_err());
    }

    #[test]
    fn a_pasted_no_break_space_is_named() {
        let refusal = layered("", "push = true\ngate\u{a0}= 'a'", &[]).unwrap_err();
        assert!(refusal.contains("toml:2: ") && refusal.contains("no-break space"), "{refusal}");
    }

    #[test]
    fn a_models_file_takes_a_list_or_one_entry() {
        let read = |text| parse_models(Path::new("m.json"), text);
        let lists = read(r#"{"reviewer": "opus@high", "fixer": ["openai/default"]}"#).unwrap();
        assert_eq!(lists[&Role::Reviewer][0].to_string(), "anthropic/opus@high");
        assert_eq!(lists[&Role::Fixer][0].named_model(), None);
        assert_eq!(read("{\n\"fixer\": []}").unwrap_err().message, "m.json:2: fixer: its list is empty");
    }
}
