//! What every format is read into.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::problem::Problem;

pub(super) const DONE: &str = "done";
pub(super) const CONTAINER: &str = "only holds other tasks";

#[derive(Debug, Default)]
pub(super) struct Task {
    /// As the file has it, or `line 12`.
    pub id: String,
    pub line: Option<usize>,
    pub title: String,
    /// All that the file says about it, in Markdown.
    pub text: String,
    pub criteria: Vec<String>,
    /// Why it gets no ticket.
    pub skipped: Option<String>,
    /// The ids of the tasks that it says must come first.
    pub needs: Vec<String>,
    /// The id of the task that it is part of.
    pub parent: Option<String>,
    /// Tasks of one group share a ticket. Lower groups come first.
    pub group: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Only what each task needs.
    Stated,
    /// Each group waits for the one before.
    Queue,
    /// A queue whose groups are of any size, and so are joined or cut.
    Sections,
}

/// The heading of a group and the prose under it.
#[derive(Debug, Default)]
pub(super) struct Section {
    pub title: String,
    pub text: String,
}

pub(super) struct TaskList {
    pub format: &'static str,
    pub order: Order,
    pub tasks: Vec<Task>,
    pub sections: BTreeMap<usize, Section>,
}

impl Task {
    pub fn is_open(&self) -> bool {
        self.skipped.is_none()
    }

    pub fn problem(&self, file: &Path, cause: &str) -> Problem {
        let message = format!("task {} {cause}", self.id);
        self.line.map_or_else(|| Problem::in_file(file, &message), |line| Problem::at_line(file, line, &message))
    }
}

/// Why a task with this status gets no ticket.
pub(super) fn skipped_for(status: Option<&str>) -> Option<String> {
    match status?.trim().to_lowercase().as_str() {
        "done" | "completed" | "complete" | "closed" => Some(DONE.to_owned()),
        "cancelled" | "canceled" => Some("cancelled".to_owned()),
        "tombstone" => Some("deleted".to_owned()),
        "deferred" => Some("deferred".to_owned()),
        _ => None,
    }
}

/// The texts that are there, each under its label if it has one.
pub(super) fn paragraphs(parts: &[(&str, &Option<String>)]) -> String {
    let paragraph = |(label, text): &(&str, &Option<String>)| {
        let text = text.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
        Some(if label.is_empty() { text.to_owned() } else { format!("#### {label}\n\n{text}") })
    };
    parts.iter().filter_map(paragraph).collect::<Vec<_>>().join("\n\n")
}

/// An id that JSON gives as a number or a string.
pub(super) struct Id(pub String);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(id) => Ok(Self(id.trim().to_owned())),
            Value::Number(id) => Ok(Self(id.to_string())),
            _ => Err(serde::de::Error::custom("expected a number or a string")),
        }
    }
}
