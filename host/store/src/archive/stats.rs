//! Sums over the stored events.
