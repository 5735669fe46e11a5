//! The builder's settings for memory, skills and the review.

use super::AgentBuilder;

impl AgentBuilder {
    /// Sets whether the model's changes to its memory wait for `toolcell proposals approve`. By
    /// default they do. Those of a review, and of a conversation with input from somebody other
    /// than its owner, always wait.
    pub fn memory_write_approval(mut self, is_needed: bool) -> Self {
        self.settings.learning.memory_write_approval = is_needed;
        self
    }

    /// Does for skills what [`memory_write_approval`](Self::memory_write_approval) does for memory.
    /// A skill must pass its tests in either case.
    pub fn skills_write_approval(mut self, is_needed: bool) -> Self {
        self.settings.learning.skills_write_approval = is_needed;
        self
    }

    /// Has each answered task reviewed in the background, for facts and skills to propose. By
    /// default none is. [`Agent::finish`](super::Agent::finish) waits for the reviews.
    pub fn review(mut self, reviews: bool) -> Self {
        self.settings.learning.reviews = reviews;
        self
    }

    /// Makes a review stop once it has used this many tokens. The default is 30,000.
    pub fn review_max_tokens(mut self, tokens: u64) -> Self {
        self.settings.learning.review_max_tokens = tokens;
        self
    }
}
