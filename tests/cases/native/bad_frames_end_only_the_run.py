# on = ["native"]
# [[run]]
# flags = "-- huge"
# is.status = "error"
# has.error = "bad request"
# [[run]]
# flags = "-- garbage"
# is.status = "error"
# has.error = "bad request"
# [[run]]
# flags = "-- deadline"
# is.output = "served\n"
import os
import sys

from host_tools import write_file
from toolcell_guest import rpc

far = b'"context":{"deadline":{"secs":18446744073709551615,"nanos":0}}'
request = b'{"Request":{%b,"id":999,"message":{"Lookup":{"name":""}}}}' % far
frames = {
    "huge": b"\xff" * 8,
    "garbage": b"\0\0\0\2\xff{",
    "deadline": len(request).to_bytes(4, "big") + request,
}
os.write(rpc.transport._requests_fd, frames[sys.argv[1]])
write_file("a", "x")
print("served")
