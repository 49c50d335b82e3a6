//! Reading the value of Blocked by.

use std::collections::HashMap;

use super::TicketId;
use super::fields::{Field, starts_with_none};

/// The tickets that a Blocked by can name.
#[derive(Default)]
pub(super) struct Names(HashMap<String, TicketId>);

impl Names {
    pub fn add(&mut self, id: TicketId, title: &str) {
        self.0.insert(title.to_lowercase(), id);
    }

    pub fn read(&self, field: &Field) -> Result<Vec<TicketId>, String> {
        let text = field.text();
        if starts_with_none(&text) {
            return Ok(Vec::new());
        }
        let one = |item: &str| {
            let digits = item.split(|letter: char| !letter.is_ascii_digit()).next().unwrap_or_default();
            let id = self.0.get(&item.to_lowercase()).copied().or(digits.parse().ok());
            id.ok_or_else(|| format!("blocked by `{item}`, which is no ticket's number or title"))
        };
        text.split([',', '\n']).map(str::trim).map(one).collect()
    }
}
