"""The far end of a native sandbox. The host sends it over the stream, so nothing is installed.

It supports Python 3.9 and imports little, since each import adds to the start of every run.
"""
