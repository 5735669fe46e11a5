# host_env.MIXED = "a\"b'c\\d\n\t\u0001\u007f\u00e9\u00a0\u200b\U0001F600/$-7731"
# host_env.SINGLE = "it's\\-7731"
# [[run]]
# flags = "--secret MIXED --secret SINGLE"
# is.status = "error"
# is."receipt/secrets_masked" = 49
# lacks.output = "7731"
# lacks.stderr = "7731"
# lacks.error = "7731"
# has.error = "[secret:MIXED]"
import json
import os
import shlex

for secret in os.environ["MIXED"], os.environ["SINGLE"]:
    for spelling in [
        secret,
        repr(secret),
        repr('"' + secret),
        ascii(secret),
        repr(secret.encode()),
        json.dumps(secret),
        json.dumps(secret, ensure_ascii=False),
        shlex.quote(secret),
    ]:
        print(spelling, [spelling], json.dumps(spelling))
int(os.environ["MIXED"])
