# [[run]]
# flags = "--memory 64MB"
# is = { status = "error", limit = "memory" }
rows = []
while True:
    rows.append([1, "a" * 10])
