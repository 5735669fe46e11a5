import ipaddress
import mimetypes
import shlex
from http import HTTPStatus
from urllib.parse import parse_qs, urlencode, urljoin, urlsplit

url = urlsplit("https://user@example.com:8443/a/b?q=%C3%A9&q=2#top")
print(
    url.hostname,
    url.port,
    parse_qs(url.query),
    urljoin(url.geturl(), "../c"),
    urlencode({"a b": "&"}),
)
print(list(ipaddress.ip_network("192.0.2.0/24").subnets()), HTTPStatus(404).phrase)
print(shlex.split("cp 'a b' c"), mimetypes.guess_type("a.json"))
