"""Imitates forked processes in one interpreter, for `multiprocessing` and `ProcessPoolExecutor`.

A process is a job of the scheduler that has its own copy of the script's variables. Nothing here is
imported until a script starts one.
"""
