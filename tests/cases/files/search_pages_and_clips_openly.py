# [[run]]
# is.output = "2 30\n"
from hermes_tools import search_files, write_file

write_file("m", "hit\n" * 30)
write_file("l", "." * 900 + "pin")
page = search_files("hit", limit=2, context=1)
assert page["truncated"] and page["matches"]
(match,) = search_files("pin")["matches"]
assert "pin" in match["content"] and match["clipped"]
assert search_files("absent")["matches"] == []
assert len(search_files("hit")["matches"]) == 30
assert "error" in search_files("(")
print(page["next_offset"], page["total_count"])
