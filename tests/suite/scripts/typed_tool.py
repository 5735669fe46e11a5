import host_tools
from host_tools import maths

print(maths.double_it(21), host_tools.call("maths.double-it", {"value": 21}))
print(maths.double_it.__doc__)
maths.double_it("many")
