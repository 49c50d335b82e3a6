//! The decisions of a run. No I/O and no clock.

mod usage;

pub use usage::*;
