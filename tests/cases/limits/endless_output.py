# [[run]]
# flags = "--timeout 2s"
# is = { status = "timeout", stdout_truncated = true }
while True:
    print("x" * 1000)
