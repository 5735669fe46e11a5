//! Counts each sender's messages and files, so that no one sender can use the gateway up.

use std::collections::{HashMap, VecDeque};

use toolcell_runtime::journal::Time;

use crate::settings::Settings;
use crate::time::{DAY, MINUTE};

/// Messages count as in a row until their sender has paused for this long.
const PAUSE: Time = 10 * MINUTE;
const MAX_FILE_BYTES_A_DAY: u64 = 200 << 20;
/// Strangers get this many replies a minute in all, so that they cannot make the gateway send at will.
const MAX_STRANGERS_A_MINUTE: usize = 20;
/// This many refusals a minute are stored, so that a flood cannot fill the disk.
const MAX_REFUSALS_A_MINUTE: usize = 200;

pub struct Excess {
    /// A sentence that names the limit.
    pub why: String,
    /// Only the first of several refusals is answered, since a program would answer each answer.
    pub is_first: bool,
}

/// The times of what has happened within the last minute.
#[derive(Default)]
struct LastMinute(VecDeque<Time>);

impl LastMinute {
    /// Counts one more event, unless there have been `limit` already.
    fn admit(&mut self, at: Time, limit: usize) -> bool {
        self.0.retain(|earlier| at.abs_diff(*earlier) < MINUTE.unsigned_abs());
        let has_room = self.0.len() < limit;
        self.0.extend(has_room.then_some(at));
        has_room
    }
}

#[derive(Default)]
struct Sender {
    messages: LastMinute,
    /// Commands are counted apart, so that /stop still works after a flood.
    commands: LastMinute,
    is_refused: bool,
    /// The time of the last message to each chat, and how many have come in a row there.
    rows: HashMap<String, (Time, u32)>,
    /// The number of the day, and the bytes of its files.
    files: (Time, u64),
}

/// Only admitted senders are kept, so strangers cannot grow this.
#[derive(Default)]
pub struct Flood {
    senders: HashMap<String, Sender>,
    strangers: LastMinute,
    refusals: LastMinute,
}

impl Flood {
    pub fn admit_message(
        &mut self,
        settings: &Settings,
        sender: &str,
        chat: &str,
        at: Time,
    ) -> Result<(), Excess> {
        let sender = self.senders.entry(sender.into()).or_default();
        sender.rows.retain(|_, (last, _)| at - *last < PAUSE);
        let (last, in_a_row) = sender.rows.entry(chat.into()).or_default();
        *last = at;
        let why = if *in_a_row >= settings.messages_in_a_row.get() {
            format!(
                "you have sent {in_a_row} messages in a row, which is the limit (messages_in_a_row). \
                 That is how two programs answer each other. To go on, send /status or pause for \
                 10 minutes"
            )
        } else if !sender.messages.admit(at, settings.messages_per_minute.get() as usize) {
            too_frequent(settings)
        } else {
            *in_a_row += 1;
            sender.is_refused = false;
            return Ok(());
        };
        Err(Excess { why, is_first: !std::mem::replace(&mut sender.is_refused, true) })
    }

    pub fn admit_command(
        &mut self,
        settings: &Settings,
        sender: &str,
        chat: &str,
        at: Time,
    ) -> Result<(), Excess> {
        let sender = self.senders.entry(sender.into()).or_default();
        if sender.commands.admit(at, settings.messages_per_minute.get() as usize) {
            sender.rows.remove(chat);
            sender.is_refused = false;
            return Ok(());
        }
        let is_first = !std::mem::replace(&mut sender.is_refused, true);
        Err(Excess { why: too_frequent(settings), is_first })
    }

    pub fn admit_files(&mut self, sender: &str, bytes: u64, at: Time) -> Result<(), String> {
        let (day, total) = &mut self.senders.entry(sender.into()).or_default().files;
        if *day != at / DAY {
            (*day, *total) = (at / DAY, 0);
        }
        if *total + bytes > MAX_FILE_BYTES_A_DAY {
            return Err(format!("you may send {} MiB of files a day", MAX_FILE_BYTES_A_DAY >> 20));
        }
        *total += bytes;
        Ok(())
    }

    pub fn may_store_refusal(&mut self, at: Time) -> bool {
        self.refusals.admit(at, MAX_REFUSALS_A_MINUTE)
    }

    pub fn may_answer_stranger(&mut self, at: Time) -> bool {
        self.strangers.admit(at, MAX_STRANGERS_A_MINUTE)
    }
}

fn too_frequent(settings: &Settings) -> String {
    format!(
        "you may send {} messages a minute (messages_per_minute). Further ones are dropped too, \
         until that minute is over",
        settings.messages_per_minute
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Time = MINUTE / 60;

    /// Returns how many of the messages at these times are admitted, and how many refusals are told.
    fn count(flood: &mut Flood, times: impl IntoIterator<Item = Time>) -> (usize, usize) {
        let results = Vec::from_iter(
            times
                .into_iter()
                .map(|at| flood.admit_message(&Settings::default(), "ada", "chat", at)),
        );
        let told =
            results.iter().filter(|result| result.as_ref().is_err_and(|excess| excess.is_first));
        (results.iter().flatten().count(), told.count())
    }

    #[test]
    fn a_flood_is_told_once_and_passes_after_a_minute() {
        let mut flood = Flood::default();
        assert_eq!(count(&mut flood, (0..30).map(|n| n * SECOND)), (20, 1));
        assert!(flood.admit_command(&Settings::default(), "ada", "chat", 30 * SECOND).is_ok());
        assert_eq!(count(&mut flood, [61 * SECOND]), (1, 0));
    }

    #[test]
    fn a_slow_exchange_stops_until_its_sender_pauses() {
        let mut flood = Flood::default();
        assert_eq!(count(&mut flood, (0..200).map(|n| n * MINUTE)), (50, 1));
        assert_eq!(count(&mut flood, [210 * MINUTE]), (1, 0));
    }

    #[test]
    fn files_are_limited_for_each_day() {
        let mut flood = Flood::default();
        assert!(flood.admit_files("ada", MAX_FILE_BYTES_A_DAY, 0).is_ok());
        assert!(flood.admit_files("ada", 1, MINUTE).is_err());
        assert!(flood.admit_files("ada", 1, DAY).is_ok());
    }
}
