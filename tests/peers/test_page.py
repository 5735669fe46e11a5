"""The runs page, in headless Chromium. With SCREENSHOTS set to a folder, it keeps pictures there."""

import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import APPROVER, eventually, paid
from playwright.sync_api import expect, sync_playwright
from test_http import execute

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SCRIPT = f"""# Pay {MARKUP}
import asyncio
from host_tools import pay, read_file, write_file

await asyncio.gather(*(pay.aio(name) for name in ["ada", "bob", "cy"]))
write_file("paid.csv", read_file("paid.csv")["content"].replace("no", {MARKUP!r}))
print({MARKUP!r})
pay({MARKUP!r} + "\\u202e", 9007199254740993)
print("all paid")
"""


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "this test needs chromium"
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        page, faults = browser.new_page(viewport={"width": 1280, "height": 1100}), []
        expect.set_options(timeout=60_000)
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("pageerror", faults.append)
        yield page
        browser.close()
        assert faults == []


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def sign_in(page, authorization):
    page.get_by_label("Token").fill(authorization.split()[1])
    page.get_by_role("button", name="Sign in").click()


def test_a_run_is_shown_as_text_and_approved(serve, bank, page):
    Path("work").mkdir()
    Path("work/paid.csv").write_text("name,paid\nada,no\n")
    api = serve("--workspace", "work", "--write")
    execute(api, "1 / 0")
    denied = execute(api, "from host_tools import pay; pay('eve', 999)").json()["run_id"]
    execute(api, SCRIPT)

    assert page.goto(str(api.base_url)).status == 401
    sign_in(page, "Bearer wrong")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    expect(page.locator("nav a")).to_have_count(0)
    sign_in(page, api.headers["Authorization"])
    expect(page.locator("nav a")).to_have_count(3)
    expect(page.locator(".call")).to_have_count(6)
    expect(page.locator(".diff .added")).to_have_text(f"+ada,{MARKUP}")
    expect(page.locator(".question")).to_contain_text(f'{MARKUP}\\u{{202e}}"')
    expect(page.locator(".question")).to_contain_text("9007199254740993")
    expect(page.locator(".receipt")).to_contain_text("Files changed1")
    assert page.locator("img, b").count() == 0
    photograph(page, "pending")

    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("approval token")
    assert len(paid()) == 3
    sign_in(page, APPROVER["Authorization"])
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("article .status").first).to_have_text("success")
    assert len(paid()) == 4

    page.locator(f"nav a[href$='{denied}']").click()
    page.get_by_role("button", name="Deny").click()
    expect(page.locator("article")).to_contain_text("was denied")
    assert len(paid()) == 4
    page.set_viewport_size({"width": 420, "height": 900})
    page.emulate_media(color_scheme="dark")
    photograph(page, "denied")


def test_a_dry_run_is_applied_and_held_changes_are_shown_as_a_diff(serve, page):
    Path("work").mkdir()
    notes = Path("work/notes.txt")
    notes.write_text("one\n")
    api = serve("--workspace", "work", "--write", "--ask", "write_file")
    code = "import host_tools; host_tools.read_file('notes.txt'); open('notes.txt', 'a').write('two\\n')"
    execute(api, code, dry_run=True)

    page.goto(str(api.base_url))
    sign_in(page, api.headers["Authorization"])
    expect(page.locator("nav a .faint")).to_contain_text(re.compile("· 1 call$"))
    expect(page.locator(".diff .added")).to_have_text("+two")
    photograph(page, "dry-run")
    apply = page.get_by_role("button", name="Apply")
    apply.click()
    expect(page.get_by_role("alert")).to_contain_text("approval token")
    assert notes.read_text() == "one\n"
    sign_in(page, APPROVER["Authorization"])
    apply.click()
    expect(page.locator("article .status").first).to_have_text("success, applied")
    expect(apply).to_have_count(0)
    assert notes.read_text() == "one\ntwo\n"

    held = execute(api, f"print({MARKUP!r}, file=open('index.html', 'w'))").json()["run_id"]
    page.locator(f"nav a[href$='{held}']").click()
    expect(page.locator(".question .diff .added")).to_have_text(f"+{MARKUP}")
    assert page.locator("img, b").count() == 0 and not Path("work/index.html").exists()
    expect(page.locator(".diff")).to_have_count(1)
    photograph(page, "held")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("article .status").first).to_have_text("success")
    assert Path("work/index.html").read_text() == f"{MARKUP}\n"


def test_a_run_is_resumed_and_then_undone_after_a_preview(serve, bank, home, page):
    Path("work").mkdir()
    notes = Path("work/notes.txt")
    notes.write_text(f"{MARKUP}\n")
    with (home / "config.toml").open("a") as config:
        config.write("[tool.wire]\ncommand = ['sh', '-c', 'touch wired; sleep 60']\n")
    api = serve("--workspace", "work", "--write")
    code = f"""from host_tools import pay, wire
open("notes.txt", "w").write("new\\n")
pay({MARKUP!r})
print("wired", wire())
"""
    with api.stream("POST", "/v1/execute", json={"code": code, "stream": True}):
        eventually(Path("wired").exists)
        api.process.kill()
        api.process.wait()
    api = serve("--workspace", "work", "--write")

    page.goto(str(api.base_url))
    sign_in(page, APPROVER["Authorization"])
    status = page.locator("article .status").first
    expect(status).to_have_text("crashed")
    resume = page.get_by_role("button", name="Resume")
    page.get_by_label("Outcome of call 2").select_option("done")
    page.get_by_label("Result of call 2").fill("9007199254740993")
    photograph(page, "crashed")
    resume.click()
    expect(status).to_have_text("success")
    expect(page.locator("article")).to_contain_text("wired 9007199254740993")
    expect(resume).to_have_count(0)
    assert len(paid()) == 1

    undo = page.get_by_role("button", name="Undo", exact=True)
    undo.click()
    expect(page.locator(".preview .diff .added")).to_have_text(f"+{MARKUP}")
    expect(page.locator(".preview")).to_contain_text("call 1: refund")
    assert page.locator("img, b").count() == 0
    photograph(page, "undo-preview")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".preview")).to_have_count(0)
    assert notes.read_text() == "new\n" and not Path("refunded").exists()

    undo.click()
    page.get_by_role("button", name="Confirm undo").click()
    expect(page.get_by_role("alert")).to_contain_text("Restored 1 path and compensated 1 write.")
    expect(page.get_by_role("alert")).to_contain_text("Not undone: call 2, wire")
    expect(status).to_have_text("success, partly undone")
    assert notes.read_text() == f"{MARKUP}\n" and MARKUP in Path("refunded").read_text()


def test_a_chart_and_a_file_are_shown_and_runs_are_searched(serve, page):
    api = serve()
    execute(api, "print('unrelated')")
    chart = "import matplotlib.pyplot as plt\n# Chart the sales\nplt.bar('ab', 1); plt.show()\n"
    execute(api, chart + f"open('report.html', 'w').write({MARKUP!r})\n{MARKUP!r}")
    page.goto(str(api.base_url))
    sign_in(page, api.headers["Authorization"])
    expect(page.locator("img")).to_have_js_property("complete", True)
    assert page.locator("img").evaluate("image => image.naturalWidth") > 400
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_text() == MARKUP
    assert page.locator("b").count() == 0
    photograph(page, "chart")
    page.get_by_role("searchbox").fill("unrelated")
    expect(page.locator("nav a")).to_have_count(1)
