import os
import tempfile

with tempfile.TemporaryDirectory() as folder:
    os.makedirs(f"{folder}/a/b")
    with tempfile.NamedTemporaryFile("w+", dir=f"{folder}/a", suffix=".txt") as file:
        file.write("kept")
        file.flush()
        with open(file.name) as again:
            print(again.read())
    print(os.listdir(f"{folder}/a"))
print(os.path.exists(folder))
with tempfile.TemporaryFile() as file, tempfile.SpooledTemporaryFile(max_size=2) as spool:
    for each in (file, spool):
        each.write(b"abcdef")
        each.seek(2)
        print(each.read())
