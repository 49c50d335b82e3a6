//! Slots: whose they are, what they have checked out, and what is saved before anything in them is dropped.

pub mod credentials;
mod enter;
mod names;
mod owner;
mod reset;
mod salvage;
mod slots;

pub use enter::{Entered, Obstacle};
pub use names::Names;
pub use owner::{Marker, Owner};
pub use salvage::{Salvage, Saved};
pub use slots::{Claim, Slots, slots_folder};
