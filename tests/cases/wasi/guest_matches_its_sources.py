# on = ["open", "wasi"]
# [[run]]
# flags = "--workspace {repository}/guest-sdk"
# is.output = "changed since guest-sdk/python/build.py last ran: []\n"
import hashlib
from pathlib import Path

from toolcell_inputs import HASHES, PATTERNS

files = [file for pattern in PATTERNS for file in Path().glob(pattern)]
now = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
changed = sorted(name for name in now | HASHES if now.get(name) != HASHES.get(name))
print("changed since guest-sdk/python/build.py last ran:", changed)
