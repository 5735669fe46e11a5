//! Tests skills, memory and the review.
