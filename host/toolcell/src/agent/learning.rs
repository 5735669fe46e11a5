//! The builder's settings for memory, skills and the review.
