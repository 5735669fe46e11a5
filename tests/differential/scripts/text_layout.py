import difflib
import pprint
import string
import textwrap

print(textwrap.fill("One two three four five six seven eight.", 15, subsequent_indent="  "))
print(
    string.Template("$who has ${n}x").substitute(who="Zoë", n=2),
    f"{1234567.891:_>16,.1f}",
    "ß".upper(),
)
pprint.pprint({"key": list(range(12)), "a": {"b": "c" * 20}}, width=40, compact=True)
print("".join(difflib.unified_diff(["a\n", "b\n"], ["a\n", "c\n"], "old", "new")))
print(difflib.get_close_matches("appel", ["apple", "ape", "peach"]))
