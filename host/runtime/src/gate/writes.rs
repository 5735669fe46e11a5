//! The writes that a run has made outside its sandbox, kept so that a failed run can name them.

use std::collections::BTreeMap;

use toolcell_protocol::WriteOutcome;

/// A list keeps this many writes, which is more than a result has room for. The rest are only
/// counted.
const MAX_KEPT: usize = 30;

#[derive(Clone, Debug, Default)]
pub struct WriteLog {
    pub made: Listing,
    unknown: Listing,
    /// The writes that have reached their tool and have no answer, by ticket.
    unanswered: BTreeMap<u64, String>,
    tickets_issued: u64,
}

/// The first items of a list that may be long, and the count of all its items.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub first: Vec<String>,
    pub count: usize,
}

impl Listing {
    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.first.extend(other.first.iter().take(MAX_KEPT - self.first.len()).cloned());
    }

    fn push(&mut self, item: String) {
        self.count += 1;
        if self.first.len() < MAX_KEPT {
            self.first.push(item);
        }
    }
}

impl WriteLog {
    /// Adds a write, and returns its ticket. The write's outcome counts as unknown until the ticket
    /// is passed to [`Self::finish`].
    pub fn begin(&mut self, description: String) -> u64 {
        self.tickets_issued += 1;
        self.unanswered.insert(self.tickets_issued, description);
        self.tickets_issued
    }

    pub fn finish(&mut self, ticket: u64, outcome: WriteOutcome) {
        let Some(description) = self.unanswered.remove(&ticket) else { return };
        match outcome {
            WriteOutcome::NotMade => {}
            WriteOutcome::Made => self.made.push(description),
            WriteOutcome::Unknown => self.unknown.push(description),
        }
    }

    /// Adds the writes of another run, which has ended.
    pub fn add(&mut self, other: &Self) {
        self.made.add(&other.made);
        self.unknown.add(&other.unknown());
    }

    pub fn unknown(&self) -> Listing {
        let mut all = self.unknown.clone();
        for description in self.unanswered.values() {
            all.push(description.clone());
        }
        all
    }
}
