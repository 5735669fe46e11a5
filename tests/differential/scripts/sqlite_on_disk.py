import os
import sqlite3

with sqlite3.connect("shop.db") as db:
    db.execute("create table item(id integer primary key, name text unique)")
    db.executemany("insert into item(name) values (?)", [(f"item {n}",) for n in range(5000)])
try:
    with db:
        db.execute("delete from item where id > 10")
        db.execute("insert into item(name) values ('item 1')")
except sqlite3.IntegrityError as error:
    print(error)
db.execute("vacuum")
db.close()
db = sqlite3.connect("file:shop.db?mode=ro", uri=True)
print(db.execute("select count(*), max(name) from item").fetchone())
db.close()
print([name for name in os.listdir() if name.startswith("shop")])
