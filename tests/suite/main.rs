//! The library, the command line and the cache: what does not vary with the backend.

mod cache;
mod command_line;
mod command_tools;
mod config;
mod effects;
mod seams;
mod support;
mod tools;
