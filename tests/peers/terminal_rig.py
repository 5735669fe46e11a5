"""A terminal whose screen can be read, and a model that can pause in the middle of a reply."""

import json
import os
import termios
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pexpect
import pyte

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)


def call(tool, **arguments):
    return {"name": tool, "arguments": json.dumps(arguments)}


def script(code):
    return call("execute_code", code=code)


PAY = script("import host_tools; print(host_tools.pay('ann', 500))")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        model.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        reply = model.replies.pop(0) if model.replies else "Done."
        parts = reply if isinstance(reply, list) else [reply]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for part in parts:
            if isinstance(part, threading.Event):
                part.wait(60)
            elif isinstance(part, str):
                self.send({"delta": {"content": part}})
            else:
                self.send({"delta": {"tool_calls": [{"index": 0, "id": "", "function": part}]}})
        reason = "tool_calls" if isinstance(parts[-1], dict) else "stop"
        self.send({"delta": {}, "finish_reason": reason})
        self.wfile.write(b"data: [DONE]\n\n")

    def send(self, choice):
        usage = {"prompt_tokens": 9, "completion_tokens": 7}
        event = json.dumps({"choices": [{"index": 0, **choice}], "usage": usage})
        self.wfile.write(f"data: {event}\n\n".encode())

    def log_message(self, *_):
        pass


class PausingModel(ThreadingHTTPServer):
    """Gives its `replies` in order. A reply is text, a call, or a list of those and of events,
    at each of which it pauses until that event is set."""

    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.flags = ["--model", "m", "--base-url", f"http://127.0.0.1:{self.server_port}/v1"]
        self.replies, self.requests = [], []

    def handle_error(self, request, client_address):
        """Requests are abandoned on purpose."""

    def sent(self, role):
        """Returns the messages of that role in the last request."""
        return [it["content"] for it in self.requests[-1]["messages"] if it["role"] == role]


class Terminal:
    """Runs a command on a pseudo-terminal, and renders what it writes there."""

    def __init__(self, command, term="xterm"):
        self.screen = pyte.Screen(100, 150)
        self.renderer = pyte.ByteStream(self.screen)
        self.raw = b""
        env = {**os.environ, "TERM": term}
        self.child = pexpect.spawn(command[0], command[1:], env=env, dimensions=(150, 100))
        self.child.delaybeforesend = None

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def read(self):
        """Renders what has come. Returns false once the command has closed the terminal."""
        try:
            piece = self.child.read_nonblocking(1 << 16, timeout=0.02)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += piece
        self.renderer.feed(piece)
        return True

    def until(self, holds):
        deadline = time.monotonic() + 60
        while not holds():
            assert (self.read() or holds()) and time.monotonic() < deadline, self.text

    def shows(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def prompts(self, draft=""):
        self.until(lambda: self.text.split("\n")[-1] == f"> {draft}".rstrip() and self.is_at(draft))

    def is_at(self, draft):
        return self.screen.cursor.x == 2 + len(draft)

    def press(self, keys):
        self.child.send(keys)

    def enter(self, line):
        """Types a line at the prompt, and waits until the editor has taken it."""
        self.prompts()
        row = self.screen.cursor.y
        self.press(line + "\r")
        self.until(lambda: self.screen.cursor.y > row)

    def exit_code(self):
        """Waits for the end, and checks that the terminal is as the command found it."""
        self.until(lambda: not self.read())
        modes = termios.tcgetattr(self.child.child_fd)
        usual = termios.ECHO | termios.ICANON | termios.ISIG
        assert modes[3] & usual == usual and modes[0] & termios.ICRNL
        assert self.raw.rfind(b"\x1b[?2004l") >= self.raw.rfind(b"\x1b[?2004h")
        return self.child.wait()
