import sys

for number in range(int(sys.argv[1])):
    with open(f"{number // 100}/{number % 100}.txt", "a") as file:
        file.write("one more line\n")
