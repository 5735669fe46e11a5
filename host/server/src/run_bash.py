"""Hands the sandbox over to bash, for a request whose language is that."""

import os
import sys

os.execvp("bash", ["bash", "-c", sys.argv[1]])
