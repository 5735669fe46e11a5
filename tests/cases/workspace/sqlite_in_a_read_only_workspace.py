# on = ["open"]
# files = {}
# [[run]]
# flags = "--write -- create"
# after."data.db" = true
# [[run]]
# flags = "-- read"
# is.output = "[(1,)]\n"
import sqlite3
import sys

with sqlite3.connect("data.db") as database:
    if sys.argv[1] == "create":
        database.execute("create table t as select 1")
    print(database.execute("select * from t").fetchall())
