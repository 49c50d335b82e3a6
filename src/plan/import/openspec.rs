//! OpenSpec's `tasks.md`, and any other checklist. Items are tiny, so a section is a ticket.

use super::checklist::Checklist;
use super::task::TaskList;

pub(super) fn read(list: &Checklist) -> TaskList {
    list.by_section("OpenSpec", |_| true)
}
