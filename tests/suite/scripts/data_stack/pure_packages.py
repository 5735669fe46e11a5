import requests
import sympy
from bs4 import BeautifulSoup
from dateutil import parser, tz
from tabulate import tabulate

x = sympy.symbols("x")
print(
    sympy.solve(x**2 - 2, x),
    sympy.integrate(sympy.exp(-x), (x, 0, sympy.oo)),
    sympy.N(sympy.pi, 25),
)
print(BeautifulSoup("<ul><li class=a>tea<li>cake</ul>", "html.parser").select_one("li.a li").text)
print(parser.parse("3 July 2026 14:00").replace(tzinfo=tz.gettz("Asia/Tokyo")).isoformat())
print(tabulate([["tea", 3.5]], headers=["item", "price"]))
print(requests.Request("GET", "http://localhost/a", params={"q": "green tea"}).prepare().url)
