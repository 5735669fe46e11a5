"""The build backend of the repository's top folder. It is maturin, run in this file's folder."""

import os

import maturin

os.chdir(os.path.dirname(__file__))


def __getattr__(hook: str) -> object:
    return getattr(maturin, hook)
