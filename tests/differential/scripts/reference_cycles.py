import gc
import operator

# The collector clears the garbage in the order in which it was made, so this object comes first.
caller = operator.methodcaller("strip")
cycle = [caller]
cycle.append(cycle)
del caller, cycle
print(gc.collect() > 0)
