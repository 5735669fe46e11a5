"""Stand-ins for the modules of `concurrent.futures` that need real processes."""
