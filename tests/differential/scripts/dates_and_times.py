import calendar
import time
from datetime import UTC, date, datetime, timedelta

moment = datetime.fromisoformat("2026-02-28T23:30:00+05:30")
print((moment + timedelta(hours=1)).astimezone(UTC).strftime("%A %d %B %Y, %I:%M %p %z"))
print(datetime.strptime("03/Jan/2045:10:00:00 +0000", "%d/%b/%Y:%H:%M:%S %z").timestamp())
print(datetime.fromtimestamp(2**33, UTC), date(2026, 12, 31).isocalendar(), time.gmtime(86400)[:3])
print(calendar.month(2028, 2), datetime.now().year > 2000)
print(moment.strftime("%-d %b, week %V, %e, %F %T, %%"))
