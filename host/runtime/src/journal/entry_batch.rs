//! Stores entries that carry the contents of files, a few megabytes at a time.

use std::io;

use toolcell_core::workspace::CHUNK_BYTES;

use super::{Durability, Entry, Recorder};

/// Collects entries, and stores them whenever they grow large. Its methods block. Entries that have
/// not been [saved](Self::save) when it is dropped may be lost.
pub struct EntryBatch<'a> {
    recorder: &'a Recorder,
    entries: Vec<Entry>,
    bytes: usize,
}

impl<'a> EntryBatch<'a> {
    pub fn new(recorder: &'a Recorder) -> Self {
        Self { recorder, entries: Vec::new(), bytes: 0 }
    }

    pub fn add(&mut self, entry: Entry) -> io::Result<()> {
        if self.bytes as u64 >= CHUNK_BYTES {
            std::mem::replace(self, Self::new(self.recorder)).save(Durability::Committed)?;
        }
        self.add_together([entry]);
        Ok(())
    }

    /// Adds entries that are stored in one commit, however many they are.
    pub fn add_together(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            self.bytes += entry.bytes();
            self.entries.push(entry);
        }
    }

    pub fn save(self, durability: Durability) -> io::Result<()> {
        self.recorder.save_and_wait(self.entries, durability).map_err(io::Error::other)
    }
}
