print("before")
raise SystemExit("gave up")
