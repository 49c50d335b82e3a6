//! One ticket and its number.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Place;

/// A ticket's number, written with at least two digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TicketId(u32);

impl TicketId {
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    pub const fn number(self) -> u32 {
        self.0
    }
}

impl Display for TicketId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{:02}", self.0))
    }
}

impl FromStr for TicketId {
    type Err = String;

    fn from_str(digits: &str) -> Result<Self, String> {
        let number = digits.parse().ok().filter(|_| !digits.starts_with('+'));
        number.map(Self).ok_or_else(|| format!("`{digits}` is not a ticket number from 0 to {}", u32::MAX))
    }
}

impl Serialize for TicketId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TicketId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ticket {
    pub id: TicketId,
    /// The digits as the file name has them.
    pub label: String,
    /// The file's name, without its folder.
    pub file: String,
    /// One printable line, without the number.
    pub title: String,
    /// The whole file.
    pub text: String,
    /// In ascending order.
    pub blocked_by: Vec<TicketId>,
    pub seam: Option<String>,
    /// False when the Seam starts with the word `none`.
    pub needs_tests: bool,
    /// `None` overlaps everything.
    pub touches: Option<Vec<Place>>,
    pub risk: Option<String>,
    pub suspicions: Option<String>,
    pub criteria: Vec<String>,
    /// Its Status says that it is already built.
    pub done: bool,
}

impl Ticket {
    /// A ticket for simulations. It needs tests and touches a file of its own.
    pub fn sample(number: u32, blocked_by: &[u32]) -> Self {
        let id = TicketId(number);
        Self {
            id,
            label: id.to_string(),
            file: format!("{id}-part.md"),
            title: format!("Part {id}"),
            text: format!("# {id}: Part {id}\n"),
            blocked_by: blocked_by.iter().copied().map(TicketId).collect(),
            seam: None,
            needs_tests: true,
            touches: Some(vec![Place { file: format!("src/part_{id}.txt"), function: None }]),
            risk: None,
            suspicions: None,
            criteria: vec![format!("Part {id} works.")],
            done: false,
        }
    }

    /// Whether the two must not be in flight together.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (&self.touches, &other.touches) {
            (Some(ours), Some(theirs)) => ours.iter().any(|our| theirs.iter().any(|their| our.overlaps(their))),
            _ => true,
        }
    }

    /// Whether Touches names this repository path, or a folder or glob that covers it.
    pub fn names(&self, path: &str) -> bool {
        self.touches.iter().flatten().any(|place| place.covers(path))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_number_is_a_json_key_of_at_least_two_digits() {
        let map: BTreeMap<TicketId, TicketId> = serde_json::from_str(r#"{"1": "007", "120": "12"}"#).unwrap();
        assert_eq!(serde_json::to_string(&map).unwrap(), r#"{"01":"07","120":"12"}"#);
        for wrong in ["", "+1", "-1", "final", "99999999999"] {
            assert!(wrong.parse::<TicketId>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_ticket_without_touches_overlaps_everything_and_names_nothing() {
        let (one, two) = (Ticket::sample(1, &[]), Ticket::sample(2, &[]));
        let vague = Ticket { touches: None, ..one.clone() };
        assert!(!one.overlaps(&two) && vague.overlaps(&two) && two.overlaps(&vague));
        assert!(one.names("src/part_01.txt") && !vague.names("src/part_01.txt"));
    }
}
