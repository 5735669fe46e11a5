//! The exit codes that are not a script's own.

pub const BAD_USAGE: u8 = 2;
pub const PENDING: u8 = 75;
pub const TIMED_OUT: u8 = 124;
/// The failure was in toolcell or the backend, and not in the script.
pub const FAILED: u8 = 125;
pub const INTERRUPTED: u8 = 130;
/// The script was killed for exceeding a limit other than time.
pub const KILLED: u8 = 137;
