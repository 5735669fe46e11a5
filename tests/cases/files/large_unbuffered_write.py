# on = ["open"]
# [[run]]
# is.output = "3000000\n"
import os

with open("big", "wb", buffering=0) as file:
    file.write(bytes(3_000_000))
print(os.path.getsize("big"))
