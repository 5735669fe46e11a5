"""The HTTP API, through an ordinary client and against its OpenAPI file."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import openapi_spec_validator
from conftest import APPROVER, eventually
from prometheus_client.openmetrics.parser import text_string_to_metric_families

FOREVER = "import time; print('begun'); time.sleep(600)"


def execute(api, code, **more):
    return api.post("/v1/execute", json={"code": code, **more})


def runs(api, state):
    return [run for run in api.get("/v1/runs").json()["runs"] if run["state"] == state]


def events(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line[7:]
        elif line.startswith("data: "):
            yield name, json.loads(line[6:])


def test_answers_match_the_openapi_file(serve):
    api = serve()
    spec = api.get("/openapi.json").json()
    openapi_spec_validator.validate(spec)

    def checked(method, route, path=None, **options):
        response = api.request(method, path or route, **options)
        described = spec["paths"][route][method]["responses"][str(response.status_code)]
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(response.json(), {**schema, "components": spec["components"]})
        return response.json()

    request = {
        "code": "import sys; print(input(), sys.argv[1])",
        "input": "é",
        "args": ["x"],
        "session": "a/b",
    }
    result = checked("post", "/v1/execute", json=request)
    assert result["output"] == "é x\n"
    assert result.keys() <= spec["components"]["schemas"]["Result"]["properties"].keys()
    assert checked("get", "/v1/runs")["runs"][0]["status"] == "success"
    assert checked("get", "/v1/runs/{id}", f"/v1/runs/{result['run_id']}")["result"] == result
    assert checked("get", "/v1/tools", "/v1/tools?query=patch")["tools"][0]["name"] == "patch"
    assert checked("get", "/v1/tools/{name}", "/v1/tools/read_file")["effect"] == "read"
    assert checked("get", "/v1/sessions")["sessions"][0]["name"] == "a/b"
    checked("post", "/v1/sessions/{name}/fork", "/v1/sessions/a%2Fb/fork", json={"as": "c"})
    assert checked("post", "/v1/check", json={"code": "len(1)"})["warnings"]
    assert checked("post", "/run_code", json={"code": "", "language": "python"})["run_result"]
    assert [api.delete("/v1/sessions/a%2Fb").status_code for _ in range(2)] == [204, 404]
    assert checked("get", "/health") == {"status": "ok"}

    families = text_string_to_metric_families(api.get("/metrics").text)
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert samples["toolcell_runs_total", "success"] == 2


def test_only_the_token_and_our_own_origin_get_in(serve):
    api = serve("--host-name", "cell.test", token="")
    for path in ["/v1/tools", "/v1/runs", "/metrics", "/mcp", "/openapi.json"]:
        assert api.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert api.get(path, headers={"Authorization": "Bearer"}).status_code == 401
    assert api.get("/health", headers={"Authorization": ""}).status_code == 200
    for headers, status in [
        ({}, 200),
        ({"Host": "cell.test"}, 200),
        ({"Origin": str(api.base_url).rstrip("/")}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert api.get("/v1/tools", headers=headers).status_code == status, headers


def test_requests_tighten_and_never_widen(serve, tmp_path):
    (tmp_path / "w").mkdir()
    api = serve("--timeout", "60", "--workspace", "w", "--write", "--tools", "read_file,write_file")
    write = "import host_tools; host_tools.write_file('a', 'x')"
    for tighter in [{"write": False}, {"tools": []}, {"max_writes": 0}]:
        assert execute(api, write, **tighter).json()["status"] == "error"
    assert not (tmp_path / "w/a").exists()
    assert execute(api, write).json()["status"] == "success"
    assert execute(api, FOREVER, timeout="200ms").json()["limit"] == "time"
    assert execute(api, "bytes([1]) * 10**8", memory="64MB").json()["limit"] == "memory"
    for wider in [{"timeout": 61}, {"memory": "1GiB"}, {"network": True}, {"tools": ["patch"]}]:
        assert execute(api, "1", **wider).status_code == 403, wider
    for bad, cause in [
        ({"timout": 1}, "timout"),
        ({"timeout": -1}, "timeout"),
        ({"workspace": "/"}, "workspace"),
    ]:
        refused = execute(api, "1", **bad)
        assert refused.status_code == 400 and cause in refused.json()["error"]
    assert api.post("/v1/execute", content="{").status_code == 400
    assert execute(api, "#" * (16 << 20)).status_code == 413


def test_only_the_approver_applies_a_dry_run_and_never_over_an_edit(serve, bank):
    Path("work").mkdir()
    notes = Path("work/notes")
    notes.write_text("old")
    api = serve("--workspace", "work")
    code = (
        "import host_tools, uuid; open('notes', 'w').write(uuid.uuid4().hex); host_tools.pay('a')"
    )
    first, second = [execute(api, code, dry_run=True).json() for _ in range(2)]
    run = f"/v1/runs/{first['run_id']}"
    assert api.get(run).json()["can_apply"]
    assert api.post(f"{run}/apply").status_code == 403
    assert notes.read_text() == "old"

    report = api.post(f"{run}/apply", headers=APPROVER).json()
    assert report == {"run_id": first["run_id"], "applied": ["notes"], "not_called": ["pay"]}
    schemas = api.get("/openapi.json").json()["components"]["schemas"]
    jsonschema.validate(report, schemas["Applied"])
    applied = notes.read_text()
    assert f"+{applied}" in first["preview"]["diff"] and not Path("paid").exists()
    shown = api.get(run).json()
    assert (shown["applied"], shown["can_apply"]) == (True, False)

    for run_id, status in [(first["run_id"], 409), (second["run_id"], 409), ("unknown", 404)]:
        assert api.post(f"/v1/runs/{run_id}/apply", headers=APPROVER).status_code == status
    assert notes.read_text() == applied

    report = api.post(f"{run}/undo", headers=APPROVER).json()
    jsonschema.validate(report, {**schemas["UndoReport"], "components": {"schemas": schemas}})
    assert report["restored"] == ["notes"] and notes.read_text() == "old"


def test_output_streams_and_a_run_can_be_cancelled(serve):
    api = serve()
    with api.stream("POST", "/v1/execute", json={"code": FOREVER, "stream": True}) as response:
        stream = events(response)
        run_id = next(stream)[1]["run_id"]
        assert next(stream)[1]["text"].startswith("begun")
        assert api.post(f"/v1/runs/{run_id}/cancel").status_code == 202
        name, result = list(stream)[-1]
    assert (name, result["status"], result["output"]) == ("result", "interrupted", "begun\n")

    with api.stream(
        "POST", "/v1/execute", json={"code": "print('é' * 200_000)", "stream": True}
    ) as response:
        assert (
            "".join(data["text"] for name, data in events(response) if name == "stdout")
            == "é" * 200_000 + "\n"
        )

    with api.stream("POST", "/v1/execute", json={"code": FOREVER, "stream": True}):
        eventually(lambda: runs(api, "running"))
    eventually(lambda: not runs(api, "running"))


def test_a_full_queue_answers_429_and_sigterm_drains_it(serve):
    api = serve("--jobs", "1", "--queue", "1", "--drain-timeout", "10m")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(execute, api, FOREVER)
        (running,) = eventually(lambda: runs(api, "running"))
        second = pool.submit(execute, api, "print('drained')")
        eventually(lambda: runs(api, "queued"))
        refused = execute(api, "1")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")

        api.process.send_signal(signal.SIGTERM)
        eventually(lambda: api.get("/health").status_code == 503)
        assert execute(api, "1").status_code == 503
        api.post(f"/v1/runs/{running['run_id']}/cancel")
        assert first.result().json()["status"] == "interrupted"
        assert second.result().json()["output"] == "drained\n"
    assert api.process.wait() == 0
