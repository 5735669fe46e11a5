# on = ["terminal"]
# [[run]]
# has.warning = "cut to 4 MiB"
from host_tools import terminal

for command, output, exit_code in [
    ("echo out; echo err >&2; exit 3", "out\nerr\n", 3),
    ("cat", "", 0),
    ("printf 'a\\377b'", "a\ufffdb", 0),
    ("kill -TERM $$", "", 143),
    ("yes | head -n1", "y\n", 0),
    ("sleep 600 & echo left", "left\n", 0),
    ("cat <<'END'\n$HOME `x`\nEND", "$HOME `x`\n", 0),
    (f"wc -c <<END\n{'é' * 200_000}\nEND", "400001\n", 0),
]:
    ran = terminal(command)
    assert (ran["output"], ran["exit_code"]) == (output, exit_code), (command[:40], ran)

assert terminal("no-such-program")["exit_code"] == 127
long = terminal("seq 2000000")
assert long["truncated"] and long["output"].startswith("1\n")
assert long["output"].endswith("\n2000000\n")
