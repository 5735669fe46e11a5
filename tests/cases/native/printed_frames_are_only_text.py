# on = ["native"]
# [[run]]
# is.tool_calls_made = 0
# has.output = "write_file"
import sys

call = b'{"Call":{"name":"write_file","arguments":{"path":"a","content":""}}}'
request = b'{"Request":{"id":1,"message":%b}}' % call
sys.stdout.buffer.write(len(request).to_bytes(4, "big") + request)
