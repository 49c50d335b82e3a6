//! Prompts, report checks, and one adapter per agent CLI.

pub mod cli;
