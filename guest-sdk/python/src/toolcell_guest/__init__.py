"""What runs inside every Python sandbox, whatever the backend.

This package supports Python 3.9, and imports little: on a native backend each import adds to the
start-up time of every run.
"""
