"""Files, images and values, through the Python package, HTTP and MCP."""

import base64
import datetime
import decimal
import io
import json
import subprocess
from pathlib import Path

import pytest
import toolcell
from conftest import run
from mcp import Client
from test_http import execute
from test_mcp_server import stdio

CHART = "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nplt.show()\n"
PNG = b"\x89PNG"
VALUES = [
    b"\x00\xff",
    datetime.date(2024, 2, 29),
    datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC),
    datetime.time(1, 2),
    decimal.Decimal("0.10"),
    2**64 + 1,
    -(10**5000),
    {"nested": [b"x", 2**200, None, 1.5]},
    {"$toolcell": "is only a key"},
]


def test_files_in_every_form():
    Path("host.csv").write_bytes(b"\xef\xbb\xbfa\r\n")
    cell = toolcell.Cell()
    files = {"a": b"\xff", "b/c.txt": "é", "d": Path("host.csv"), "e": io.BytesIO(b"e")}
    result = cell.run(f"[open(name, 'rb').read() for name in {list(files)}]", files=files)
    assert result.value == [b"\xff", "é".encode(), b"\xef\xbb\xbfa\r\n", b"e"]
    assert result.files == []
    result = cell.run("open('host.csv', 'a').write('b')", files=[Path("host.csv")])
    assert result.files == [{"path": "host.csv", "size": 7, "mime": "text/csv"}]
    assert result.files[0].read() == Path("host.csv").read_bytes() + b"b"
    assert cell.run("open('f').read()", files={"f": "host.csv"}).value == "host.csv"


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"../up": ""}, "../up"),
        ({"/etc/passwd": ""}, "/etc/passwd"),
        ({"a": "", "a/b": ""}, "a"),
        ({"a": 7}, "a"),
        ({str(n): "" for n in range(1001)}, "1000"),
        (["host.csv"], "Path"),
    ],
)
def test_bad_files_are_refused_by_name(files, cause):
    result = toolcell.Cell().run("print('ran')", files=files)
    assert (result.status, result.output) == ("error", "") and cause in result.error


def test_a_file_past_the_limit_is_listed_and_explained():
    code = "open('big', 'wb').write(bytes(65 << 20)); open('small', 'w').write('x');"
    result = toolcell.Cell().run(code)
    big, small = result.files
    assert (big.size, small.read()) == (65 << 20, b"x") and "big" in result.warning
    with pytest.raises(OSError, match="not kept"):
        big.read()


def test_charts_become_images():
    cell = toolcell.Cell()
    result = cell.run(CHART + "from PIL import Image\ndisplay(Image.new('RGB', (5000, 10)))")
    assert [(image.mime, image.read()[:4]) for image in result.images] == [("image/png", PNG)] * 2
    assert result.images[1].read()[16:20] == (2000).to_bytes(4, "big")
    assert result.files == [] and len(str(result)) < 100
    assert result._repr_html_().count("<img") == 2
    many = cell.run("from PIL import Image\nfor _ in range(12): Image.new('L', (1, 1)).show()")
    assert len(many.images) == 10 and "10" in many.warning


@pytest.mark.parametrize("backend", ["wasi", "local"])
def test_values_keep_their_types_in_every_direction(backend):
    received = []

    def echo(value):
        received.append(value)
        return value

    cell = toolcell.Cell([echo], backend=backend)
    result = cell.run("from host_tools import echo\n[echo(x) for x in xs]", inputs={"xs": VALUES})
    assert result.status == "success", result
    assert result.value == received == VALUES
    assert list(map(type, result.value)) == list(map(type, VALUES))


def test_typed_tools_take_bytes_dates_and_decimals():
    def book(day: datetime.date, price: decimal.Decimal, scan: bytes, number: int) -> bytes:
        return f"{day:%A} {price * 2} {number + 1} ".encode() + scan

    code = """
import datetime, decimal, host_tools
host_tools.book(datetime.date(2024, 2, 29), decimal.Decimal('0.10'), b'\\xff', 2**70)
"""
    assert toolcell.Cell([book]).run(code).value == b"Thursday 0.20 %d \xff" % (2**70 + 1)


def test_values_on_the_command_line():
    flags = ["--var", "x=1", "--var", "name=ada", "--var", f"big={2**70}"]
    result = run("import datetime; [x + 1, name, big + 1, datetime.date(2024, 1, 2)]", *flags)
    assert result["value"] == [2, "ada", 2**70 + 1, "2024-01-02"]
    assert run("object()")["value_text"].startswith("<object")
    assert run("const y = x + 1; ({y, b: big > 1})", "--lang=js", *flags)["value"] == {
        "y": 2,
        "b": True,
    }
    assert subprocess.check_output(["toolcell", "run", "-c", "'a' * 2"], text=True) == "'aa'\n"


def test_a_secret_is_masked_in_a_value(monkeypatch):
    monkeypatch.setenv("PIN", "hunter2-hunter2")
    result = run("import os; pin = os.environ['PIN']; {pin: pin.encode()}", "--secret", "PIN")
    assert result["value"] == {"[secret:PIN]": base64.b64encode(b"[secret:PIN]").decode()}
    assert "hunter2" not in json.dumps(result)


def test_missing_numbers_do_not_cost_the_rest_of_a_value():
    code = "import numpy as np, pandas as pd; [np.array([np.nan, 1]), pd.NaT, float('inf')]"
    assert run(code)["value"] == [[None, 1], None, None]
    infinite = toolcell.Cell().run("[x * 2]", inputs={"x": float("-inf")})
    assert infinite.value == [float("-inf")]
    assert run("{1: 'a', '1': 'b'}")["value"] is None


def test_output_is_streamed_before_the_script_ends():
    printed, errors = [], []

    def seen() -> str:
        return "".join(printed)

    code = """
import sys, time
from host_tools import seen
print('early', flush=True)
while not seen(): time.sleep(0.01)
print('note', file=sys.stderr)
"""
    cell = toolcell.Cell([seen], max_tool_calls=5000)
    result = cell.run(code, on_stdout=printed.append, on_stderr=errors.append)
    assert ("".join(printed), "".join(errors)) == ("early\n", "note\n")
    assert str(result) == "early\nstderr: note\n"


def test_a_download_cannot_run_in_the_page(serve):
    api = serve()
    page = b"<script>alert(1)</script>\xff"
    files = {"in": base64.b64encode(page).decode()}
    code = "import os, shutil; os.mkdir('a b'); shutil.copy('in', 'a b/é \"#.html')"
    result = execute(api, code, files=files).json()
    route = f"/v1/runs/{result['run_id']}/files/"
    download = api.get(route + "a%20b/%C3%A9%20%22%23.html")
    assert download.content == page
    assert download.headers["content-disposition"].startswith("attachment")
    assert "sandbox" in download.headers["content-security-policy"]
    assert download.headers["x-content-type-options"] == "nosniff"
    assert api.get(download.url, headers={"Authorization": ""}).status_code == 401
    assert [api.get(route + path).status_code for path in ["in", "..%2Fx"]] == [404, 404]
    refused = execute(api, "1", files={"a": "not base64!"})
    assert refused.status_code == 400 and "base64" in refused.text


@pytest.mark.anyio
async def test_mcp_gives_images_as_blocks_and_files_as_resources():
    async with Client(stdio()) as client:
        answer = await client.call_tool("execute_code", {"code": CHART + "plt.savefig('c.png')"})
        _, image = answer.content
        assert (image.mime_type, base64.b64decode(image.data)[:4]) == ("image/png", PNG)
        run_id = answer.meta["toolcell/result"]["run_id"]
        [saved] = (await client.read_resource(f"toolcell://runs/{run_id}/files/c.png")).contents
        content = base64.b64decode(saved.blob)
        assert content[:4] == PNG and len(content) > 10_000, "the chart is not blank"
