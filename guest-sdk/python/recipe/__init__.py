"""The steps that build the Python guest from pinned sources. `../build.py` runs them."""
