import yaml

text = "base: &b {timeout: 30, on: yes}\nsvc:\n  <<: *b\n  when: 2026-01-02\n  note: |\n    é\n    two\n---\n- 0x1f\n- ~\n"
documents = list(yaml.safe_load_all(text))
print(documents)
print(yaml.safe_dump(documents[0], allow_unicode=True))
try:
    yaml.safe_load("a: [1\nb: 2")
except yaml.YAMLError as error:
    print(error.problem_mark.line)
