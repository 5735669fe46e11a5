"""Stand-ins for Daytona, Modal, Vercel and E2B, on loopback, whose sandboxes are a local `sh`.

They speak as much of each protocol as the pinned SDK needs, as read from its source. They run in
the SDKs' virtualenv, as `python -m makers FOLDER`, and `harness` drives them from the tests.
"""
