//! Turns a spec and its tickets into one reviewed pull request. `docs/architecture.md` is the map.

pub mod agent;
pub mod config;
pub mod engine;
pub mod forge;
pub mod git;
pub mod plan;
pub mod problem;
pub mod process;
pub mod store;
pub mod text;
pub mod workspace;
