# on = ["wasi"]
# [[run]]
# flags = "--env TZ=Asia/Tokyo"
# is.output = "1970-01-01 09:00:00 ('JST', 'JST')\n"
# lacks.hint = "TZ"
# [[run]]
# is.output = "1970-01-01 00:00:00 ('UTC', 'UTC')\n"
import time
from datetime import datetime

print(datetime.fromtimestamp(0), time.tzname)
