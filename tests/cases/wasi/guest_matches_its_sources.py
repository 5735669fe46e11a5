# on = ["open", "wasi"]
# [[run]]
# flags = "--workspace {repository}/guest-sdk/python"
# is.output = "changed since guest-sdk/python/build.py last ran: []\n"
import hashlib
import json
from pathlib import Path

inputs = json.loads(Path("dist/inputs.json").read_text())
found = (file for pattern in inputs["patterns"] for file in Path().glob(pattern))
files = [file for file in found if file.is_file()]
then = inputs["hashes"]
now = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
changed = sorted(name for name in now | then if now.get(name) != then.get(name))
print("changed since guest-sdk/python/build.py last ran:", changed)
