# on = ["native", "confined"]
# [[run]]
# [[run]]
# on = ["docker"]
# is.output = "65534\n"
import os
import subprocess

status = dict(line.split(":\t") for line in open("/proc/self/status").read().splitlines())
assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0
assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
for folder in ["/", "/etc", "/usr/bin", os.path.dirname(os.__file__)]:
    assert not os.access(folder, os.W_OK), folder
assert os.access("/tmp", os.W_OK)
assert subprocess.run("unshare --user true", shell=True, capture_output=True).returncode == 1
print(os.getuid())
