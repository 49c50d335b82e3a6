//! What the tests share.

pub mod browser;
pub mod forge_api;
pub mod live;
pub mod model_api;
mod programs;

pub use programs::need;
pub mod project;
pub mod slurm;
pub mod terminal;
