import email.utils
import os
import sqlite3
import time
from datetime import UTC, date, datetime

WINTER, SUMMER, REPEATED_HOUR = 1704110400, 1719835200, 1730613600
database = sqlite3.connect(":memory:")

for zone in [
    "America/New_York",
    ":Asia/Kolkata",
    "Australia/Lord_Howe",
    "CET-1CEST,M3.5.0,M10.5.0/3",
    "<+0330>-3:30",
    "UTC+3",
    "Nowhere/Land",
    "UTC",
]:
    os.environ["TZ"] = zone
    time.tzset()
    print(zone, time.timezone, time.altzone, time.daylight, time.tzname)
    for seconds in (WINTER, SUMMER, REPEATED_HOUR):
        local, moment = time.localtime(seconds), datetime.fromtimestamp(seconds)
        print(
            " ", time.strftime("%F %T %Z %z", local), local.tm_isdst, time.mktime(local) - seconds
        )
        print(
            " ",
            repr(moment),
            moment.timestamp() - seconds,
            moment.astimezone(),
        )
    print(" ", [time.mktime((2024, 7, 1, 12, 0, 0, 0, 0, summer)) for summer in (-1, 0)])
    print(
        " ",
        time.ctime(SUMMER),
        date.fromtimestamp(WINTER + 43000),
        email.utils.formatdate(SUMMER, True),
    )
    print(
        " ",
        time.strftime("%Z", (2024, 7, 1, 12, 0, 0, 0, 1, time.daylight)),
        time.localtime(2**38)[:4],
    )
    print(" ", abs(datetime.now().astimezone() - datetime.now(UTC)).total_seconds() < 5)
    print(" ", datetime(2024, 7, 1).strftime("%s"))
    for expression in [
        f"datetime({SUMMER}, 'unixepoch', 'localtime')",
        "datetime('2024-01-01 12:00', 'UTC', '+1 day')",
        "strftime('%H:%M:%f', '2024-07-01 12:00:01.234', 'utc', 'localtime')",
        "time('2024-07-01 12:00:00.5', 'subsec', 'localtime', 'localtime')",
        "datetime('2024-07-01 12:00Z', 'utc'), date('nonsense', 'localtime')",
        "date('2024-07-01', 'localtime', 'nonsense'), datetime('now', 'localtime') is null",
    ]:
        print(" ", *database.execute(f"select {expression}").fetchone())

print(time.strftime("%a, %d %b %Y %T %Z", time.gmtime(0)))
print(datetime(2024, 3, 5, 7, 8).strftime("%k|%l|%-l|%P|%-d|%e|%Q|%^b|%%^b|100%"))
