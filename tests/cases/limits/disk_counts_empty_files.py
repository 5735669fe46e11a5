# on = ["disk-limit"]
# [[run]]
# flags = "--disk 1MB"
# is = { status = "error", limit = "disk" }
for number in range(100_000):
    open(f"empty-{number}", "w").close()
