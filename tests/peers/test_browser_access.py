"""What a page can reach. Each refusal has a control, in which the same request arrives."""

import json
import select
import socket
import ssl
import subprocess

import pytest
from browser_rig import SANDBOX, Site, chromium_with, proxy_ports, told
from conftest import command, eventually, run

ESCAPES = """
start = SITE + "/escapes.html"
page = browser_navigate(start, "#tried", wait=20)
assert page["elements"], page
tell(refused=page.get("refused", []))
for label in ["Popup", "Download", "Link", "Form"]:
    tell(**{label: browser_click(ref(label))})
    if browser_console()["url"] != start:
        browser_back()
tell(evaluated=browser_console(expression=f"location = '{OTHER}/evaluated'"))
tell(redirected=failure(browser_navigate, f"{SITE}/away?to={OTHER}/redirected"))
tell(direct=failure(browser_navigate, OTHER + "/direct"))
"""
ROUTES = """style script image redirected_image frame far_frame object video beacon fetch events socket
    worker worker_socket shared_worker shared_worker_socket service_worker service_worker_socket
    popup download link form evaluated redirected direct""".split()


def url_rule(action, tool, pattern, argument="url"):
    return f'[[rule]]\naction = "{action}"\ntool = "{tool}"\nwhen.{argument} = "{pattern}"\n'


def test_every_way_out_of_a_page_arrives_if_the_host_is_allowed(site, other):
    result = run(site.script(ESCAPES), *site.flags, f"--allow-host={other.host}")
    assert told(result)["refused"] == []
    assert {f"/{route}" for route in ROUTES} - set(other.paths()) == set()
    for _, _, _, headers in site.requests + other.requests:
        assert not [name for name in headers if name.lower().startswith("proxy-")]


@pytest.mark.parametrize("barrier", ["allow-list", "address"])
def test_no_way_out_of_a_page_reaches_another_host(site, other, barrier):
    flags, reason = {
        "allow-list": ([], "is not an allowed host"),
        # Only the proxy knows of addresses, so this shows that it holds by itself.
        "address": ([f"--allow-host=*:{other.server_port}"], "is not a public address"),
    }[barrier]
    result = run(site.script(ESCAPES), *site.flags, *flags)
    seen = told(result)
    assert (other.connections, other.requests) == (0, [])
    assert f"{other.url}/script" in [refusal["url"] for refusal in seen["refused"]]
    assert all(other.host in refusal["url"] for refusal in seen["refused"])
    for name in ["Popup", "Link", "Form", "evaluated"]:
        assert reason in json.dumps(seen[name]["refused"]), name
        assert seen[name]["url"].startswith(site.url) or barrier == "address"
    assert reason in seen["redirected"] and reason in seen["direct"]
    assert "A page was refused requests" in result["warning"]


def test_a_name_that_leads_to_a_private_address_needs_that_address(site):
    code = site.script(
        f"tell(why=failure(browser_navigate, 'http://localhost:{site.server_port}'))"
    )
    seen = told(run(code, f"--allow-host=*:{site.server_port}", *SANDBOX))
    assert "is not a public address" in seen["why"] and site.connections == 0


def test_the_host_s_files_and_chromium_s_own_pages_stay_closed(site, tmp_path):
    (tmp_path / "secret.txt").write_text("plum")
    urls = [f"file://{tmp_path}/secret.txt", "chrome://version", f"view-source:{site.url}/login"]
    code = f"""
urls = {urls}
tell(direct=[failure(browser_navigate, url) for url in [*urls, "data:,x", "javascript:1"]])
browser_navigate(SITE + "/start")
for url in urls:
    browser_console(expression=f"location = '{{url}}'; 0")
for key in ["Control+u", "Control+h", "Control+o", "Control+s"]:
    browser_press(key)
tell(page=browser_extract(), read=failure(browser_console, f"fetch('{{urls[0]}}')"))
tell(redirects=[failure(browser_navigate, f"{{SITE}}/away?to={{url}}") for url in urls])
tell(download=failure(browser_navigate, SITE + "/file"))
"""
    seen = told(run(site.script(code), *site.flags))
    assert all("must be http or https" in why for why in seen["direct"])
    assert seen["page"]["url"] == f"{site.url}/start" and "Failed to fetch" in seen["read"]
    assert all("was not opened" in why for why in seen["redirects"])
    assert "downloads nothing" in seen["download"] and "/login" not in site.paths()


def test_webrtc_and_quic_send_nothing(site, other, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        page = f"/webrtc.html?{udp.getsockname()[1]},{other.server_port}"
        code = site.script(f"assert browser_navigate(SITE + {page!r}, '#tried', 20)['elements']")
        told(run(code, *site.flags))
        assert not select.select([udp], [], [], 0)[0] and other.connections == 0

        # Without toolcell's settings for WebRTC, the same page does send a packet.
        forget = "rm profile/Default/Preferences"
        told(run(code, *site.flags, chromium_with(tmp_path, dropped="webrtc", first=forget)))
        assert select.select([udp], [], [], 0)[0]


def test_rules_hold_within_https_and_certificates_are_checked(
    browser_folder, in_background, home, tmp_path
):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout tls.pem -out tls.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    secure, tls = Site(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls.pem")
    secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    secure.url = f"https://{in_background(secure).host}"
    opening = secure.script("tell(why=failure(browser_navigate, SITE))")
    assert "ERR_CERT_AUTHORITY_INVALID" in told(run(opening, *secure.flags))["why"]

    # The proxy sees only that these requests are for an allowed host.
    secure.other = f"{secure.url}/closed"
    (home / "config.toml").write_text(url_rule("deny", "web_extract", f"{secure.other}/*", "urls"))
    unheld = 'assert browser_navigate(SITE + "/unheld.html", "#tried", 20)["elements"]'
    spelt = """tell(spelt=browser_console(expression="fetch('/%63losed/x').catch(String)"))"""
    trust = "--ignore-certificate-errors"
    code = secure.script("\n".join([unheld, ESCAPES, spelt]))
    seen = told(run(code, *secure.flags, chromium_with(tmp_path, trust)))
    assert [path for path in secure.paths() if "losed" in path] == []
    for name in ["Popup", "Link", "Form", "evaluated", "spelt", "redirected", "direct"]:
        assert "the user has a rule" in json.dumps(seen[name]), name

    careless = chromium_with(tmp_path, trust, dropped="blink-features")
    told(run(secure.script(unheld), *secure.flags, careless))
    assert "/closed/background" in secure.paths()


def test_the_proxy_serves_nobody_else(site, browser_folder):
    code = site.script("browser_navigate(SITE); browser_navigate(SITE + '/hang')")
    with subprocess.Popen(["toolcell", "run", "-c", code, *site.flags]) as host:
        try:
            eventually(lambda: "/hang" in site.paths())
            ports, connections = proxy_ports(browser_folder), site.connections
            assert len(ports) == 2
            for port in ports:
                for request in [f"GET {site.url}/borrowed", f"CONNECT {site.host}"]:
                    for header in ["", "Proxy-Authorization: Basic dG9vbGNlbGw6\r\n"]:
                        with socket.create_connection(("127.0.0.1", port)) as proxy:
                            proxy.sendall(f"{request} HTTP/1.1\r\n{header}\r\n".encode())
                            assert proxy.recv(100).startswith(b"HTTP/1.1 407")
            assert site.connections == connections
        finally:
            host.terminate()


def test_a_chromium_that_would_not_use_the_proxy_is_refused(site, other, tmp_path):
    # A policy of the machine can set another proxy, as this flag does.
    elsewhere = chromium_with(tmp_path, f"--proxy-server={other.host}")
    result = run(site.script("browser_navigate(SITE)"), *site.flags, elsewhere)
    assert "does not use toolcell's proxy" in result["error"] and site.connections == 0


def test_a_dry_run_reads_pages_and_sends_no_write(site):
    site.other = site.url
    code = """
tell(page=browser_navigate(SITE + "/escapes.html", "#tried", 20))
tell(click=browser_click(ref("Form")), evaluate=browser_console(expression="fetch('/evaluated')"))
"""
    seen = told(run(site.script(code), *site.flags, "--dry-run"))
    assert seen["click"]["dry_run"] and seen["evaluate"]["dry_run"]
    assert "/fetch" in site.paths() and site.paths("POST") == []
    assert not {"/evaluated", "/socket"} & set(site.paths())
    assert {f"{site.url}/beacon", f"a WebSocket to {site.host}"} == {
        refusal["url"] for refusal in seen["page"]["refused"]
    }


def test_a_rule_against_writing_requests_holds_for_forms(site):
    code = """
browser_navigate(SITE + "/form.html")
tell(click=browser_click(ref("Send")))
"""
    seen = told(run(site.script(code), *site.flags, "--deny=http_request"))
    assert "is denied" in seen["click"]["refused"][0]["reason"] and site.paths("POST") == []


def test_rules_on_both_other_web_tools_hold_for_the_browser(site):
    code = site.script("browser_navigate(SITE)")
    assert "is denied" in run(code, *site.flags, "--deny=web_extract,http_request")["error"]
    pending = run(code, *site.flags, "--ask=web_extract", "--deny=http_request")
    assert pending["status"] == "pending_approval" and site.connections == 0
    assert command("runs", "approve", "last")["status"] == "success" and site.paths() == ["/"]


def test_a_url_that_needs_approval_is_opened_only_by_an_approved_call(site, home):
    (home / "config.toml").write_text(url_rule("ask", "http_request", f"{site.url}/admin"))
    code = """
browser_navigate(SITE + "/login")
tell(sneaked=browser_console(expression="location = '/admin'"))
tell(opened=browser_navigate(SITE + "/admin", "body"))
"""
    pending = run(site.script(code), *site.flags)
    assert pending["approval"]["arguments"]["url"] == f"{site.url}/admin"
    assert "/admin" not in site.paths()
    result = command("runs", "approve", "last")
    seen = told(result)
    assert "needs approval" in seen["sneaked"]["refused"][0]["reason"]
    assert site.paths() == ["/login", "/admin"]
    # The resumed run has another browser, and says so.
    assert seen["opened"]["elements"][0]["text"] == "cookie: None"
    assert "without the cookies" in result["warning"] and "resumed" in result["warning"]
