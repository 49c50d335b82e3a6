//! Settings, layered once into one value.

mod entry;
mod launch;
mod layers;
mod propose;
mod role;
mod settings;
mod words;

pub use entry::Entry;
pub use launch::{Launching, Placeholder, Wrapper};
pub use layers::{FILE_NAME, add_flags, given_flags, lasting_flags, layer, parse_models};
pub use propose::propose;
pub use role::Role;
pub use settings::{AgentSettings, ForgeChoice, Price, Settings, Tables, Timed, answer};
pub use words::Words;
