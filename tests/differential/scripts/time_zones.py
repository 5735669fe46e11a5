from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

moment = datetime(2024, 3, 31, 1, 30, tzinfo=UTC)
for name in ["Europe/Paris", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "UTC"]:
    print(name, moment.astimezone(ZoneInfo(name)).strftime("%F %R %Z %z"))
print(len(available_timezones()) > 400)
try:
    ZoneInfo("Mars/Olympus")
except ZoneInfoNotFoundError as error:
    print(error)
