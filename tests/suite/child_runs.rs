//! Runs that a tool starts on behalf of the run that calls it.
