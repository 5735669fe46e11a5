try:
    raise ExceptionGroup("several", [ValueError(1), TypeError(2), ValueError(3)])
except* ValueError as group:
    print(group.exceptions)
except* TypeError as group:
    group.add_note("noted")
    print(group.exceptions, group.__notes__)
