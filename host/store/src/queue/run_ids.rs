//! The ids of a job's runs. Each is a UUID of version 8 that holds the batch's key, the job's
//! number and the number of the attempt, so the journal alone tells what a job has done.

use super::hash_of;

/// A batch's key has this many random bits.
pub(super) const KEY_BITS: u32 = 60;
const JOB_PREFIX_CHARS: usize = "00000000-0000-8000-8000-00".len();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobKey {
    pub batch: i64,
    /// The job's place in its batch, from 0.
    pub number: i64,
}

pub(super) fn batch_prefix(key: i64) -> String {
    format!("{:08x}-{:04x}-8{:03x}-", key >> 28, key >> 12 & 0xffff, key & 0xfff)
}

impl JobKey {
    /// Returns what the ids of all the batch's runs start with.
    pub fn batch_prefix(self) -> String {
        batch_prefix(self.batch)
    }

    /// Returns what the ids of this job's runs start with, and those of no other.
    pub fn prefix(self) -> String {
        format!("{}8{:03x}-{:02x}", self.batch_prefix(), self.number >> 8, self.number & 0xff)
    }

    /// Returns the id of the attempt after the one with the id `earlier`, or else of the first. The
    /// ids sort by their attempt, and end in a hash since people name a run by the end of its id.
    pub fn next_run_id(self, earlier: Option<&str>) -> String {
        let attempt = earlier.and_then(|id| id.get(JOB_PREFIX_CHARS..JOB_PREFIX_CHARS + 3));
        let attempt = attempt.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let start =
            format!("{}{:03x}", self.prefix(), attempt.map_or(0, |last| (last + 1) & 0xfff));
        format!("{start}{}", &hash_of(&[&start])[..7])
    }

    /// Returns the job that a run would belong to, if its id has the form of a job's.
    pub(super) fn of_run(run_id: &str) -> Option<Self> {
        let digits = |from: usize, to: usize| i64::from_str_radix(run_id.get(from..to)?, 16).ok();
        let batch = digits(0, 8)? << 28 | digits(9, 13)? << 12 | digits(15, 18)?;
        let key = Self { batch, number: digits(20, 23)? << 8 | digits(24, 26)? };
        run_id.starts_with(&key.prefix()).then_some(key)
    }
}
