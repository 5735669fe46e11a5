//! The exit codes that are not a script's own.

pub const BAD_USAGE: u8 = 2;
pub const PENDING: u8 = 75;
pub const TIMED_OUT: u8 = 124;
/// toolcell or the backend did.
pub const FAILED: u8 = 125;
pub const INTERRUPTED: u8 = 130;
/// A limit other than time.
pub const KILLED: u8 = 137;
