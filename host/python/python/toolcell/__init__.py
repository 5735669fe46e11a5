"""Runs a script that a model wrote in a sandbox, and lets it call your functions.

print(Cell(tools=[price]).run("from host_tools import price; print(price('tea'))").output)
"""

from toolcell._batch import Progress, pass_at_k
from toolcell._cell import Cell
from toolcell._native import BackendError
from toolcell._result import File, Image, Result
from toolcell._session import Session
from toolcell._tool import NotMadeError, Tool

__all__ = [
    "BackendError",
    "Cell",
    "File",
    "Image",
    "NotMadeError",
    "Progress",
    "Result",
    "Session",
    "Tool",
    "pass_at_k",
]
