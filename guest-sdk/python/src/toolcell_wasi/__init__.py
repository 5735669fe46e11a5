"""Holds what only the WASI guest needs. Its modules are imported before the snapshot is taken."""
