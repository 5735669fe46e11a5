"""Compiles every module in the given folder, which the guest sees as `/usr`.

The guest's own version of Python has to run this.
"""

import compileall
import py_compile
import sys

succeeded = compileall.compile_dir(
    sys.argv[1],
    quiet=1,
    stripdir=sys.argv[1],
    prependdir="/usr",
    # The files never change, so the guest need not read a source to trust its bytecode.
    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
)
sys.exit(not succeeded)
