# on = ["open"]
# [[run]]
# is.output = "1|alpha\n2|beta\n3|\n"
# has.warning = "line numbers"
import host_tools
from hermes_tools import read_file, write_file

write_file("a", "alpha\nbeta\n")
pages = [read_file("a") for _ in range(5)]
assert all(page == pages[0] for page in pages) and pages[0]["total_lines"] == 2
assert "error" in write_file("b", pages[0]["content"])
assert (
    read_file("a", raw=True)["content"] == host_tools.read_file("a")["content"] == open("a").read()
)
part = host_tools.read_file("a", limit=1)
assert (part["content"], part["truncated"], part["next_offset"]) == ("alpha\n", True, 2)
print(pages[0]["content"])
