//! The engine against made-up worlds: tables of scenarios, and a property test.

mod chaos;
mod properties;
mod scenarios;
mod scheduling;

use std::path::Path;
use std::sync::Arc;

use super::simulate::{Simulation, commit};
use super::{Engine, Policy, State};
use crate::plan::{Graph, Ticket};

fn policy(parallel: usize) -> Policy {
    Policy::plain(parallel, &"a/one".parse().unwrap())
}

/// Ticket N is blocked by the numbers in the Nth list.
fn tickets(blocked_by: &[&[u32]]) -> Vec<Ticket> {
    (1..).zip(blocked_by).map(|(number, blockers)| Ticket::sample(number, blockers)).collect()
}

fn graph(tickets: Vec<Ticket>) -> Arc<Graph> {
    Arc::new(Graph::new(Path::new("tickets"), tickets).unwrap())
}

fn simulation(tickets: Vec<Ticket>, policy: Policy) -> Simulation {
    Simulation::new(Engine::new(State::new("run".into(), "pr".into(), commit(0)), graph(tickets), policy))
}
