//! Sums events up: one conversation as a tree, and many as figures.
