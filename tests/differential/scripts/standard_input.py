import sys

print(repr(input("first? ")))
print([line.rstrip() for line in sys.stdin], sys.stdin.read() == "")
try:
    input()
except EOFError as error:
    print(error)
