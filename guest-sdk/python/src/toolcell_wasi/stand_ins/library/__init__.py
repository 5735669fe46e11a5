"""Stand-ins for the top-level modules that this build of CPython lacks."""
