"""Sends the script in its argument to the server of the same container, and prints the result."""

import json
import os
import sys
from urllib.request import Request, urlopen

headers = {
    "Authorization": f"Bearer {os.environ['TOOLCELL_TOKEN']}",
    "Content-Type": "application/json",
}
body = json.dumps({"code": sys.argv[1]}).encode()
with urlopen(Request("http://127.0.0.1:8722/v1/execute", body, headers)) as response:
    print(response.read().decode())
