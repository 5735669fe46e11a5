# [[run]]
# flags = "--memory 64MB"
# is = { status = "error", limit = "memory", exit_code = 137, output = "before\n" }
# [[run]]
# is.output = "before\n200\n"
print("before")
blocks = [bytes([1]) * 10**6 for _ in range(200)]
print(len(blocks))
