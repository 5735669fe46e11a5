"""Gives scripts a Python function to call. It needs the toolcell package."""

from toolcell import Cell


def price(product: str) -> int:
    """The price of a product, in cents."""
    return {"tea": 350, "cake": 425}[product]


cell = Cell(tools=[price])
print(cell.run("from host_tools import price; print(price('tea') + price('cake'))"), end="")
