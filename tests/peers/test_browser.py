"""What the browser tools do, on a real Chromium."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import toolcell
from browser_rig import SANDBOX, STOCK_PAGES, stock_rows, told
from conftest import HERE, command, output, run
from scripted_model import call, steps


def test_one_script_walks_fifty_pages_and_prints_one_table(site):
    example = HERE.parents[1] / "examples/walk_pages.py"
    words = ["toolcell", "run", "--json", example, *site.flags, "--", f"{site.url}/stock/1"]
    result = json.loads(subprocess.run(words, capture_output=True).stdout)
    rows = [row for page in range(1, STOCK_PAGES + 1) for row in stock_rows(page)]
    low = [row for row in rows if int(row[2]) < 3]
    assert result["status"] == "success", result
    *table, total = result["output"].splitlines()
    assert [line.split() for line in table] == [["Product", "Price", "Stock"], *low]
    assert total == f"{len(low)} products on 50 pages"
    assert result["tool_calls_made"] == 50
    assert "refused" not in result.get("warning", "")


def test_reading_a_page(site):
    code = """
tell(opened=browser_navigate(SITE + "/form.html"), full=browser_snapshot(full=True))
tell(cut=browser_snapshot(True, 200), console=browser_console(), images=browser_get_images())
tell(table=browser_extract("table"), deep=browser_extract(".deep"), body=browser_extract())
tell(fields=browser_extract("[name=name], [name=gift], a"), bad=failure(browser_extract, "a["))
tell(scrolls=[browser_scroll(way)["moved"] for way in ["up", "down", "up"]])
tell(png=browser_vision("?", as_base64=True)["png_base64"][:32], shown=browser_vision("What?"))
tell(missing=browser_navigate(SITE + "/status?code=404&body=Gone"), back=browser_back())
tell(start=failure(browser_back), empty=failure(browser_navigate, SITE + "/status?code=500"))
tell(after=failure(browser_snapshot))
late = "/status?code=200&body=<script>setTimeout(() => location = '/stock/2', 300)</script>"
tell(late=browser_navigate(SITE + late, "td", wait=20))
"""
    result = run(site.script(code), *site.flags, "--max-writes=0")
    seen = told(result)
    opened, full = seen["opened"], seen["full"]["snapshot"]
    assert (opened["success"], opened["title"], opened["status"]) == (True, "Order", 200)
    assert opened["url"] == f"{site.url}/form.html" and not opened["truncated"]
    short = opened["snapshot"]
    assert short.startswith('- heading "New order" [level=1]\n- textbox "Name" [ref=e1]: "old"\n')
    assert opened["element_count"] == short.count("[ref=")
    for place in ["open shadow", "closed shadow", "near frame", "far frame"]:
        assert f'button "In {place}" [ref=' in short
    assert "Plain words" not in short and '- text "Plain words here."' in full
    assert "Half an emoji: \ufffd" in full and "Hidden" not in full
    assert '- textbox "Name" [ref=e1]' in full
    assert seen["cut"]["truncated"] and "[cut at 200 characters" in seen["cut"]["snapshot"]

    [message], [error] = seen["console"]["console_messages"], seen["console"]["js_errors"]
    assert message == {"type": "warning", "text": "loaded {a: 1} [2]", "source": "console"}
    assert "missing is not defined" in error["message"]
    dot = {"src": f"{site.url}/dot.svg", "alt": "A dot", "width": 3, "height": 2}
    assert (seen["images"]["images"], seen["images"]["count"]) == ([dot], 1)
    assert seen["table"]["elements"][0]["rows"] == [["a", "b", "b"], ["a", "c", "d"]]
    assert [(it["text"], "frame" in it) for it in seen["deep"]["elements"]] == [
        ("In open shadow", False),
        ("In near frame", True),
        ("In far frame", True),
    ]
    body = seen["body"]["elements"][0]["text"]
    assert "Plain words here." in body and "In open shadow" in body
    assert "Hidden" not in body and "attachShadow" not in body
    name, gift, link = seen["fields"]["elements"]
    assert (name["value"], gift["value"], link["url"]) == ("old", False, f"{site.url}/stock/1")
    assert "is no CSS selector" in seen["bad"]
    assert seen["scrolls"] == [False, True, True]

    assert base64.b64decode(seen["png"])[16:24] == bytes.fromhex("00000500 00000320")
    assert [image["mime"] for image in result["images"]] == ["image/png"]
    assert seen["shown"] == {"success": True, "url": opened["url"], "question": "What?"}
    assert (seen["missing"]["status"], seen["back"]["url"]) == (404, opened["url"])
    assert "no earlier page" in seen["start"] and "status 500" in seen["empty"]
    assert "could not be loaded" in seen["after"]
    assert (seen["late"]["title"], seen["late"]["elements"][0]["text"]) == ("Stock", "item-20")


def test_acting_on_a_page(site):
    code = """
browser_navigate(SITE + "/form.html")
logged()
for place in ["open shadow", "closed shadow", "near frame", "far frame"]:
    browser_click(ref(f"In {place}"))
browser_type(ref("Field far"), "x")
browser_press("y")
browser_click(ref("Looks like text", full=True))
tell(clicks=logged())
tell(asked=browser_click(ref("Ask")), agreed=browser_click(ref("Ask"), True), answers=logged())
tell(nagged=browser_click(ref("Nag")), chooser=browser_click(ref("Upload")))
browser_click(ref("Print"))
vanishing = ref("Vanish")
browser_click(vanishing)
tell(gone=failure(browser_click, vanishing), unknown=failure(browser_click, "e9999"))
tell(locked=failure(browser_click, ref("Locked")), under=failure(browser_click, ref("Under")))
tell(no_field=failure(browser_type, ref("Ask"), "x"), no_key=failure(browser_press, "Entr"))
tell(no_option=failure(browser_type, ref("Size"), "Huge"), code=browser_type(ref("Code"), "abc"))
name = ref("Name")
tell(popup=browser_click(ref("Popup")), elsewhere=failure(browser_click, name), back=browser_back())
browser_type(ref("Note"), "second")
tell(note=browser_console(expression="Promise.resolve([document.querySelector('[contenteditable]').innerText])"))
tell(thrown=failure(browser_console, "null.x"))
browser_type(ref("Size"), "Large")
browser_type(ref("Day"), "2030-01-02")
browser_click(ref("Gift"))
tell(typed=browser_type("@" + name, "Zoë!"))
browser_press("Backspace")
tell(sent=browser_press("Enter"), stale=failure(browser_click, name))
"""
    result = run(site.script(code), *site.flags)
    seen = told(result)
    assert seen["clicks"] == ["open", "closed", "near", "far", "far x", "far xy", "plain div"]
    assert seen["asked"]["dialogs"] == [{"type": "confirm", "message": "Sure?", "accepted": False}]
    assert seen["answers"] == ["answer false", "answer true"] and "Cancel" in result["warning"]
    assert "kept opening dialogs" in seen["nagged"]["warnings"][0]
    assert seen["chooser"]["refused"][0]["url"] == "a file chooser"
    assert all("is stale" in seen[name] for name in ["gone", "elsewhere", "stale"])
    assert "no snapshot of this browser has" in seen["unknown"]
    assert "is disabled" in seen["locked"] and 'covered by <div> "Banner"' in seen["under"]
    assert "no field" in seen["no_field"] and "ArrowDown" in seen["no_key"]
    assert '["Small","Large"]' in seen["no_option"]
    assert "does not hold exactly" in seen["code"]["warnings"][0]
    assert seen["popup"]["url"] == f"{site.url}/stock/1"
    assert seen["back"]["url"] == f"{site.url}/form.html"
    assert (seen["note"]["result"], seen["note"]["result_type"]) == (["second"], "list")
    assert "TypeError" in seen["thrown"] and seen["typed"]["typed"] == "Zoë!"
    assert seen["sent"]["url"] == f"{site.url}/order"
    posts = [body for method, _, body, _ in site.requests if method == "POST"]
    assert posts == ["name=Zo%C3%AB&size=l&day=2030-01-02&gift=on"]


def test_hermes_scripts_get_failures_as_results_and_gathered_calls_keep_their_pages(site):
    code = """
import asyncio, hermes_tools as hermes
tell(early=hermes.browser_snapshot(), opened=hermes.browser_navigate(SITE + "/form.html"))
tell(clicked=hermes.browser_click("@e1"), value=hermes.browser_console(expression="1 + 1"))
async def gather():
    return await asyncio.gather(*(browser_navigate.aio(f"{SITE}/{n}", "title") for n in range(5)))
tell(titles=[page["elements"][0]["text"] for page in asyncio.run(gather())])
"""
    seen = told(run(site.script(code), *site.flags))
    assert seen["early"]["success"] is False and "browser_navigate" in seen["early"]["error"]
    assert {"success", "url", "title", "snapshot", "element_count"} <= set(seen["opened"])
    assert (seen["clicked"]["clicked"], seen["value"]["result"]) == ("@e1", 2)
    assert seen["titles"] == [f"/{n}" for n in range(5)]


def test_a_cell_that_does_not_ask_for_the_browser_spends_nothing_on_it(site):
    def description(**options):
        with toolcell.Cell(allow_host=["example.com"], **options) as cell:
            return json.dumps(cell.tool_definition())

    assert description() == description(browser=False) and "browser" not in description()
    assert "browser_navigate(url" in description(browser=True)
    assert "browser_navigate(url" in description(only_tools=["browser"])
    search = "import host_tools; print([it['name'] for it in host_tools.search('browser click')])"
    assert "browser_click" in output(search, *site.flags, "--chromium=/no/such/program")
    assert output(search, *site.flags, "--browser=false") == "[]\n"
    assert "--allow-host" in run("from host_tools import browser_navigate")["hint"]


def test_the_agent_keeps_its_page_between_direct_calls_and_sees_screenshots(site, model):
    prompt = steps(
        call("browser_navigate", url=f"{site.url}/form.html"),
        {"text": "", "calls": [["browser_type", {"ref": "e1", "text": "Ann"}]]},
        call("browser_press", key="Enter"),
        call("browser_vision", question="Sent?"),
    )
    command("agent", prompt, "--mode=direct", "--browser", *model.flags, *site.flags)
    assert "browser_click" in [it["function"]["name"] for it in model.requests[0]["tools"]]
    assert [body[:9] for method, _, body, _ in site.requests if method == "POST"] == ["name=Ann&"]
    assert "data:image/png;base64," in json.dumps(model.requests[-1]["messages"])

    command("agent", "Hello", "--mode=direct", *model.flags, *site.flags)
    assert "browser" not in json.dumps(model.requests[-1])


def test_a_missing_chromium_is_named_in_a_run_and_by_doctor(site, tmp_path):
    code = site.script("browser_navigate(SITE)")
    missing = "--chromium=/no/such/program"
    assert "/no/such/program is no program" in run(code, *site.flags, missing)["error"]
    finding = command("doctor", missing, code=1)[-1]
    assert not finding["works"] and "is no program" in finding["problem"]

    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho lacks libnss3 >&2\n")
    broken.chmod(0o755)
    assert "lacks libnss3" in run(code, *site.flags, f"--chromium={broken}")["error"]

    finding = command("doctor", "--browser", *SANDBOX)[-1]
    assert finding["works"] and "Chrome/" in finding["browser"]
    if SANDBOX:
        assert "without its sandbox" in finding["advice"][-1]
        assert "--browser-sandbox=false" in run(code, f"--allow-host={site.host}")["error"]
    assert site.connections == 0


def test_a_password_is_typed_but_never_shown(site, monkeypatch):
    code = """
import os
field = "<input type=password aria-label=Key oninput=this.setAttribute('value',this.value)>"
browser_navigate(SITE + "/status?code=200&body=" + field)
tell(typed=browser_type(ref("Key"), os.environ["PASSWORD"])["typed"], page=browser_snapshot(True))
tell(field=browser_extract("input"))
tell(length=browser_console(expression="document.querySelector('input').value.length")["result"])
"""
    monkeypatch.setenv("PASSWORD", password := "correct-horse")
    result = run(site.script(code), *site.flags, "--env=PASSWORD")
    assert (told(result)["typed"], told(result)["length"]) == ("[password]", len(password))
    assert password not in result["output"]

    for flags in [[], ["--ask=browser_type"]]:
        result = run(site.script(code), *site.flags, "--secret=PASSWORD", *flags)
        shown = subprocess.check_output(["toolcell", "runs", "show", "last"], text=True)
        assert "[secret:PASSWORD]" in shown and password not in shown + json.dumps(result)
    assert result["approval"]["arguments"]["text"] == "[secret:PASSWORD]"


def test_a_wait_that_runs_out_and_a_date_in_another_format_are_explained(site):
    code = """
tell(opened=browser_navigate(SITE + "/form.html", "#never", wait=0.1))
tell(waited=browser_extract("#never", wait=0.1), at_once=browser_extract("#never"))
tell(date=failure(browser_type, ref("Day"), "01/02/2030"))
"""
    seen = told(run(site.script(code), *site.flags))
    warning = "A wait of 0.1 s ran out with no match for #never"
    assert warning in seen["opened"]["warnings"] and seen["waited"]["warnings"] == [warning]
    assert "warnings" not in seen["at_once"] and "ISO format, such as 2030-01-31" in seen["date"]


def test_an_endless_expression_and_a_silent_server_time_out(site):
    codes = [
        'browser_navigate(SITE); tell(failed=failure(browser_console, "while (1) {}"))',
        'tell(failed=failure(browser_navigate, SITE + "/hang"))',
    ]
    with ThreadPoolExecutor() as pool:
        endless, silent = pool.map(lambda code: told(run(site.script(code), *site.flags)), codes)
    assert endless["failed"] == "the expression timed out after 20s"
    assert "did not answer within 30s; check that its server is up" in silent["failed"]


def test_asking_for_the_browser_without_a_host_gets_the_remedy():
    words = ["toolcell", "run", "--browser", "-c", "0"]
    assert "add --allow-host" in subprocess.run(words, capture_output=True, text=True).stderr
