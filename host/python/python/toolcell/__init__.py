"""Runs a script that a model wrote in a sandbox, and lets it call your functions.

print(Cell(tools=[price]).run("from host_tools import price; print(price('tea'))").output)
"""

from toolcell._batch import Progress
from toolcell._cell import Cell
from toolcell._native import BackendError
from toolcell._result import Result
from toolcell._tool import NotMadeError, Tool

__all__ = ["BackendError", "Cell", "NotMadeError", "Progress", "Result", "Tool"]
