import csv
import sys

with open("people.csv", "w", newline="", encoding="utf-8-sig") as file:
    csv.writer(file).writerows([["name", "note"], ["Zoë", 'says "hi",\nthen leaves'], ["Bo", ""]])
with open("people.csv", newline="", encoding="utf-8-sig") as file:
    rows = list(csv.DictReader(file))
print(rows, csv.Sniffer().sniff("a;b\n1;2\n").delimiter)
csv.writer(sys.stdout, delimiter="\t", lineterminator="\n").writerows(r.values() for r in rows)
