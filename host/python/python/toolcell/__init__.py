"""Runs a script that a model wrote in a sandbox, and lets it call your functions.

print(Cell(tools=[price]).run("from host_tools import price; print(price('tea'))").output)
"""

from toolcell._agent import Agent
from toolcell._batch import Progress, pass_at_k
from toolcell._cell import Cell
from toolcell._conversation import Conversation
from toolcell._native import BackendError
from toolcell._outcome import Event, Outcome, Usage
from toolcell._result import File, Image, Result
from toolcell._session import Session
from toolcell._tool import NotMadeError, Tool

__all__ = [
    "Agent",
    "BackendError",
    "Cell",
    "Conversation",
    "Event",
    "File",
    "Image",
    "NotMadeError",
    "Outcome",
    "Progress",
    "Result",
    "Session",
    "Tool",
    "Usage",
    "pass_at_k",
]
