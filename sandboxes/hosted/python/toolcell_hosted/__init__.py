"""The adapter between toolcell and a maker's hosted sandboxes. It runs on the host.

One process serves one sandbox: it creates it, carries bytes between its own stdin and stdout and a
shell there, and destroys it. It must never exit while a sandbox that it created is still running,
unless the maker cannot be reached.

`boot` loads the package, `main` reads the host's request, and `lifecycle` and `pump` carry it out.
`shim` is the one module that runs in the sandbox. Each maker has a module that implements `maker`.
"""
