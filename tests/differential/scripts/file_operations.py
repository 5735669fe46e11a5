import filecmp
import glob
import os
import shutil

os.makedirs("one/two")
with open("one/two/f", "wb+") as file:
    file.write(b"0123456789")
    file.seek(-3, os.SEEK_END)
    file.truncate()
with open("one/two/f", "ab") as file:
    file.write(b"!")
os.utime("one/two/f", (1_000_000, 2_000_000))
shutil.copytree("one", "copy")
shutil.move("copy/two", "moved")
print(filecmp.cmp("one/two/f", "moved/f"), os.path.getmtime("moved/f"), os.path.getsize("moved/f"))
shutil.rmtree("one")
os.chdir("moved")
print(glob.glob("*"), sorted(glob.glob("../[cmo]*/")), os.path.samefile("f", "../moved/f"))
