"""How long a browser lives, what it is given, and what it may take."""

import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import toolcell
from browser_rig import SANDBOX, processes_in, told
from conftest import command, eventually, run


def is_clean(folder):
    return not processes_in(folder) and not list(folder.glob("toolcell-browser-*"))


def post(client, site, code, **fields):
    return client.post("/v1/execute", json={"code": site.script(code), **fields}).json()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_browser_outlives_a_host_that_is_stopped(site, browser_folder, ending):
    code = site.script("browser_navigate(SITE + '/hang')")
    env = {**os.environ, "SHOP_TOKEN": "plum-7731", "HTTPS_PROXY": site.other}
    with subprocess.Popen(["toolcell", "run", "-c", code, *site.flags], env=env) as host:
        try:
            eventually(lambda: "/hang" in site.paths())
            running = processes_in(browser_folder)
            [main] = [it for it, words in running.items() if "--proxy-server" in words]
            variables = Path(f"/proc/{main}/environ").read_bytes()
            assert b"plum" not in variables and b"HTTPS_PROXY" not in variables
            [folder] = browser_folder.glob("toolcell-browser-*")
            assert folder.stat().st_mode & 0o777 == 0o700
            # A browser that hangs does not notice that its pipe has closed.
            os.kill(main, signal.SIGSTOP)
        finally:
            host.send_signal(ending)
    eventually(lambda: is_clean(browser_folder))


def test_no_browser_outlives_its_run(site, serve, browser_folder):
    client = serve(*site.flags)
    for code, fields, status in [
        ("browser_navigate(SITE + '/login')", {}, "success"),
        ("browser_navigate(SITE + '/again'); 1 / 0", {}, "error"),
        ("browser_navigate(SITE + '/hang')", {"timeout": 2}, "timeout"),
    ]:
        assert post(client, site, code, **fields)["status"] == status
        assert not list(browser_folder.glob("toolcell-browser-*"))
        eventually(lambda: is_clean(browser_folder))

    # A client that goes away cancels its run.
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        body = json.dumps({"code": site.script("browser_navigate(SITE + '/hang')")})
        connection.sendall(
            f"POST /v1/execute HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n"
            f"content-type: application/json\r\nauthorization: {client.headers['authorization']}"
            f"\r\n\r\n{body}".encode()
        )
        hangs = site.paths().count("/hang")
        eventually(lambda: site.paths().count("/hang") > hangs)
    eventually(lambda: is_clean(browser_folder))
    assert [headers.get("Cookie") for *_, headers in site.requests[:2]] == [None, None]


def test_a_session_keeps_its_browser_until_it_ends_or_another_needs_the_place(
    site, serve, browser_folder
):
    client = serve(*site.flags, "--max-browsers=1")
    told(post(client, site, "browser_navigate(SITE + '/login')", session="a"))
    # So many sessions send the oldest to disk, but not one that has a browser.
    for number in range(34):
        client.post("/v1/execute", json={"code": "0", "session": f"other-{number}"})
    cookie = "tell(page=browser_navigate(SITE, 'body'))"
    page = told(post(client, site, cookie, session="a"))["page"]
    assert page["elements"][0]["text"] == "cookie: user=ann"
    look = "tell(why=failure(browser_snapshot))"
    assert "was copied" in told(post(client, site, look, session="b", fork_from="a"))["why"]

    # Two runs at once take turns with the one browser that there may be.
    count = "browser_navigate(SITE); import time; time.sleep(0.3)"
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(post, client, site, count) for _ in range(2)]
        most = 0
        while not all(it.done() for it in runs):
            time.sleep(0.01)
            most = max(most, len(list(browser_folder.glob("toolcell-browser-*"))))
    assert most == 1 and [it.result()["status"] for it in runs] == ["success"] * 2
    assert "another run needed one" in told(post(client, site, look, session="a"))["why"]

    page = told(post(client, site, cookie, session="a"))["page"]
    assert page["elements"][0]["text"] == "cookie: None"
    assert "without the cookies" in page["warnings"][0]
    client.delete("/v1/sessions/a").raise_for_status()
    eventually(lambda: is_clean(browser_folder))


def test_a_hostile_page_is_bounded_and_can_be_left(site, home):
    (home / "config.toml").write_text("effects.browser_get_images.timeout = '1s'")
    code = """
evaluate = lambda expression: browser_console(expression=expression)
browser_navigate(SITE)
evaluate("for (let n = 0; n < 600; n++) console.log('x'.repeat(n == 599 ? 1e5 : 1))")
console = browser_console()
tell(console=[console["total_messages"], len(console["console_messages"])])
tell(longest=len(console["console_messages"][-1]["text"]))
tell(large=failure(evaluate, "'x'.repeat(9e6)"), huge=failure(evaluate, "'x'.repeat(7e7)"))
evaluate("document.title = 'ab'.repeat(1e6); 0")
cut = browser_extract("title")
tell(cut=[cut["truncated"], len(cut["elements"][0]["text"])])
browser_navigate(SITE)
evaluate("setTimeout(() => { for (;;); }, 1000); 0")
while "no failure" in (hung := failure(browser_get_images)):
    pass
tell(hung=hung, left=browser_navigate(SITE + "/next")["title"])
eat = "window.all = []; setInterval(() => all.length < 20 && all.push(new Uint8Array(5e7).fill(1)))"
tell(eaten=failure(evaluate, eat + "; new Promise(() => {})"), after=failure(browser_snapshot))
"""
    result = run(site.script(code), *site.flags, "--browser-memory=900MiB")
    seen = told(result)
    assert seen["console"] == [600, 500] and seen["longest"] < 5000
    assert "too large" in seen["large"] and "too large" in seen["huge"]
    assert seen["cut"][0] and seen["cut"][1] <= 1e6 and "was cut" in result["warning"]
    assert "no answer" in seen["hung"] and seen["left"] == "/next"
    assert "--browser-memory" in seen["eaten"] and "--browser-memory" in seen["after"]


def test_an_approval_names_the_element_and_never_lands_on_a_new_browser(site):
    code = site.script("browser_navigate(SITE + '/form.html'); browser_click(ref('Send'))")
    flags = [*site.flags, "--ask=browser_click,http_request"]
    pending = run(code, *flags)
    shown = pending["approval"]["arguments"]
    assert (shown["page"], shown["element"]) == (f"{site.url}/form.html", 'button "Send"')
    assert "cannot go on" in pending["hint"]
    approve = ["toolcell", "runs", "approve", "last"]
    once = subprocess.run(approve, capture_output=True, text=True)
    assert once.returncode == 125 and "add --for always" in once.stderr
    approved = subprocess.run([*approve, "--for=always"], capture_output=True, text=True)
    assert approved.returncode == 0 and "approval stands, so run the script" in approved.stderr
    assert site.paths("POST") == []

    # The standing approval holds for that element on that page, and for the request that it sends.
    assert run(code.replace("form.html", "form.html?2"), *flags)["status"] == "pending_approval"
    assert run(code, *flags)["status"] == "success" and site.paths("POST") == ["/order"]


def test_a_resumed_run_repeats_no_click_and_is_told_that_its_page_is_gone(site):
    code = """
browser_navigate(SITE + "/form.html")
browser_click(ref("Send"))
http_request(SITE + "/other")
tell(why=failure(browser_press, "Enter"))
"""
    rule = f'\n[[rule]]\naction = "ask"\ntool = "http_request"\nwhen.url = "{site.url}/other"\n'
    Path("rules.toml").write_text(rule)
    assert (
        run(site.script(code), *site.flags, "--config=rules.toml")["status"] == "pending_approval"
    )
    assert "stopped and resumed" in told(command("runs", "approve", "last"))["why"]
    assert site.paths("POST") == ["/order"]


def test_python_takes_the_browser_s_options_and_a_failed_write_is_not_repeated(site, home):
    (home / "config.toml").write_text("effects.browser_console.retries = 3")
    code = """
browser_navigate(SITE)
try:
    browser_console(expression="fetch('/paid', {method: 'POST'}).then(() => null.x)")
except ToolError as error:
    print(error.details["outcome"])
"""
    options = {"allow_host": [site.host], "browser_sandbox": not SANDBOX, "max_browsers": 1}
    with toolcell.Cell.from_config(home / "config.toml", **options) as cell:
        result = cell.run(site.script(code))
    assert result.output == "unknown\n" and site.paths("POST") == ["/paid"]
    assert ("without its sandbox" in result.warning) == bool(SANDBOX)
