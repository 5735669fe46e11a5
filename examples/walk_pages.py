"""Follows a shop's "next" links in the browser, and prints one table of what is low in stock.

toolcell run examples/walk_pages.py --allow-host shop.example.com -- https://shop.example.com/stock/1
"""

import sys

from host_tools import browser_navigate

LOW_STOCK = 3

url, pages, low = sys.argv[1], 0, []
while url:
    found = browser_navigate(url, selector="table, a[rel=next]")["elements"]
    header, *rows = next(element["rows"] for element in found if element["tag"] == "table")
    low += [row for row in rows if int(row[header.index("Stock")]) < LOW_STOCK]
    url = next((element["url"] for element in found if element["tag"] == "a"), "")
    pages += 1

for row in [header, *low]:
    print("".join(cell.ljust(12) for cell in row).rstrip())
print(f"{len(low)} products on {pages} pages")
