"""Sites on loopback for the browser's tests, and the ways to run scripts against them."""

import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

PAGES = Path(__file__).parent / "browser_pages"
STOCK_PAGES = 50
# Chromium's own sandbox is on wherever it can be.
SANDBOX = ["--browser-sandbox=false"] if os.geteuid() == 0 else []
PRELUDE = r"""
import json, re
from host_tools import *

def ref(label, full=False):
    snapshot = browser_snapshot(full)["snapshot"]
    found = re.search(re.escape(f'"{label}"') + r" \[ref=(e\d+)\]", snapshot)
    assert found, snapshot
    return found[1]

def failure(tool, *arguments):
    try:
        return f"no failure: {tool(*arguments)}"
    except ToolError as error:
        return str(error)

def logged():
    return [message["text"] for message in browser_console(clear=True)["console_messages"]]

def tell(**values):
    print(json.dumps(values))
"""


def stock_rows(page):
    numbers = range(20 * page - 20, 20 * page)
    return [[f"item-{n}", f"{n % 90 + 1}.50", str(n * 37 % 251)] for n in numbers]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site, url = self.server, urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        site.requests.append((self.command, url.path, body, dict(self.headers)))
        name = "stock.html" if url.path.startswith("/stock/") else url.path[1:]
        if name and (PAGES / name).is_file():
            text = (PAGES / name).read_text().replace("OTHER", site.other)
            kind = "text/javascript" if name.endswith(".js") else "text/html"
            self.reply(200, text.replace("OWN_PORT", str(site.server_port)), kind)
        elif url.path.startswith("/rows/"):
            page = int(url.path.split("/")[-1])
            following = f"/stock/{page + 1}" if page < STOCK_PAGES else None
            self.reply(200, json.dumps({"rows": stock_rows(page), "next": following}))
        elif url.path == "/away":
            self.reply(302, "", Location=query["to"])
        elif url.path == "/dot.svg":
            picture = '<svg xmlns="http://www.w3.org/2000/svg" width="3" height="2"/>'
            self.reply(200, picture, "image/svg+xml")
        elif url.path == "/file":
            self.reply(200, "data", "application/zip", **{"Content-Disposition": "attachment"})
        elif url.path == "/login":
            self.reply(200, "<title>In</title>", **{"Set-Cookie": "user=ann"})
        elif url.path == "/status":
            self.reply(int(query["code"]), query.get("body", ""))
        elif url.path == "/hang":
            site.is_closing.wait()
        else:
            self.reply(200, f"<title>{url.path}</title>cookie: {self.headers['cookie']}")

    do_POST = do_GET

    def reply(self, status, text, kind="text/html", **headers):
        self.send_response(status)
        content = text.encode()
        for name, value in {
            "Content-Type": kind,
            "Content-Length": len(content),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """Serves browser_pages, in which OTHER stands for the URL in `other`."""

    request_queue_size = 128
    block_on_close = False

    def __init__(self, other=""):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url, self.other = f"http://{self.host}", other
        # The name makes a second site of the same server, whose frames get a process of their own.
        self.flags = [f"--allow-host={self.host},localhost:{self.server_port}", *SANDBOX]
        self.requests, self.connections = [], 0
        self.is_closing = threading.Event()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        """Browsers are killed on purpose, so their broken connections are no news."""

    def server_close(self):
        self.is_closing.set()
        super().server_close()

    def paths(self, method=None):
        return [path for used, path, *_ in self.requests if method in (None, used)]

    def script(self, code):
        return f"{PRELUDE}\nSITE, OTHER = {self.url!r}, {self.other!r}\n{code}"


@pytest.fixture
def other(in_background):
    return in_background(Site())


@pytest.fixture
def site(in_background, other, browser_folder):
    return in_background(Site(other.url))


@pytest.fixture
def browser_folder(tmp_path, monkeypatch):
    """The folder of temporary files. Its path is longer than that of a socket may be."""
    assert shutil.which("chromium"), "this test needs chromium"
    folder = tmp_path / ("long-" * 20)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def told(result):
    """Returns all that a successful script has passed to `tell`."""
    assert result["status"] == "success", result
    lines = [json.loads(line) for line in result["output"].splitlines()]
    return {name: value for line in lines for name, value in line.items()}


def processes_in(folder):
    """Returns the command lines that name a browser's folder within this one, by process id."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = file.read_text(errors="replace")
        except OSError:
            continue
        if f"{folder}/toolcell-browser-" in words:
            found[int(file.parent.name)] = words
    return found


def chromium_with(folder, added="", dropped="^$", first=""):
    """Returns the flag for a Chromium that gets other flags than toolcell gives it, after the
    command `first`."""
    program = folder / "changed-chromium"
    program.write_text(
        "#!/bin/bash\n"
        f'for word; do [[ $word =~ {dropped} ]] || words+=("$word"); done\n'
        f'{first}\nexec {shutil.which("chromium")} "${{words[@]}}" {added}\n'
    )
    program.chmod(0o755)
    return f"--chromium={program}"


def proxy_ports(folder):
    words = " ".join(processes_in(folder).values())
    return {int(port) for port in re.findall(r"https?=127\.0\.0\.1:(\d+)", words)}
