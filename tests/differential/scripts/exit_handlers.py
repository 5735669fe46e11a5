import atexit
import weakref


class Resource:
    def __del__(self):
        print("finalised", LABEL)


LABEL = "last"
kept = Resource()
atexit.register(print, "registered first")
atexit.register(print, "registered second")
weakref.finalize(kept, print, "weak finaliser")
raise ValueError("handlers run after an exception too")
