# [[run]]
# is = { output = "h = f\"Authorization: Bearer {t}\"\n", "receipt/secrets_masked" = 0 }
from hermes_tools import read_file, write_file

code = 'h = f"Authorization: Bearer {t}"\n'
write_file("h.py", code)
assert read_file("h.py", raw=True)["content"] == code
print(code, end="")
