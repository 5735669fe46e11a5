//! Records all that a replayable sandbox learns from outside, so that a run can be played again.
//!
//! The log is a list of nine-byte entries: a [`ReplayEvent`] and a number. While the log plays, the
//! sandbox gets the recorded numbers and must ask for them in the same order. Once all of them have
//! been played, recording continues.
//!
//! Entries that another version of the guest recorded are played loosely, since that version read
//! clocks and files in an order of its own. Only the requests and replies must be the same then.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;

const ENTRY_BYTES: usize = 9;
/// The largest size of a log. A script that spins on the clock reaches it in seconds, and then
/// cannot be played again.
const MAX_BYTES: usize = 64 << 20;

/// The kind of an entry in the log. The variants' numbers are stored, so they must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplayEvent {
    WallClock = 1,
    MonotonicClock = 2,
    CpuClock = 3,
    /// A file's time, size, number of links or inode, which can differ when the file is made again.
    FileMetadata = 4,
    /// Which request was answered next.
    Reply = 5,
    /// The digest of a request.
    Request = 6,
    /// The digest of what was found in the workspace.
    Found = 7,
    /// The digest of the guest that recorded the entries after this one.
    Guest = 8,
    /// Whether a wait was ended by the script's alarm.
    Alarm = 9,
}

const CALL_EVENTS: [ReplayEvent; 2] = [ReplayEvent::Request, ReplayEvent::Reply];
const CLOCK_EVENTS: [ReplayEvent; 3] =
    [ReplayEvent::WallClock, ReplayEvent::MonotonicClock, ReplayEvent::CpuClock];

/// What a [`ReplayLog`] is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum ReplayPhase {
    Playing,
    Recording,
    /// The replay departed from the recorded run, and the text says how. Nothing that has an effect
    /// may start.
    Diverged(String),
    /// The log reached its size limit, so the run cannot be played again.
    Full,
    /// Nothing is recorded or played.
    Off,
}

pub struct ReplayLog {
    state: Mutex<State>,
    phase: watch::Sender<ReplayPhase>,
    /// Whether the clocks stand still. See [`ReplayLog::unchanging`].
    is_unchanging: bool,
}

struct State {
    /// While the log plays, these are the recorded entries. Afterwards they are the new entries
    /// that have not been taken yet.
    entries: Vec<u8>,
    played_bytes: usize,
    /// The calls and clock readings that another guest recorded, which are played before `entries`.
    /// They end with a call.
    of_other_guest: VecDeque<(ReplayEvent, u64)>,
    /// The entry that names this guest, if it has yet to be recorded when the replay ends.
    unrecorded_guest: Vec<u8>,
    total_bytes: usize,
    random: blake3::OutputReader,
    /// The last replayed reading of the monotonic clock, or its starting value, and when that was
    /// set. Live readings count on from it.
    monotonic: (u64, Instant),
}

impl State {
    /// Plays the next entry, and returns its number if it is of the given kind.
    fn next_entry(&mut self, event: ReplayEvent) -> Option<u64> {
        let [kind, number @ ..] =
            *self.entries[self.played_bytes..].first_chunk::<ENTRY_BYTES>()?;
        self.played_bytes += ENTRY_BYTES;
        (kind == event as u8).then_some(u64::from_le_bytes(number))
    }

    /// Works like `next_entry`, but passes over the clock readings that this guest did not ask for.
    fn next_call_of_other_guest(&mut self, event: ReplayEvent) -> Option<u64> {
        let mut entries = std::iter::from_fn(|| self.of_other_guest.pop_front());
        let (kind, number) = entries.find(|(kind, _)| CALL_EVENTS.contains(kind))?;
        (kind == event).then_some(number)
    }

    /// Takes the next reading of a clock, if the other guest made one before its next call.
    fn next_reading_of_other_guest(&mut self, event: ReplayEvent) -> Option<u64> {
        let mut readings =
            self.of_other_guest.iter().take_while(|(kind, _)| !CALL_EVENTS.contains(kind));
        let position = readings.position(|(kind, _)| *kind == event)?;
        self.of_other_guest.remove(position).map(|(_, number)| number)
    }
}

/// The year stays right, since libraries read it when they are imported, as dateutil does to
/// complete a year of two digits.
fn unchanging_number(event: ReplayEvent, real: u64) -> u64 {
    const YEAR: u64 = 31_556_952_000_000_000;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    match event {
        ReplayEvent::CpuClock => 0,
        // Of a file's numbers, only the time stamp of one that has just been made is near this.
        _ if real.abs_diff(now) < YEAR / 365 => now / YEAR * YEAR + YEAR / 2,
        _ => real,
    }
}

impl Default for ReplayLog {
    /// Creates a log that records nothing.
    fn default() -> Self {
        let replay_log = Self::new(&rand::random(), Vec::new());
        replay_log.stop();
        replay_log
    }
}

impl ReplayLog {
    /// Creates a log that plays the `recorded` entries and then records. All the random bytes that
    /// it gives are derived from `seed`.
    pub fn new(seed: &[u8; 32], recorded: Vec<u8>) -> Self {
        let phase = if recorded.is_empty() { ReplayPhase::Recording } else { ReplayPhase::Playing };
        let state = State {
            total_bytes: recorded.len(),
            entries: recorded,
            played_bytes: 0,
            of_other_guest: VecDeque::new(),
            unrecorded_guest: Vec::new(),
            random: blake3::Hasher::new_keyed(seed).finalize_xof(),
            monotonic: (1_000_000_000, Instant::now()),
        };
        Self { state: Mutex::new(state), phase: watch::Sender::new(phase), is_unchanging: false }
    }

    /// Creates a log that records nothing, and gives the same randomness and times on every machine
    /// for a whole year. It is for making snapshots, which saved sessions depend on byte for byte.
    pub fn unchanging() -> Self {
        let replay_log = Self { is_unchanging: true, ..Self::new(&[0; 32], Vec::new()) };
        replay_log.stop();
        replay_log
    }

    /// Says which guest runs the script, as a digest of all that decides what it asks of the log.
    /// Call it before the script starts.
    pub fn name_guest(&self, digest: u64) {
        if *self.phase.borrow() != ReplayPhase::Playing {
            return self.record(ReplayEvent::Guest, digest);
        }
        let own_entry = [&[ReplayEvent::Guest as u8][..], &digest.to_le_bytes()].concat();
        let state = &mut *self.state.lock();
        let (entries, _) = state.entries.as_chunks::<ENTRY_BYTES>();
        let own_position = entries.iter().position(|entry| entry[..] == own_entry);
        let of_others = entries[..own_position.unwrap_or(entries.len())].iter();
        state.of_other_guest.extend(of_others.filter_map(|[kind, number @ ..]| {
            let mut kept = CALL_EVENTS.into_iter().chain(CLOCK_EVENTS);
            Some((kept.find(|event| *event as u8 == *kind)?, u64::from_le_bytes(*number)))
        }));
        while state.of_other_guest.pop_back_if(|(event, _)| !CALL_EVENTS.contains(event)).is_some()
        {
        }
        match own_position {
            Some(position) => state.played_bytes = (position + 1) * ENTRY_BYTES,
            None => (state.played_bytes, state.unrecorded_guest) = (state.entries.len(), own_entry),
        }
        self.record_if_played(state);
    }

    pub fn phase(&self) -> ReplayPhase {
        self.phase.borrow().clone()
    }

    pub fn stop(&self) {
        self.phase.send_replace(ReplayPhase::Off);
    }

    /// Completes once all that was recorded has been played, and never if the run diverged.
    pub async fn caught_up(&self) {
        let is_live =
            |phase: &ReplayPhase| !matches!(phase, ReplayPhase::Playing | ReplayPhase::Diverged(_));
        if !is_live(&self.phase.borrow()) {
            self.phase.subscribe().wait_for(is_live).await.ok();
        }
    }

    pub async fn diverged(&self) {
        self.phase
            .subscribe()
            .wait_for(|phase| matches!(phase, ReplayPhase::Diverged(_)))
            .await
            .ok();
    }

    pub fn diverge(&self, what: String) {
        if !matches!(*self.phase.borrow(), ReplayPhase::Diverged(_)) {
            self.phase.send_replace(ReplayPhase::Diverged(what));
        }
    }

    /// Returns the entries that were recorded since the last call.
    pub fn take(&self) -> Vec<u8> {
        let mut state = self.state.lock();
        let is_recording = *self.phase.borrow() == ReplayPhase::Recording;
        if is_recording { std::mem::take(&mut state.entries) } else { Vec::new() }
    }

    /// Returns the next recorded number if the log is playing. If it returns `None`, the caller
    /// must [`record`](Self::record) the real number.
    pub fn play(&self, event: ReplayEvent) -> Option<u64> {
        self.play_if(event, |_| true, || "the script took another course".into())
    }

    fn play_if(
        &self,
        event: ReplayEvent,
        fits: impl FnOnce(u64) -> bool,
        difference: impl FnOnce() -> String,
    ) -> Option<u64> {
        if *self.phase.borrow() != ReplayPhase::Playing {
            return None;
        }
        let state = &mut *self.state.lock();
        let number = if state.of_other_guest.is_empty() {
            state.next_entry(event)
        } else if CALL_EVENTS.contains(&event) {
            state.next_call_of_other_guest(event)
        } else {
            return state.next_reading_of_other_guest(event);
        };
        let Some(number) = number.filter(|number| fits(*number)) else {
            self.diverge(difference());
            return None;
        };
        self.record_if_played(state);
        Some(number)
    }

    /// Goes over to recording if nothing is left to play.
    fn record_if_played(&self, state: &mut State) {
        if state.of_other_guest.is_empty() && state.played_bytes == state.entries.len() {
            state.entries = std::mem::take(&mut state.unrecorded_guest);
            self.phase.send_replace(ReplayPhase::Recording);
        }
    }

    pub fn record(&self, event: ReplayEvent, number: u64) {
        if *self.phase.borrow() != ReplayPhase::Recording {
            return;
        }
        let mut state = self.state.lock();
        state.total_bytes += ENTRY_BYTES;
        state.entries.push(event as u8);
        state.entries.extend(number.to_le_bytes());
        if state.total_bytes > MAX_BYTES {
            state.entries = Vec::new();
            self.phase.send_replace(ReplayPhase::Full);
        }
    }

    /// Returns the recorded number during a replay. Otherwise it records `real` and returns that.
    pub fn number(&self, event: ReplayEvent, real: u64) -> u64 {
        if self.is_unchanging {
            return unchanging_number(event, real);
        }
        self.play(event).unwrap_or_else(|| {
            self.record(event, real);
            real
        })
    }

    /// Records a digest of `bytes`, or compares them with the recorded digest during a replay. Use
    /// it for data that the log does not supply, and that must be the same again. If the digests
    /// differ, the run diverges with the text from `difference`.
    pub fn check(&self, event: ReplayEvent, bytes: &[u8], difference: impl FnOnce() -> String) {
        if !matches!(*self.phase.borrow(), ReplayPhase::Playing | ReplayPhase::Recording) {
            return;
        }
        let hash = blake3::hash(bytes);
        let digest = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes"));
        if self.play_if(event, |recorded| recorded == digest, difference).is_none() {
            self.record(event, digest);
        }
    }

    /// Returns the time since the Unix epoch, as the script should see it.
    pub fn wall_clock(&self) -> Duration {
        let real = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Duration::from_nanos(self.number(ReplayEvent::WallClock, real.as_nanos() as u64))
    }

    pub fn monotonic_nanoseconds(&self) -> u64 {
        if let Some(played) = self.play(ReplayEvent::MonotonicClock) {
            self.state.lock().monotonic = (played, Instant::now());
            return played;
        }
        let (reading, at) = self.state.lock().monotonic;
        let now = reading + at.elapsed().as_nanos() as u64;
        self.record(ReplayEvent::MonotonicClock, now);
        if self.is_unchanging { reading } else { now }
    }

    /// Makes the monotonic clock go on from a reading, as it must in a copy of a sandbox.
    pub fn continue_monotonic_from(&self, nanoseconds: u64) {
        self.state.lock().monotonic = (nanoseconds, Instant::now());
    }

    pub fn fill_random(&self, bytes: &mut [u8]) {
        self.state.lock().random.fill(bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn recorded() -> (Duration, Vec<u8>) {
        let replay_log = ReplayLog::new(&[1; 32], Vec::new());
        let time = replay_log.wall_clock();
        replay_log.check(ReplayEvent::Request, b"pay 5", String::new);
        (time, replay_log.take())
    }

    #[test]
    fn it_plays_what_was_recorded_and_then_records() {
        let (time, entries) = recorded();
        let replay_log = ReplayLog::new(&[1; 32], entries);
        assert_eq!(replay_log.wall_clock(), time);
        assert!(replay_log.caught_up().now_or_never().is_none());
        replay_log.check(ReplayEvent::Request, b"pay 5", String::new);
        assert!(replay_log.caught_up().now_or_never().is_some());
        assert_eq!(replay_log.number(ReplayEvent::CpuClock, 7), 7);
        assert_eq!(replay_log.take().len(), ENTRY_BYTES);
    }

    #[test]
    fn another_guest_may_read_clocks_and_files_in_its_own_order() {
        let (time, mut entries) = recorded();
        let as_newer_guest = |entries| {
            let replay_log = ReplayLog::new(&[1; 32], entries);
            replay_log.name_guest(2);
            replay_log.check(ReplayEvent::Found, b"a file", String::new);
            replay_log.monotonic_nanoseconds();
            assert_eq!(replay_log.wall_clock(), time);
            replay_log.check(ReplayEvent::Request, b"pay 5", String::new);
            replay_log
        };
        let first = as_newer_guest(entries.clone());
        assert_eq!(first.phase(), ReplayPhase::Recording);
        first.check(ReplayEvent::Found, b"old text", String::new);
        entries.extend(first.take());

        // What the newer guest has recorded itself is played strictly.
        let second = as_newer_guest(entries);
        second.check(ReplayEvent::Found, b"new text", || "another text".into());
        assert_eq!(second.phase(), ReplayPhase::Diverged("another text".into()));
    }

    #[test]
    fn another_guest_must_make_the_same_calls() {
        let replay_log = ReplayLog::new(&[1; 32], recorded().1);
        replay_log.name_guest(2);
        replay_log.check(ReplayEvent::Request, b"pay 6", || "another payment".into());
        assert_eq!(replay_log.phase(), ReplayPhase::Diverged("another payment".into()));
    }

    #[test]
    fn after_a_difference_it_never_catches_up() {
        let replay_log = ReplayLog::new(&[1; 32], recorded().1);
        replay_log.wall_clock();
        replay_log.check(ReplayEvent::Request, b"pay 6", || "another payment".into());
        replay_log.check(ReplayEvent::Request, b"pay 5", String::new);
        assert_eq!(replay_log.phase(), ReplayPhase::Diverged("another payment".into()));
        assert!(replay_log.caught_up().now_or_never().is_none());
    }
}
