//! spec-kit's `tasks.md`. A phase is a ticket: its tests fail until the rest of it is built.

use super::checklist::{Checklist, Heading, Item};
use super::task::{Skip, TaskList};
use crate::text::pattern;

pub(super) fn recognises(list: &Checklist) -> bool {
    list.items.iter().any(is_a_task)
}

fn is_a_task(item: &Item) -> bool {
    item.id.as_ref().is_some_and(|id| id.starts_with('T'))
}

pub(super) fn read(list: &Checklist) -> TaskList {
    let is_a_phase = |heading: &&Heading| pattern!(r"^(?i:phase) +[0-9]").is_match(&heading.title);
    let level = list.headings.iter().find(is_a_phase).map_or(2, |phase| phase.level);
    let mut read = list.by_section("spec-kit", |heading| heading.level <= level);
    // The template ends with a checklist about the file itself.
    for (task, item) in read.tasks.iter_mut().zip(&list.items) {
        if task.is_open() && !is_a_task(item) && list.headings[item.heading].title.contains("Validation Checklist") {
            task.skipped = Some(Skip::dropped("checks the task list itself"));
        }
    }
    read
}
