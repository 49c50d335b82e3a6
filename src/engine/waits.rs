//! Why a ticket has no job running.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use super::{Check, Engine, Lane, Phase};
use crate::plan::TicketId;
use crate::text::list;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Person,
    Train,
    RedStart,
    Turn,
    Overlap,
    Blockers(Vec<TicketId>),
}

impl Display for Wait {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wait::Person => out.write_str("for a person"),
            Wait::Train => out.write_str("to land"),
            Wait::RedStart => out.write_str("for the gate to pass on the start"),
            Wait::Turn => out.write_str("for a seat"),
            Wait::Overlap => out.write_str("for a ticket with the same Touches"),
            Wait::Blockers(blockers) => write!(out, "for {}", list(blockers)),
        }
    }
}

impl Engine {
    pub fn waits(&self) -> Vec<(TicketId, Wait)> {
        let working: BTreeSet<_> = self.running.values().map(|job| job.lane).collect();
        let wait = |id: TicketId| {
            let (ticket, flying) = (self.ticket(id), self.queue.in_flight.contains(&id));
            let blockers: Vec<_> = self.unlanded_blockers(id).collect();
            Some(match &ticket.phase {
                _ if ticket.is_merged() || ticket.is_skipped() || working.contains(&Lane::Ticket(id)) => return None,
                Phase::Blocked(_) => Wait::Person,
                Phase::Check(Check { red: Some(_), .. }) => Wait::RedStart,
                Phase::Merge | Phase::Sidetracked { .. } => Wait::Train,
                _ if !(blockers.is_empty() || (flying && self.stands_on_green(id))) => Wait::Blockers(blockers),
                _ if !flying && self.overlaps_one_in_flight(id) => Wait::Overlap,
                _ => Wait::Turn,
            })
        };
        self.state.tickets.keys().filter_map(|id| Some((*id, wait(*id)?))).collect()
    }
}
