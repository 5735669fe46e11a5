import re

log = "2026-01-05 ERROR db: timeout\n2026-01-06 WARN api: slow ÉTÉ"
for match in re.finditer(r"^(?P<day>\S+) (?P<level>[A-Z]+) (\w+):", log, re.M):
    print(match.groupdict(), match.span(3))
print(re.sub(r"(?<=-)(\d\d)\b", lambda m: str(int(m[1]) + 1), log))
print(re.findall(r"(?i)été", log), re.split(r"[:\s]+", log, maxsplit=3))
