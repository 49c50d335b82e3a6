//! Slots: whose they are, what they have checked out, and what is saved before anything in them is dropped.

mod audit;
mod branches;
pub mod credentials;
mod enter;
mod included;
mod isolation;
mod names;
mod owner;
mod precious;
mod promotion;
mod removal;
mod reset;
mod salvage;
mod sight;
mod slots;
mod unsaved;
#[cfg_attr(not(target_os = "linux"), path = "unwatched.rs")]
mod watch;

pub use enter::{Entered, Obstacle};
pub use isolation::Isolation;
pub use names::Names;
pub use owner::{Marker, Owner};
pub use promotion::ChangeSet;
pub use removal::{Fate, Plan, Removal, Remover};
pub use salvage::Salvage;
pub use slots::{Claim, Slots, slot_number, slot_time, slots_folder};
