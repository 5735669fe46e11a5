# on = ["open", "confined", "!copy"]
# files = { "app/a" = "1", "app/m/b" = "2", "app/m/.env.example" = "3", "app/z/c" = "4", "lib/d/e" = "5" }
# [[run]]
# flags = "--write -- rename"
# after = { "app/a" = "1", "app/m/b" = "2", "app/z/c" = "4", svc = false, lib = false, "pkg/d/e" = "5" }
# [[run]]
# flags = "--write -- move"
# after = { "app/a" = "1", "app/m/b" = "2", "app/z/c" = "4", svc = false }
import os
import shutil
import sys

move = os.rename if sys.argv[1] == "rename" else shutil.move
try:
    move("app", "svc")
except OSError:
    assert sorted(os.listdir("app")) == ["a", "m", "z"]
    assert open("app/m/b").read() == "2"
    assert not os.path.exists("svc")
if os.path.exists("lib"):
    move("lib", "pkg")
