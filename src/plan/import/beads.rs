//! The `issues.jsonl` of beads. An issue is a ticket.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Deserialize;

use super::task::{Id, Order, Skip, Task, TaskList, paragraphs};
use crate::problem::{Problem, Problems};
use crate::text::pattern;

#[derive(Deserialize)]
struct Issue {
    id: Id,
    title: String,
    description: Option<String>,
    design: Option<String>,
    acceptance_criteria: Option<String>,
    notes: Option<String>,
    status: Option<String>,
    issue_type: Option<String>,
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Deserialize)]
struct Dependency {
    depends_on_id: Id,
    #[serde(rename = "type")]
    kind: Option<String>,
}

pub(super) fn recognises(text: &str) -> bool {
    text.trim_start().lines().next().is_some_and(|line| serde_json::from_str::<Issue>(line).is_ok())
}

pub(super) fn read(file: &Path, text: &str) -> Result<TaskList, Problems> {
    let mut issues = Vec::new();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let broken = |error: serde_json::Error| {
            let cause = error.to_string().replace(" at line 1 ", " at ");
            Problem::at_line(file, number, cause).hint("each line must be one issue, as `bd export` writes it")
        };
        issues.push((serde_json::from_str::<Issue>(line).map_err(broken)?, number));
    }
    let parents: HashSet<_> = issues.iter().flat_map(|(issue, _)| issue.linked("parent-child")).collect();
    let task = |((issue, line), group): (&(Issue, usize), usize)| {
        // An epic without children is all there is of its work.
        let is_container = issue.issue_type.as_deref() == Some("epic") && parents.contains(&issue.id.0);
        let criteria = issue.acceptance_criteria.iter().flat_map(|criteria| criteria.lines());
        Task {
            id: issue.id.0.clone(),
            line: Some(*line),
            title: issue.title.clone(),
            text: paragraphs(&[("", &issue.description), ("Design", &issue.design), ("Notes", &issue.notes)]),
            criteria: criteria.map(|line| pattern!(r"^ *(?:[-*+] +)?(?:\[.\] +)?").replace(line, "").into()).collect(),
            skipped: Skip::for_status(issue.status.as_deref()).or(is_container.then_some(Skip::Container)),
            needs: issue.linked("blocks").collect(),
            parent: issue.linked("parent-child").next(),
            group,
        }
    };
    let tasks = issues.iter().zip(0..).map(task).collect();
    Ok(TaskList { format: "beads", order: Order::Stated, tasks, sections: BTreeMap::new() })
}

impl Issue {
    fn linked(&self, kind: &str) -> impl Iterator<Item = String> {
        let links = self.dependencies.iter().flatten();
        links
            .filter(move |link| link.kind.as_deref().unwrap_or("blocks") == kind)
            .map(|link| link.depends_on_id.0.clone())
    }
}
