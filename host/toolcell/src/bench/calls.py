from host_tools import echo

total = 0
for number in range(1000):
    total += echo(value=number)
print(total)
