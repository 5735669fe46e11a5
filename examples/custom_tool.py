"""The script that custom_tool.rs runs, as a model might write it."""

from host_tools import price

order = ["tea", "tea", "cake"]
print(f"total: {sum(price(product) for product in order)} cents")
