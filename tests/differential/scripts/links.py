import os
import shutil

os.mkdir("real")
with open("real/data", "w") as file:
    file.write("through the link")
os.symlink("real", "alias")
os.link("real/data", "twin")
with open("alias/data") as file:
    print(file.read(), os.readlink("alias"), os.path.islink("alias"), os.stat("twin").st_nlink)
print(os.path.relpath(os.path.realpath("alias/data")))
print(
    sorted(
        (entry.name, entry.is_symlink())
        for entry in os.scandir()
        if entry.is_dir() and len(entry.name) < 6
    )
)
os.symlink("real/data", "shortcut")
print(os.path.samefile("shortcut", "twin"), os.path.samestat(os.lstat("shortcut"), os.stat("twin")))
try:
    shutil.copyfile("real/data", "shortcut")
except shutil.SameFileError:
    print(os.path.getsize("shortcut"), "bytes are kept")
