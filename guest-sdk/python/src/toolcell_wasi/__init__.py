"""What only the WASI guest needs. Module-level code runs at build time and is snapshotted."""
