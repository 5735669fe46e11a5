# on = ["native", "disk-limit", "!kubernetes"]
# [[run]]
# flags = "--disk 8MiB -- 2"
# [[run]]
# flags = "--disk 8MiB -- 3"
# is.status = "error"
# is.limit = "disk"
import sys

for folder in ["/workspace", "/tmp", "/dev/shm"]:
    with open(f"{folder}/filler", "wb") as file:
        file.write(bytes(int(sys.argv[1]) << 20))
