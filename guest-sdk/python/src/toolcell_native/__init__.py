"""The part of a native sandbox that runs inside it: the supervisor and its children.

The host sends this package over the stream, so nothing is installed. It supports Python 3.9 and
imports little, since each import adds to the start of every run.
"""
