# host_env = { DEMO_TOKEN = "plum-7731-quartz", WORD = "tiny" }
# files."note.txt" = "it is plum-7731-quartz"
# [[run]]
# flags = "--secret WORD"
# is = { status = "error", output = "it is [secret:DEMO_TOKEN] 22\n[secret:DEMO_TOKEN] [secret:WORD]\n" }
# lacks = { error = "7731", stderr = "7731" }
import os
import sys

from host_tools import read_file

note = read_file("note.txt")["content"]
print(note, len(note))
for character in note[6:]:
    sys.stdout.write(character)
    sys.stdout.flush()
print("", os.environ["WORD"])
raise ValueError(note)
