# [files]
# "crlf.txt" = "a = 1\r\nb = é\r\n"
# "bom.txt" = "\uFEFFa = 1\nb = é\n"
# "wide.txt" = [255, 254, 97, 0, 32, 0, 61, 0, 32, 0, 49, 0, 10, 0, 98, 0, 32, 0, 61, 0, 32, 0, 233, 0]
# "résumé final.txt" = "a = 1\nb = é"
# [[run]]
# flags = "--write"
# [run.after]
# "crlf.txt" = "a = 2\r\nb = é\r\n"
# "bom.txt" = "\uFEFFa = 2\nb = é\n"
# "wide.txt" = [255, 254, 97, 0, 32, 0, 61, 0, 32, 0, 50, 0, 10, 0, 98, 0, 32, 0, 61, 0, 32, 0, 233, 0]
# "résumé final.txt" = "a = 2\nb = é"
from host_tools import patch, read_file, search_files

matches = search_files("^a = 1$")["matches"]
assert len(matches) == 4
for match in matches:
    assert read_file(match["path"])["content"].splitlines() == ["a = 1", "b = é"]
    assert "inexact" not in patch(match["path"], "a = 1\nb", "a = 2\nb")
