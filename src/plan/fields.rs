//! Finding a ticket's title, fields and criteria among its lines.

use super::markdown::{Line, Outline, unwrapped};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Name {
    BlockedBy,
    /// Other words for Blocked by, which people also use for libraries and tools.
    DependsOn,
    Blocks,
    Seam,
    Touches,
    Risk,
    Suspicions,
    Status,
    Title,
    /// Any other bold label. It ends the field before it.
    Other,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: Name,
    pub line: usize,
    /// Bold, a heading or front matter: not just prose that starts with the word.
    pub marked: bool,
    /// How many headings come before it.
    pub section: usize,
    pub parts: Vec<Part>,
}

/// One line of a field's value.
#[derive(Debug, Clone)]
pub(super) struct Part {
    pub line: usize,
    pub text: String,
    pub wraps: bool,
    /// It comes after a value that was complete, so it may be a remark.
    pub trails: bool,
}

#[derive(Debug, Default)]
pub(super) struct Sheet {
    pub title: Option<String>,
    pub fields: Vec<Field>,
    pub criteria: Vec<String>,
}

impl Field {
    pub fn text(&self) -> String {
        let parts = self.parts.iter().filter(|part| !part.trails || part.wraps);
        parts.flat_map(|part| [if part.wraps { " " } else { "\n" }, &part.text]).collect::<String>().trim().to_owned()
    }
}

impl Sheet {
    pub fn of(text: &str) -> Self {
        let outline = Outline::of(text);
        let mut sheet = Self::default();
        sheet.read(&outline.front_matter, true);
        sheet.read(&outline.lines, false);
        let heading = outline
            .headings()
            .find(|(line, _)| label(line, 0).is_none_or(|(name, _)| name == Name::Other) || is_title(&outline, line));
        let named = sheet.named(Name::Title).next().map(Field::text);
        sheet.title = match heading {
            Some((line, title))
                if line.heading == Some(1)
                    || (named.is_none()
                        && sheet
                            .fields
                            .iter()
                            .all(|field| field.line >= line.number || field.line < outline.lines[0].number)) =>
            {
                Some(title)
            }
            _ => named,
        };
        sheet
    }

    pub fn named(&self, name: Name) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(move |field| field.name == name)
    }

    fn read(&mut self, lines: &[Line], front_matter: bool) {
        // The line of the field that is still taking lines.
        let mut open: Option<&Line> = None;
        let mut section = 0;
        for (index, line) in lines.iter().enumerate() {
            section += usize::from(line.heading.is_some() && !line.wraps);
            let is_title = index == 0 && line.heading == Some(1);
            let is_prose = line.wraps
                && open.is_none()
                && line.bold.first() != Some(&0)
                && line.text.starts_with(char::is_lowercase);
            let labelled = label(line, 0).filter(|(name, _)| {
                let in_value =
                    open.is_some_and(|field| line.depth > field.depth && line.starts_item) && *name == Name::Other;
                !(is_title || is_prose || in_value || line.checkbox.is_some() || (front_matter && line.depth > 0))
            });
            if let Some(first) = labelled {
                self.start(line, first, section, front_matter);
                open = self.fields.last().filter(|field| field.name != Name::Other).map(|_| line);
            } else if open.is_some_and(|field| self.extend(field, &lines[index - 1], line)) {
                continue;
            } else {
                open = None;
                if line.checkbox.is_some() && !line.text.is_empty() {
                    self.criteria.push(unwrapped(&lines[index..]));
                }
            }
        }
    }

    /// Starts the fields of one line: `**Blocked by:** 01 · **Status:** done` has two.
    fn start(&mut self, line: &Line, first: (Name, usize), section: usize, front_matter: bool) {
        let marked = front_matter || line.heading.is_some() || line.bold.first() == Some(&0);
        let mut starts = vec![(0, first)];
        for at in &line.bold {
            let next = label(line, *at).filter(|(name, _)| *name != Name::Other);
            starts.extend(
                next.filter(|_| starts.last().is_some_and(|(_, (_, value))| at >= value)).map(|next| (*at, next)),
            );
        }
        for (index, (_, (name, value))) in starts.iter().enumerate() {
            let text = match starts.get(index + 1) {
                Some((end, _)) => {
                    line.text[*value..*end].trim_end_matches([' ', '|', '·', '•', ',', ';', '—', '–', '-'])
                }
                None => &line.text[*value..],
            };
            let part = Part { line: line.number, text: text.trim().to_owned(), wraps: false, trails: false };
            let parts = Some(part).filter(|part| !part.text.is_empty()).into_iter().collect();
            self.fields.push(Field { name: *name, line: line.number, marked, section, parts });
        }
    }

    /// Adds a line to the last field, if it belongs there.
    fn extend(&mut self, start: &Line, before: &Line, line: &Line) -> bool {
        let Some(field) = self.fields.last_mut() else { return false };
        if line.text.is_empty() {
            return true;
        }
        let is_first = field.parts.is_empty();
        let is_below = line.depth > start.depth;
        let is_section = start.heading.is_some() && field.parts.first().is_none_or(|part| part.line != field.line);
        let last = field.parts.last();
        let belongs = if line.checkbox.is_some() {
            // A task list of blockers; anywhere else a checkbox is a criterion.
            let goes_on = before.checkbox.is_some() && line.number == before.number + 1;
            field.name == Name::BlockedBy && (goes_on || (is_first && (is_section || line.number == field.line + 1)))
        } else if line.heading.is_some() {
            line.wraps
        } else {
            line.wraps
                || is_below
                || is_section
                || (is_first && line.depth == start.depth && !line.starts_item && line.number > field.line + 1)
        };
        let trails = last.is_some_and(|last| {
            let ends_open = last.text.ends_with([':', ',']);
            let in_list = is_below && before.depth > start.depth;
            if line.wraps || in_list {
                last.trails
            } else {
                !ends_open && !is_section && start.depth == 0 && line.number > before.number + 1
            }
        });
        if belongs {
            field.parts.push(Part { line: line.number, text: line.text.clone(), wraps: line.wraps, trails });
        }
        belongs
    }
}

fn is_title(outline: &Outline, line: &Line) -> bool {
    line.heading == Some(1) && outline.lines[0].number == line.number
}

/// The label that starts at byte `at`, and where its value starts.
fn label(line: &Line, at: usize) -> Option<(Name, usize)> {
    let text = line.text.get(at..)?;
    let is_bold = line.bold.binary_search(&at).is_ok();
    let colon = text.char_indices().take(40).find(|(_, letter)| matches!(letter, ':' | '：'));
    if let Some((end, colon)) = colon {
        let name = name(&text[..end]).or(is_bold.then_some(Name::Other));
        return name.map(|name| (name, at + end + colon.len_utf8()));
    }
    let stands_alone = text.len() < 40 && (is_bold || line.heading.is_some() || !line.wraps);
    name(text).filter(|_| stands_alone).map(|name| (name, line.text.len()))
}

fn name(label: &str) -> Option<Name> {
    let letters: String = label.chars().filter(|letter| letter.is_alphanumeric()).collect();
    if label.contains('`') {
        return None;
    }
    Some(match letters.to_ascii_lowercase().as_str() {
        "blockedby" | "blockedon" => Name::BlockedBy,
        "dependson" | "depends" | "dependencies" | "blockers" | "blocker" | "prerequisites" => Name::DependsOn,
        "blocks" => Name::Blocks,
        "seam" | "seams" => Name::Seam,
        "touches" => Name::Touches,
        "risk" | "risks" => Name::Risk,
        "suspicions" | "suspicion" => Name::Suspicions,
        "status" => Name::Status,
        "title" => Name::Title,
        _ => return None,
    })
}

/// Whether the first word is `none`, or something that people write for it.
pub(super) fn starts_with_none(text: &str) -> bool {
    super::pattern!(r"^[`(\[_ ]*(?i-u:none|n/a)([^A-Za-z0-9_]|$)|^[-—– ]+$").is_match(text)
}
