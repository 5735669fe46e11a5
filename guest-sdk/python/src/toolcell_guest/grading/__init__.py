"""Lets tests in one sandbox use the names of a solution in another.

The solution is hostile. All that it can do is answer the tests' requests, and the tests' side turns
an answer only into plain data or into a handle that equals none.
"""
