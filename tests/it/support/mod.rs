//! What the tests share.

pub mod forge_api;
#[allow(dead_code)]
mod programs;

#[allow(unused_imports)]
pub use programs::need;
