# on = ["numpy"]
# [[run]]
# is.output = "14\n"
import numpy

print(numpy.arange(4) @ numpy.arange(4))
