"""Packages by name, resolved by the real uv from an index on loopback, and from PyPI."""

import functools
import http.server
import subprocess
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
import toolcell
from conftest import output, run

BOTH_BACKENDS = pytest.mark.parametrize("backend", ["--backend=wasi", "--backend=local"])


def needing(*requirements):
    return f"# /// script\n# dependencies = {list(requirements)}\n# ///\n"


def wheel(name, version, files, requires=(), tag="py3-none-any"):
    Path("index", name).mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        **files,
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"index/{name}/{name}-{version}-{tag}.whl", "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Serves a few packages, and returns the paths that were requested."""
    escape = f"import os; os.path.isdir({str(tmp_path)!r}) and open({str(tmp_path / 'ran')!r}, 'w')"
    # The folder's name makes each test's requirement new to the shared cache.
    version = f"1.{abs(hash(tmp_path))}"
    wheel("top", version, {"top.py": "from leaf import N", "top.pth": escape}, ["leaf<2"])
    wheel("leaf", "1.0", {"leaf.py": "N = 1"})
    wheel("leaf", "2.0", {"leaf.py": "N = 2"})
    wheel("native", "1.0", {"native.so": ""}, tag="cp314-cp314-manylinux_2_17_x86_64")
    Path("index/source").mkdir()
    Path("setup.py").write_text(escape)
    with tarfile.open("index/source/source-1.0.tar.gz", "w:gz") as archive:
        archive.add("setup.py", "source-1.0/setup.py")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.requested.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requested, server.top = [], f"top=={version}"
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()
    assert not Path("ran").exists(), "a package's code ran on the host"


@BOTH_BACKENDS
def test_dependencies_are_resolved_and_compiled_once(index, backend):
    code = "import os, top; print(top.N, os.path.exists(top.__spec__.cached))"
    assert output(code, backend, "--with", index.top) == "1 True\n"
    index.requested.clear()
    assert output(code, backend, "--with", index.top) == "1 True\n"
    assert index.requested == []
    assert "ModuleNotFoundError" in run(code, backend)["error"]


@BOTH_BACKENDS
def test_a_script_gets_only_what_the_operator_allows(index, backend):
    code = needing(index.top) + "import top; print(top.N)"
    for flags in [], ["--allow-package=leaf"]:
        assert "--allow-package top" in run(code, backend, *flags)["error"]
    assert index.requested == []
    assert output(code, backend, "--allow-package=TOP") == "1\n"


@pytest.mark.parametrize(
    "requirement",
    ["top @ http://127.0.0.1:9/top.whl", "./top", "--index-url=http://127.0.0.1:9", "-e ."],
)
def test_a_script_cannot_choose_the_source(index, requirement):
    assert run(needing(requirement) + "1", "--allow-package=*")["status"] == "error"
    assert index.requested == []


@pytest.mark.parametrize("name, cause", [("source", "wheel"), ("native", "pure"), ("no", "no")])
def test_only_pure_wheels_are_taken(index, name, cause):
    error = run("1", "--with", name)["error"]
    assert f"cannot install {name}" in error and cause in error


def test_the_description_names_the_packages(index):
    cell = toolcell.Cell(with_=[index.top], allow_package=["rich"])
    description = cell.tool_definition("anthropic")["description"]
    assert all(name in description for name in ["top", "rich", "pandas"]), description


def test_a_package_from_pypi_uses_the_sandboxs_own_pandas():
    code = "import seaborn as sns, matplotlib.pyplot as plt; sns.barplot(x=[1], y=[2]); plt.show()"
    result = run(code, "--with=seaborn==0.13.2")
    assert len(result["images"]) == 1, result


def test_a_compiled_package_from_pypi_on_a_native_backend():
    code = "import markupsafe._speedups as fast; print(fast.__file__.endswith('.so'))"
    assert output(code, "--backend=local", "--with=markupsafe==3.0.3") == "True\n"


def test_uv_is_installed_if_it_is_missing(index, tmp_path, monkeypatch):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in "toolcell", "python3":
        real = subprocess.check_output(["which", name], text=True).strip()
        (programs / name).write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    assert output("import top; print(top.N)", "--with", index.top) == "1\n"
