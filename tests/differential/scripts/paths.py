from pathlib import Path

Path("src/pkg").mkdir(parents=True)
for name in ["src/a.py", "src/pkg/b.py", "src/pkg/résumé final.txt"]:
    Path(name).write_text(name, encoding="utf-8")
print(sorted(str(path) for path in Path("src").rglob("*.*")))
moved = Path("src/a.py").rename("src/pkg/c.py")
print(moved.stat().st_size, moved.resolve().relative_to(Path.cwd()), Path("src/a.py").exists())
Path("src/empty").touch()
print([(str(top), sorted(names)) for top, _, names in Path("src").walk()], Path(__file__).name)
