from token_task import Task, naming


def build(items, rng):
    tools = {"ping": lambda: "pong"}
    return Task("Ping.", naming(["pong"]), direct=None, code=None, tools=tools, scales=False)
