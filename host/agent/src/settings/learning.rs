//! The settings for memory, skills and the review.

#[derive(Clone)]
pub struct LearningSettings {
    /// Whether the model's changes to memory wait for the user.
    pub memory_write_approval: bool,
    /// Whether the model's changes to skills wait for the user.
    pub skills_write_approval: bool,
    /// Whether each answered task is reviewed in the background.
    pub reviews: bool,
    /// A review makes no further request once it has used this many tokens.
    pub review_max_tokens: u64,
}

impl Default for LearningSettings {
    fn default() -> Self {
        Self {
            memory_write_approval: true,
            skills_write_approval: true,
            reviews: false,
            review_max_tokens: 30_000,
        }
    }
}
