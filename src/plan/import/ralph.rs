//! Ralph's `prd.json`. A story is a ticket.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::task::{Id, Order, Skip, Task, TaskList, paragraphs};
use crate::problem::Problems;
use crate::text::parse_json;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    user_stories: Vec<Story>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Story {
    id: Id,
    title: String,
    description: Option<String>,
    notes: Option<String>,
    acceptance_criteria: Option<Vec<String>>,
    priority: Option<f64>,
    passes: Option<bool>,
    depends_on: Option<Vec<Id>>,
}

pub(super) fn recognises(json: &Value) -> bool {
    json.get("userStories").is_some()
}

pub(super) fn read(file: &Path, text: &str) -> Result<TaskList, Problems> {
    let stories = parse_json::<Document>(file, text)?.user_stories;
    let order = if stories.iter().any(|story| story.depends_on.is_some()) { Order::Stated } else { Order::Queue };
    let priority = |at: &usize| stories[*at].priority.unwrap_or(f64::MAX);
    let mut queue: Vec<_> = (0..stories.len()).collect();
    queue.sort_by(|one, other| priority(one).total_cmp(&priority(other)));
    let task = |story: Story| Task {
        id: story.id.0,
        title: story.title,
        text: paragraphs(&[("", &story.description), ("Notes", &story.notes)]),
        criteria: story.acceptance_criteria.unwrap_or_default(),
        skipped: (story.passes == Some(true)).then_some(Skip::Done),
        needs: story.depends_on.into_iter().flatten().map(|id| id.0).collect(),
        ..Task::default()
    };
    let mut tasks: Vec<_> = stories.into_iter().map(task).collect();
    for (group, at) in queue.into_iter().enumerate() {
        tasks[at].group = group;
    }
    Ok(TaskList { format: "Ralph", order, tasks, sections: BTreeMap::new() })
}
