# on = ["wasi"]
# [[run]]
# is = { status = "error", exit_code = 142, output = "before\n" }
import signal

print("before")
signal.setitimer(signal.ITIMER_REAL, 0.01)
while True:
    pass
