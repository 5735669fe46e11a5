"""Servers that each have a home folder of their own, and share one PostgreSQL database."""

import contextlib
import os
import signal
import uuid

import pytest
from conftest import eventually


class Nodes:
    def __init__(self, serve, folder, monkeypatch):
        self.serve, self.folder, self.monkeypatch = serve, folder, monkeypatch

    def start(self, *flags, config="", lease="30s"):
        """A test that kills or stops a node gives that one a short lease."""
        home = self.folder / f"node-{uuid.uuid4().hex[:8]}"
        home.mkdir()
        (home / "config.toml").write_text(config)
        with self.monkeypatch.context() as patch:
            patch.setenv("TOOLCELL_HOME", str(home))
            node = self.serve("--lease", lease, *flags)
        node.home = home
        return node


@pytest.fixture
def database(monkeypatch):
    """Makes every command of the test use one new schema."""
    if not (server := os.environ.get("TOOLCELL_TEST_POSTGRES")):
        pytest.skip("needs tests/rigs/postgres")
    monkeypatch.setenv("TOOLCELL_DATABASE", f"{server}?schema=test_{uuid.uuid4().hex[:16]}")


@pytest.fixture
def nodes(database, serve, tmp_path, monkeypatch):
    return Nodes(serve, tmp_path, monkeypatch)


def kill(node):
    node.process.kill()
    node.process.wait()


@contextlib.contextmanager
def stopped(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


def succeeds(request):
    """Repeats a request until it is accepted, as a node refuses some while it takes a new lease."""
    return eventually(lambda: (response := request()).is_success and response).json()
