//! Prepares a workspace for a sandbox before the launch, and watches it afterwards.
//!
//! A workspace is either mounted, with masks over what the rules forbid, or copied. A mask is a
//! mount that hides a path, replaces its content or protects it. A writable mount is usually an
//! overlay. The `changes` module deals with what the script then writes.

pub mod copy;
mod git_index;
mod hard_links;
pub mod layer;
pub mod listing;
pub mod masks;
pub mod mount_check;
pub mod remote;
pub mod scan;
pub mod watch;
