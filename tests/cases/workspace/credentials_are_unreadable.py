# on = ["open"]
# files = { ".env" = "pin", "a/.ENV.local" = "pin", ".ssh/id" = "pin", "tls/site.pem" = "pin", "vault/x" = "pin" }
# links = { alias = ".env" }
# [[run]]
# is.output = "['vault/x'] ['vault/x'] ['vault/x']\n"
# [[run]]
# flags = "--hide vault --hide !.env"
# is.output = "['.env', 'alias'] ['.env', 'alias'] ['.env', 'alias']\n"
import hermes_tools
import host_tools

PATHS = [".env", "a/.ENV.local", ".ssh/id", "tls/site.pem", "vault/x", "alias"]


def opens(path):
    try:
        return open(path).read() == "pin"
    except OSError:
        return False


found = host_tools.search_files("pin", include_hidden=True)["matches"]
print(
    [path for path in PATHS if opens(path)],
    [path for path in PATHS if "error" not in hermes_tools.read_file(path)],
    sorted(match["path"] for match in found),
)
