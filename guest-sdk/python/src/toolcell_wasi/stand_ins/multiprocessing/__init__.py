"""Stand-ins for the modules of `multiprocessing` that need real processes, pipes or semaphores."""
