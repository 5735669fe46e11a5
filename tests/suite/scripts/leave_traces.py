import json
import os

print(hasattr(json, "trace"), "TRACE" in os.environ, os.path.exists("/tmp/trace"))
json.trace = os.environ["TRACE"] = "x"
open("/tmp/trace", "w").close()
os.abort()
