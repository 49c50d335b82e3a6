//! What the tests share.

#[allow(dead_code)]
mod programs;

#[allow(unused_imports)]
pub use programs::need;
