//! Which agent CLIs a run has, and which models play each role.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::cli::{self, Adapter};
use crate::config::{Entry, Role, Settings};
use crate::problem::{Problem, Problems};
use crate::text::list;

/// How many of the built-in CLIs the default lists draw on. The later ones serve only when the first are not installed.
const PREFERRED: usize = 2;

pub struct Roster {
    adapters: Vec<Box<dyn Adapter>>,
    /// Plays every entry, if there is one.
    runner: Option<Box<dyn Adapter>>,
    pub models: BTreeMap<Role, Vec<Entry>>,
    /// Roles that prefer a provider other than the one that wrote the code.
    pub second_opinion: BTreeSet<Role>,
}

fn is_installed(adapter: &dyn Adapter) -> bool {
    which::which(adapter.program()).is_ok()
}

impl Roster {
    /// `from_file` are the lists of `--models`, which lie over those of the settings.
    pub fn new(settings: &Settings, root: &Path, from_file: BTreeMap<Role, Vec<Entry>>) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let runner = settings.runner.as_ref().map(|script| {
            let local = root.join(script);
            cli::runner(if local.exists() { local } else { script.clone() })
        });
        let mut adapters = cli::built_in();
        let mut defaults: Vec<&dyn Adapter> = runner.iter().map(|runner| &**runner).collect();
        for group in adapters.chunks(PREFERRED) {
            if defaults.is_empty() {
                defaults.extend(group.iter().map(|adapter| &**adapter).filter(|adapter| is_installed(*adapter)));
            }
        }
        if defaults.is_empty() {
            defaults.extend(adapters.iter().take(PREFERRED).map(|adapter| &**adapter));
        }
        let default_list = |role| (role, defaults.iter().flat_map(|adapter| adapter.default_entries(role)).collect());
        let mut models: BTreeMap<Role, Vec<Entry>> = Role::ALL.into_iter().map(default_list).collect();

        let in_file: BTreeSet<_> = from_file.keys().copied().collect();
        let given: BTreeMap<_, _> = settings.tables.models.clone().into_iter().chain(from_file).collect();
        let reviews = Role::ALL.into_iter().filter(|role| role.reviews());
        let second_opinion = reviews.filter(|role| *role == Role::Correctness || !given.contains_key(role)).collect();
        for (provider, command) in
            settings.tables.agents.iter().filter_map(|(name, it)| Some((name, it.command.as_ref()?)))
        {
            let adapter = cli::template(provider, command)
                .map_err(|error| Problem::new(format!("agents.{provider}.command: {error}")));
            adapters.splice(0..0, problems.keep(adapter));
        }
        for (role, entries) in &given {
            let file = settings.models.as_ref().filter(|_| in_file.contains(role));
            let source = file.map_or("`models` in the settings".to_owned(), |file| file.display().to_string());
            entries
                .iter()
                .filter_map(|entry| check(&adapters, &source, *role, entry))
                .for_each(|problem| problems.push(problem));
        }
        models.extend(given);
        models.remove(&Role::Explorer);
        problems.or(Self { adapters, runner, models, second_opinion })
    }

    /// An entry from a stored run may name a provider that the settings no longer have.
    pub fn adapter(&self, entry: &Entry) -> Option<&dyn Adapter> {
        let named = || self.adapters.iter().find(|adapter| adapter.provider() == entry.provider);
        self.runner.as_ref().or_else(named).map(|adapter| &**adapter)
    }

    pub fn is_scripted(&self) -> bool {
        self.runner.is_some()
    }
}

fn check(adapters: &[Box<dyn Adapter>], source: &str, role: Role, entry: &Entry) -> Option<Problem> {
    let problem = |what: String| Problem::new(format!("{source}: the {role}'s model {entry} has {what}"));
    let Some(adapter) = adapters.iter().find(|adapter| adapter.provider() == entry.provider) else {
        let known = list(adapters.iter().map(|adapter| adapter.provider()));
        return Some(
            problem(format!("the unknown provider {}", entry.provider)).hint(format!("the providers are {known}")),
        );
    };
    let (effort, efforts) = (entry.effort.as_deref()?, adapter.efforts()?);
    let hint = if efforts.is_empty() {
        "leave the effort out".to_owned()
    } else {
        format!("its efforts are {}", list(efforts))
    };
    (!efforts.contains(&effort))
        .then(|| problem(format!("an effort that {} does not take", adapter.program())).hint(hint))
}
