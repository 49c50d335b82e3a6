//! What every format is read into.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::problem::Problem;

/// Why a task gets no ticket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Skip {
    Done,
    /// Its work is in its parts.
    Container,
    /// Its work is not done, for this reason.
    Dropped(String),
}

impl Skip {
    pub fn dropped(reason: &str) -> Self {
        Skip::Dropped(reason.to_owned())
    }

    pub fn for_status(status: Option<&str>) -> Option<Self> {
        match status?.trim().to_lowercase().as_str() {
            "done" | "completed" | "complete" | "closed" => Some(Skip::Done),
            "cancelled" | "canceled" => Some(Skip::dropped("cancelled")),
            "tombstone" => Some(Skip::dropped("deleted")),
            "deferred" => Some(Skip::dropped("deferred")),
            _ => None,
        }
    }

    pub fn reason(&self) -> &str {
        match self {
            Skip::Done => "done",
            Skip::Container => "only holds other tasks",
            Skip::Dropped(reason) => reason,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Task {
    /// As the file has it, or `line 12`.
    pub id: String,
    pub line: Option<usize>,
    pub title: String,
    /// All that the file says about it, in Markdown.
    pub text: String,
    pub criteria: Vec<String>,
    pub skipped: Option<Skip>,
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
