import configparser
import plistlib
import tomllib

print(tomllib.loads('[db]\nports = [1, 2]\nsince = 2026-01-02T03:04:05Z\n[[job]]\nname = "é"'))
parser = configparser.ConfigParser()
parser.read_string("[DEFAULT]\nroot = /srv\n[app]\nlogs = %(root)s/log\ndebug = yes\n")
print(parser["app"]["logs"], parser.getboolean("app", "debug"))
print(plistlib.loads(plistlib.dumps({"a": [1, b"b"]}, fmt=plistlib.FMT_BINARY)))
