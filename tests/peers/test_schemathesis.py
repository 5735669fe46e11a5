"""Generated requests, valid and not, against the OpenAPI file. Set EXAMPLES for a longer search."""

import os
import subprocess
import sys
from pathlib import Path

from conftest import command
from tenants_rig import PAY, bank_of, execute, join, model_keys

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
    "ignored_auth",
]
# The names lead to objects that exist. Too many jobs in one request are refused with 413.
CONFIG = """
[parameters]
"path.bot" = "ada"
"path.room" = "r"
[[operations]]
include-path-regex = "^/v1/sessions/"
parameters = { "path.name" = "s" }
[checks.negative_data_rejection]
expected-statuses = ["4xx"]
"""


def test_schemathesis_finds_nothing(serve, home, model):
    (home / "config.toml").write_text(f"[tenants.acme]\n{model_keys(model)}{bank_of('acme')}")
    server = serve("--timeout=5")
    admin = join(server, "acme")
    execute(admin, PAY)
    execute(admin, "1", session="s")
    model.usual_answer = "PASS"
    for bot in ["ada", "bob"]:
        command("bots", "add", bot, "--role=Helps", "--tenant=acme", *model.flags)
    command("bots", "rooms", "add", "r", "ada", "bob", "--tenant=acme")
    Path("schemathesis.toml").write_text(CONFIG)
    Path("openapi.json").write_bytes(admin.get("/openapi.json").content)
    program = Path(sys.executable).with_name("schemathesis")
    flags = {
        "url": server.base_url,
        "header": f"Authorization: Bearer {admin.token}",
        "checks": ",".join(CHECKS),
        "seed": 1,
        "max-examples": os.environ.get("EXAMPLES", 5),
        "phases": "coverage,fuzzing",
        "generation-database": "none",
        "suppress-health-check": "all",
        # MCP has its own protocol, and its own tests.
        "exclude-path": "/mcp",
    }
    words = [program, "run", "openapi.json", *(f"--{name}={it}" for name, it in flags.items())]
    ran = subprocess.run(words, capture_output=True, text=True, env={**os.environ, "no_proxy": "*"})
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert admin.get("/health").status_code == 200
