import pathlib
import shutil
import tarfile
import zipfile

pathlib.Path("site/css").mkdir(parents=True)
pathlib.Path("site/css/a.css").write_text("body {}")
with zipfile.ZipFile(shutil.make_archive("site", "zip", "site")) as archive:
    print(sorted(archive.namelist()))
    archive.extractall("unzipped")
with tarfile.open("site.tgz", "w:gz") as archive:
    archive.add("site")
with tarfile.open("site.tgz") as archive:
    print(archive.getnames())
    archive.extractall("untarred", filter="data")
print(
    pathlib.Path("unzipped/css/a.css").read_text(),
    pathlib.Path("untarred/site/css/a.css").read_text(),
)
