import json

data = {"b": [1, 2.5, None, True], "a": {"é": "日本語 🙂"}, "big": 2**80, "tiny": 1e-320}
print(json.dumps(data, sort_keys=True, indent=1))
print(json.loads(json.dumps(data, ensure_ascii=False)) == data)
try:
    json.loads('{"a": [1, 2')
except json.JSONDecodeError as error:
    print(error.msg, error.pos)
