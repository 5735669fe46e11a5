#!/bin/sh
# Follows the docs of 0.1.0 for the command line, the journal, approvals and batches.
# Run it in an empty folder, with toolcell on PATH and a TOOLCELL_HOME of its own.
set -eux

# Runs a command that must end with the exit code in the first argument.
exits() {
    expected=$1
    shift
    code=0
    "$@" || code=$?
    test "$code" = "$expected"
}

mkdir project
echo 'timeout: 0' >project/api.yaml
cat >fix.py <<'END'
from host_tools import read_file, write_file
write_file("api.yaml", read_file("api.yaml")["content"].replace("0", "30"))
END

test "$(echo world | toolcell run -c 'import sys; print(sys.argv[1], input())' -- hello)" = 'hello world'
test "$(echo 'print(6 * 7)' | toolcell run -)" = 42
toolcell run --json -c 'print(1)' | grep '"status": *"success"'
test "$(PIN=plum-7731 toolcell run --secret PIN -c 'import os; print(os.environ["PIN"])')" = '[secret:PIN]'
exits 3 toolcell run -c 'raise SystemExit(3)'
exits 2 toolcell run --no-such-option
exits 124 env TOOLCELL_TIMEOUT=0.2s toolcell run -c 'while True: pass'

# A workspace is read-only unless --write is given, and a change can be previewed and undone.
exits 1 toolcell run fix.py --workspace project
toolcell run fix.py --workspace project --dry-run 2>&1 | grep -x '+timeout: 30'
grep -x 'timeout: 0' project/api.yaml
toolcell run fix.py --workspace project --write
grep -x 'timeout: 30' project/api.yaml
toolcell runs list | grep fix.py
toolcell runs show last | grep write_file
toolcell runs diff last | grep -x -e '-timeout: 0'
toolcell runs undo last
grep -x 'timeout: 0' project/api.yaml

toolcell run --artifacts kept -c 'open("report.txt", "w").write("kept")'
grep -x kept kept/report.txt

cat >tools.toml <<'END'
version = 1
timeout = "30s"

[tool.announce]
description = "Adds a line to the announcements."
command = ["sh", "-c", "echo \"$0\" >>announced", "{text}"]
input_schema = { type = "object", required = ["text"], properties = { text = { type = "string" } } }
END
announce='from host_tools import announce; announce("hello")'
toolcell tools --config tools.toml | grep announce
exits 1 toolcell run --config tools.toml --deny announce -c "$announce"
exits 75 toolcell run --config tools.toml --ask announce -c "$announce"
test ! -e announced
toolcell runs approve last
test "$(cat announced)" = hello

echo '{"id": "a", "code": "print(input())", "input": "hi"}' >jobs.jsonl
toolcell batch jobs.jsonl --out results.jsonl
echo '{"id": 2, "code": "print(2)", "timeout": "5s", "memory": "64MiB"}' >>jobs.jsonl
toolcell batch jobs.jsonl --out results.jsonl --resume
test "$(grep -c '"status": *"success"' results.jsonl)" = 2

echo 'the command line works'
