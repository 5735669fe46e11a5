from host_tools import wait

wait()
