//! The settings for memory, skills and the review.

#[derive(Clone, Default)]
pub struct LearningSettings {}
