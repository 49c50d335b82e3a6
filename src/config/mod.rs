//! Settings, layered once into one value.

mod entry;
mod role;

pub use entry::Entry;
pub use role::Role;
