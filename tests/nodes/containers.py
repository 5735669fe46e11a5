"""Nodes and a PostgreSQL server in containers, on two networks that lead nowhere else.

The nodes reach the database on one network, and the ledger on the other. So a node can be cut off
from the database while it could still make writes.
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ledger import Ledger
from support import TARGET, TOKENS, TOOLCELL, eventually, get, output_of

IMAGE = "toolcell-test:1"
CACHE = TARGET / "tmp/cache"
# No HTTP client starts without these, and the test image has none.
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def docker(*words):
    return output_of("docker", *words)


def address_of(container, network):
    return json.loads(docker("inspect", container))[0]["NetworkSettings"]["Networks"][network][
        "IPAddress"
    ]


class Containers(ExitStack):
    def __init__(self, node_count, *flags):
        super().__init__()
        name = f"toolcell-nodes-{os.getpid()}"
        self.front, self.back, self.database = f"{name}-front", f"{name}-back", f"{name}-database"
        self.nodes = [f"{name}-{number}" for number in range(node_count)]
        self.flags = flags

    def start(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        for network in [self.front, self.back]:
            docker("network", "create", "--internal", network)
            self.callback(docker, "network", "rm", network)
        settings = json.loads(docker("network", "inspect", self.front))[0]["IPAM"]["Config"][0]
        self.ledger = Ledger(settings["Gateway"])
        self.callback(self.ledger.release)
        (self.folder / "config.toml").write_text(self.ledger.config())
        self.create_database()

        binary = self.folder / "toolcell"
        output_of("install", "--strip", TOOLCELL, binary)
        warming = os.environ | {"TOOLCELL_HOME": str(self.folder), "TOOLCELL_CACHE": str(CACHE)}
        output_of(binary, "run", "--journal=false", "-c", "0", env=warming)
        self.start_database()
        variables = TOKENS | {
            "TOOLCELL_CACHE": "/cache",
            "TOOLCELL_DATABASE": f"postgres://toolcell@{self.database}/postgres",
        }
        for node in self.nodes:
            self.create(
                node,
                *[f"--env={name}={value}" for name, value in variables.items()],
                f"--volume={self.folder}:/test:ro",
                f"--volume={CACHE}:/cache",
                f"--volume={CERTIFICATES}:{CERTIFICATES}:ro",
                IMAGE,
                *["/test/toolcell", "serve", "--listen=0.0.0.0:8722", "--config=/test/config.toml"],
                *self.flags,
            )
            docker("network", "connect", self.front, node)
            docker("start", node)
        for node in self.nodes:
            eventually("the node serves", lambda node=node: get(f"{self.url(node)}/v1/batches"))

    def create(self, name, *words):
        docker("create", f"--name={name}", f"--network={self.back}", *words)
        self.callback(docker, "rm", "--force", name)

    def create_database(self):
        """No image can be pulled here, so the container borrows this machine's PostgreSQL."""
        tools = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")).parent
        data = self.folder / "data"
        data.mkdir()
        shutil.chown(data, "postgres")
        user = f"--user={data.stat().st_uid}"
        mounts = [f"--volume={path}:{path}:ro" for path in ["/usr", "/etc/passwd"]]
        container = [user, *mounts, f"--volume={data}:/data", IMAGE]
        initdb = [tools / "initdb", "/data", "--username=toolcell", "--encoding=UTF8"]
        docker("run", "--rm", "--network=none", *container, *initdb, "--auth=trust", "--no-sync")
        (data / "pg_hba.conf").write_text("host all all samenet trust\n")
        self.is_ready = ["docker", "exec", self.database, tools / "pg_isready", "-qh127.0.0.1"]
        self.create(self.database, *container, tools / "postgres", "-D/data", "-h*", "-k", "")

    def start_database(self):
        docker("start", self.database)
        eventually("the database is up", lambda: subprocess.call(self.is_ready) == 0)

    def address(self, node):
        return address_of(node, self.front)

    def url(self, node):
        return f"http://{self.address(node)}:8722"

    def log(self, container):
        return output_of("docker", "logs", container, stderr=subprocess.STDOUT)
