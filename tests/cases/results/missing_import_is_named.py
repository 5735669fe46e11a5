# [[run]]
# is.status = "error"
# has.hint = "from hermes_tools import json_parse"
print(json_parse("[1]"))  # noqa: F821
