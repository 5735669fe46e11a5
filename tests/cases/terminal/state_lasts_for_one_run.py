# on = ["terminal"]
# [[run]]
# [[run]]
from host_tools import terminal


def out(command, **options):
    return terminal(command, **options)["output"].removesuffix("\n")


start = out("pwd")
assert out("echo ${WHO-unset}") == "unset"
assert out("pwd", workdir="/") == "/"
assert out("pwd") == start

out("mkdir 'é x'; cd 'é x'; export WHO=\"it's\n\\$one\"; PLAIN=1; exit 3")
assert out('pwd; echo "$WHO" ${PLAIN-unset}') == f"{start}/é x\nit's\n$one unset"
out("ONCE=1 true; unset WHO")
assert out("echo ${ONCE-unset} ${WHO-unset}") == "unset unset"

out('rmdir "$PWD"')
assert out("pwd") == start
missing = terminal("echo ran", workdir="nowhere")
assert missing["exit_code"] == 126 and "nowhere" in missing["output"], missing
