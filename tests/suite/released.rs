//! What users stored with the last release, and the programs that they wrote for it.
