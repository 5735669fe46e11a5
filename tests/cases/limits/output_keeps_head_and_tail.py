# [[run]]
# flags = "--max-output 25"
# is.output = "first é\n\n... [OUTPUT TRUNCATED - 2,999,991 bytes omitted out of 3,000,015 total] ...\n\n€€€ last\n\n"
# is.stdout_truncated = true
# has.warning = "cut from the middle"
print("first é" + "€" * 999_997 + "€€€ last\n")
