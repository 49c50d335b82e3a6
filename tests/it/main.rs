//! Tests through the real binary, on real git and real CLIs.

mod adapters;
mod checkpoint;
mod demo;
mod forge;
mod pipeline;
mod process;
mod support;
