import logging
import logging.handlers
import sys

logging.basicConfig(
    stream=sys.stdout,
    level=logging.INFO,
    format="%(levelname)s %(name)s %(funcName)s:%(lineno)d %(threadName)s %(message)s",
)
log = logging.getLogger("audit.db")
log.addHandler(logging.handlers.RotatingFileHandler("audit.log", maxBytes=20, backupCount=1))
log.debug("hidden")
log.warning("%d of %s", 3, "ten")
log.info("second record")
with open("audit.log.1") as file:
    print(file.read())
