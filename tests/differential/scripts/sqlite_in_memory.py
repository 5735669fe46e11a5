import sqlite3

db = sqlite3.connect(":memory:")
db.row_factory = sqlite3.Row
db.create_function("shout", 1, str.upper)
db.execute("create table sale(region, amount, extra)")
db.executemany(
    "insert into sale values (?, ?, ?)", [("n", 5, '{"k": 1}'), ("n", 7, "{}"), ("s", 2**40, "{}")]
)
query = """select shout(region) r, sum(amount) over (partition by region order by amount) running,
           json_extract(extra, '$.k') k from sale order by 1, 2"""
print([dict(row) for row in db.execute(query)])
