//! Tests through the real binary, on real git and real CLIs.

mod process;
mod support;
