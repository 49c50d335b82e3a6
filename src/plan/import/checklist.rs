//! The checkbox items and headings of a Markdown task file.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::task::{Order, Section, Skip, Task, TaskList};
use crate::plan::markdown::{Line, Outline, unwrapped};
use crate::problem::{Problem, Problems};
use crate::text::pattern;

pub(super) struct Checklist {
    pub items: Vec<Item>,
    /// The first stands for all that comes before any heading.
    pub headings: Vec<Heading>,
}

pub(super) struct Item {
    pub id: Option<String>,
    pub line: usize,
    pub depth: usize,
    pub mark: char,
    /// The first paragraph as plain text, without id and tags.
    pub title: String,
    /// Its lines as written, without the checkbox.
    pub text: String,
    /// The position of the nearest heading above.
    pub heading: usize,
}

#[derive(Default)]
pub(super) struct Heading {
    pub level: usize,
    pub title: String,
    /// The lines under it that belong to no item.
    pub prose: String,
}

impl Checklist {
    pub fn read(file: &Path, text: &str) -> Result<Self, Problems> {
        let lines = Outline::of(text).lines;
        let written: Vec<_> = text.lines().collect();
        let mut list = Self { items: Vec::new(), headings: vec![Heading::default()] };
        let mut problems = Problems::default();
        // The items that the current line is inside, each with its indent.
        let mut open: Vec<(usize, usize)> = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let end = lines.get(index + 1).map_or(written.len(), |next| next.number - 1);
            let mut source = written.get(line.number - 1..end).unwrap_or_default();
            while open.last().is_some_and(|(at, _)| ends(&list.items[*at], line)) {
                open.pop();
            }
            if line.heading.is_some() {
                let heading = |level| Heading { level, title: unwrapped(&lines[index..]), prose: String::new() };
                list.headings.extend(line.heading.filter(|_| !line.wraps).map(heading));
                source = source.get(1..).unwrap_or_default();
            } else if let Some(mark) = line.checkbox {
                let (first, rest) = source.split_first().unwrap_or((&"", &[]));
                open.push((list.items.len(), first.find('[').unwrap_or(0)));
                list.items.push(Item::new(&lines[index..], mark, first, list.headings.len() - 1));
                source = rest;
            } else if line.starts_item && pattern!(r"^\[[^\]P]\]\*? +T?[0-9]").is_match(&line.text) {
                let problem = Problem::at_line(file, line.number, "unclear whether this task is done");
                problems.push(problem.hint("mark it `[ ]` or `[x]`"));
            }
            let under = list.headings.len() - 1;
            let (owner, indent) = match open.last() {
                Some((at, indent)) => (&mut list.items[*at].text, *indent),
                None => (&mut list.headings[under].prose, 0),
            };
            for line in source.iter().filter(|line| !pattern!("^(?:---+|===+) *$").is_match(line)) {
                let spaces = line.bytes().take(indent).take_while(|byte| matches!(byte, b' ' | b'\t')).count();
                owner.extend([&line[spaces..], "\n"]);
            }
        }
        problems.or(list)
    }

    /// One task an item, each in the group of the nearest heading that `starts_a_section`.
    pub fn by_section(&self, format: &'static str, starts_a_section: impl Fn(&Heading) -> bool) -> TaskList {
        let mut sections = BTreeMap::<_, Section>::new();
        let mut groups = Vec::new();
        for (at, heading) in self.headings.iter().enumerate() {
            let group = groups.last().copied().filter(|_| !starts_a_section(heading)).unwrap_or(at);
            let title = || without_numbering(&heading.title).to_owned();
            let section = sections.entry(group).or_insert_with(|| Section { title: title(), text: String::new() });
            section.text = [section.text.as_str(), heading.prose.trim()].join("\n\n").trim().to_owned();
            groups.push(group);
        }
        let mut tasks = self.tasks();
        for (task, item) in tasks.iter_mut().zip(&self.items) {
            task.group = groups[item.heading];
            task.skipped = task.skipped.take().or_else(|| (item.mark == '~').then(|| Skip::dropped("deferred")));
        }
        TaskList { format, order: Order::Sections, tasks, sections }
    }

    /// One task an item, in no group yet.
    pub fn tasks(&self) -> Vec<Task> {
        let positions: HashMap<_, _> =
            self.items.iter().zip(0..).filter_map(|(item, at)| Some((item.id.as_deref()?, at))).collect();
        let task = |item: &Item| Task {
            id: item.name(),
            line: Some(item.line),
            title: item.title.clone(),
            text: item.text.trim().to_owned(),
            skipped: match item.mark {
                'x' | 'X' | '✓' | '✔' => Some(Skip::Done),
                _ => item.title.is_empty().then(|| Skip::dropped("empty or struck out")),
            },
            needs: self.needs(item, &positions),
            ..Task::default()
        };
        self.items.iter().map(task).collect()
    }

    /// The ids in `Depends on T003, T016–T025`.
    fn needs(&self, item: &Item, positions: &HashMap<&str, usize>) -> Vec<String> {
        let clauses = pattern!(
            r"(?i)\b(?:depends\s+on|blocked\s+by)[:*_\s]+(?:tasks?\s+)?((?:(?:T[0-9]+[a-z]?|[0-9]+(?:\.[0-9]+)+)(?:[\s,&*–—-]|and\b|to\b|through\b)*)+)"
        );
        let ids = pattern!(r"([–—-]|to|through)?[\s*]*(T[0-9]+[a-z]?|[0-9]+(?:\.[0-9]+)+)");
        let mut needs: Vec<String> = Vec::new();
        for clause in clauses.captures_iter(&item.text) {
            for found in ids.captures_iter(&clause[1]) {
                let start = found.get(1).and(needs.last()).and_then(|first| positions.get(first.as_str()));
                let between =
                    start.zip(positions.get(&found[2])).and_then(|(first, last)| self.items.get(first + 1..*last));
                needs.extend(between.into_iter().flatten().filter_map(|item| item.id.clone()));
                // A number that is no task's may be a version.
                if found[2].starts_with('T') || positions.contains_key(&found[2]) {
                    needs.push(found[2].to_owned());
                }
            }
        }
        needs.retain(|id| Some(id) != item.id.as_ref());
        needs
    }
}

impl Item {
    fn new(lines: &[Line], mark: char, written: &str, heading: usize) -> Self {
        let paragraph = unwrapped(lines);
        let lead = pattern!(
            r"^\*? *(?:\[?(T[0-9]+[a-z]?)\]?:? +|([0-9]+(?:\.[0-9]+)+[a-z]?)\.? +|([0-9]+)\. +)?(?:\[[A-Za-z0-9]{1,6}\] +)*"
        );
        let found = lead.captures(&paragraph);
        let id =
            found.as_ref().and_then(|found| found.iter().skip(1).flatten().next()).map(|id| id.as_str().to_owned());
        let text = written.split_once(']').map_or(written, |(_, text)| text);
        let optional = text.strip_prefix("\\* ").or(text.strip_prefix("* "));
        Self {
            id,
            line: lines[0].number,
            depth: lines[0].depth,
            mark,
            title: paragraph[found.map_or(0, |found| found[0].len())..].to_owned(),
            text: optional.map_or_else(|| format!("{text}\n"), |text| format!("{text} (optional)\n")),
            heading,
        }
    }

    pub fn name(&self) -> String {
        self.id.clone().unwrap_or_else(|| format!("line {}", self.line))
    }
}

fn ends(item: &Item, line: &Line) -> bool {
    line.heading.is_some() || line.depth < item.depth || (line.starts_item && line.depth == item.depth)
}

/// `Phase 3: Export (Priority: P1) 🎯 MVP` is `Export`.
fn without_numbering(title: &str) -> &str {
    let start =
        pattern!(r"^(?i:phase +)?[0-9]+(?:\.[0-9]+)*[.:]? *[-–—]? +").find(title).map_or(0, |found| found.end());
    let title = &title[start..];
    title.split(" (Priority").next().unwrap_or(title).trim_end_matches([' ', '✅', '🎯'])
}
