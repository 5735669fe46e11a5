import importlib
import pathlib

pathlib.Path("tools").mkdir()
pathlib.Path("tools/__init__.py").write_text("from .maths import double\n")
pathlib.Path("tools/maths.py").write_text("def double(n):\n    return 2 * n\n")
pathlib.Path("colorsys.py").write_text("MINE = True\n")
importlib.invalidate_caches()
print(importlib.import_module("tools").double(21), importlib.import_module("colorsys").MINE)
for name in ("json", "yaml"):
    print(importlib.reload(importlib.import_module(name)).__name__)
