//! Lengths of time in the archive's unit, which is the microsecond.

use toolcell_runtime::journal::Time;

pub const SECOND: Time = 1_000_000;
pub const MINUTE: Time = 60 * SECOND;
pub const DAY: Time = 24 * 60 * MINUTE;
