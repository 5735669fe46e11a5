"""Rewrites the script on stdin as a module that does nothing when it is imported.

Its imports and its reusable definitions stay at the top level. All else becomes the body of
`run()`, whose parameters are the script's inputs. The value of the last expression is the module.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import re
import symtable
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
# A string is an input if it is the first argument of a call with one of these names.
PATH_TAKERS = {"open", "Path", "read_file", "write_file", "glob", "listdir", "walk", "read_csv"}
# These methods and functions only read the list, dictionary or set that they are given.
READERS = {"get", "items", "keys", "values", "index", "count", "copy", "join", "print", "len"}
READERS |= {"sorted", "enumerate", "zip", "sum", "min", "max", "list", "set", "dict", "tuple"}
CONTAINERS = (ast.List, ast.Dict, ast.Set)
GUARD_OF_EXIT = "try: pass\nexcept SystemExit as _exit:\n    if _exit.code: raise"


def in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from in_own_scope(child)


def names_of(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """Returns the script's global names that a statement binds, and those that it reads."""
    bound, read = set(), set()
    # A script may await at its top level, which `symtable` refuses.
    source = re.sub(r"\b(await|async) ", "", ast.unparse(statement))
    top = symtable.symtable(source, "script", "exec")
    tables = [top]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(symbol.get_name())
                if symbol.is_referenced():
                    read.add(symbol.get_name())
    return bound, read


def without_main_guard(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if (
            isinstance(statement, ast.If)
            and ast.unparse(statement.test) == "__name__ == '__main__'"
        ):
            yield from statement.body
        else:
            yield statement


def assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """Returns the name and the value of a statement of the form `name = value`."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target, value = statement.targets[0], statement.value
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        target, value = statement.target, statement.value
    else:
        return None
    return (target.id, value) if isinstance(target, ast.Name) else None


def is_literal(node: ast.expr) -> bool:
    """Whether a value is written out. An empty container is not, since it is there to be filled."""
    try:
        return ast.literal_eval(node) not in ([], {}, set())
    except (ValueError, TypeError):
        return False


def only_reads(parent: ast.AST) -> bool:
    """Whether an expression or statement is sure to leave a container in it unchanged."""
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Load)
    if isinstance(parent, ast.Attribute):
        return parent.attr in READERS
    if isinstance(parent, ast.Call):
        return ast.unparse(parent.func).split(".")[-1] in READERS
    return isinstance(parent, (ast.Compare, ast.For, ast.comprehension, ast.FormattedValue))


def is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, (ast.Import, ast.ImportFrom))


def takes_arguments(statement: ast.stmt) -> bool:
    is_function = isinstance(statement, FUNCTIONS) and ast.unparse(statement.args) != ""
    return is_function or isinstance(statement, ast.ClassDef)


class Script:
    def __init__(self, source: str) -> None:
        tree = ast.parse(source)
        self.parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }
        self.statements = list(without_main_guard(tree.body))
        # An import that follows a change to `sys.path` has to stay behind that change.
        early = itertools.takewhile(
            lambda statement: "sys.path" not in ast.unparse(statement), self.statements
        )
        self.imports = set(filter(is_import, early))
        self.binds, self.reads = {}, {}
        for statement in self.statements:
            self.binds[statement], self.reads[statement] = names_of(statement)
        self.bindings = Counter(itertools.chain(*self.binds.values()))
        self.identifiers = {*self.bindings, *itertools.chain(*self.reads.values())}

    def binds_once(self, statement: ast.stmt) -> bool:
        return all(self.bindings[name] == 1 for name in self.binds[statement])

    def is_constant(self, statement: ast.stmt) -> bool:
        """Whether a statement sets a value that all calls of the module can share."""
        name, value = assignment(statement) or ("", None)
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "re.compile":
            return True
        if value is None or not is_literal(value):
            return False
        containers = [node for node in ast.walk(value) if isinstance(node, CONTAINERS)]
        uses = (node for node in self.parents if isinstance(node, ast.Name) and node.id == name)
        users = (self.parents[use] for use in uses if isinstance(use.ctx, ast.Load))
        return not containers or (containers == [value] and all(map(only_reads, users)))

    def needs_of(self, definition: ast.stmt) -> set[ast.stmt] | None:
        """Returns the statements that a definition needs, or None if one of them does work."""
        needed = [definition]
        for statement in needed:
            is_inert = isinstance(statement, DEFINITIONS) or self.is_constant(statement)
            if not (statement in self.imports or is_inert and self.binds_once(statement)):
                return None
            sources = (
                other for other in self.statements if self.binds[other] & self.reads[statement]
            )
            needed += [source for source in sources if source not in needed]
        return set(needed)

    def top_level(self) -> set[ast.stmt]:
        """Returns the imports, and the definitions that can be called with other arguments."""
        kept = set(self.imports)
        for statement in filter(takes_arguments, self.statements):
            kept |= self.needs_of(statement) or set()
        # A name that is imported and also assigned would be two variables if they were parted.
        assigned = {
            name
            for statement in self.statements
            if statement not in kept
            for name in self.binds[statement]
        }
        return {statement for statement in kept if not self.binds[statement] & assigned}

    def missing_names(self) -> list[str]:
        """Lists the variables that the script had from its session or its request."""
        if any(
            ast.unparse(statement).endswith(" import *")
            for statement in filter(is_import, self.statements)
        ):
            return []
        missing = self.identifiers - set(self.bindings) - set(dir(builtins))
        return sorted(name for name in missing if not name.startswith("__"))

    def shadowed_builtins(self, work: list[ast.stmt]) -> list[str]:
        """Lists the built-in names that are read and then assigned, as in `max = max(sizes)`."""
        read: set[str] = set()
        shadowed: set[str] = set()
        for statement in work:
            read |= self.reads[statement]
            if not isinstance(statement, ast.For):
                shadowed |= read & self.binds[statement]
        return sorted(shadowed & set(dir(builtins)))


def new_name(stem: str, taken: Iterable[str]) -> str:
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def lift_paths(body: list[ast.stmt], identifiers: set[str]) -> list[str]:
    """Replaces each written-out path with a parameter, and returns those parameters."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    fields = ("id", "arg", "name")
    taken = identifiers | {getattr(node, field, "") for node in nodes for field in fields}
    names: dict[str, str] = {}
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.args]
    for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
        path = getattr(call.args[0], "value", None)
        if isinstance(path, str) and ast.unparse(call.func).split(".")[-1] in PATH_TAKERS:
            # The argument of a method such as `Path.open` is a mode.
            if not re.fullmatch(r"[rwxa][bt+]*", path):
                name = names.setdefault(path, new_name("path", taken))
                taken.add(name)
                call.args[0] = ast.Name(name, ast.Load())
    return [f"{name}={path!r}" for path, name in names.items()]


def ends_itself(script: Script) -> bool:
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in script.parents}
    return not names.isdisjoint({"exit", "quit", "SystemExit"})


def entry_point(script: Script, work: list[ast.stmt]) -> ast.stmt:
    nodes = [node for statement in work for node in ast.walk(statement)]
    shared = sorted({name for node in nodes if isinstance(node, ast.Global) for name in node.names})
    body = ast.parse(f"global {', '.join(shared)}").body if shared else []
    for shadowed in script.shadowed_builtins(work):
        body += ast.parse(f"from builtins import {shadowed}").body
    parameters = []
    for statement in work:
        name, value = assignment(statement) or ("", None)
        if not (value and is_literal(value) and script.binds_once(statement)) or name in shared:
            body.append(statement)
        elif isinstance(value, CONTAINERS):
            # A default that can be changed would carry over from one call to the next.
            parameters.append(f"{name}=None")
            body += ast.parse(f"if {name} is None: {name} = {ast.unparse(value)}").body
        else:
            parameters.append(f"{name}={ast.unparse(value)}")
    parameters = script.missing_names() + lift_paths(body, script.identifiers) + parameters
    last = body[-1] if body else None
    if isinstance(last, ast.Expr) and not ast.unparse(last).startswith("print("):
        body[-1] = ast.Return(last.value)
    if ends_itself(script):
        # An exit that ended the script must end only this call, and not the script that makes it.
        [guard] = ast.parse(GUARD_OF_EXIT).body
        assert isinstance(guard, ast.Try)
        guard.body, body = body or guard.body, [guard]
    waits = (ast.Await, ast.AsyncFor, ast.AsyncWith)
    is_async = any(
        isinstance(node, waits) or getattr(node, "is_async", False)
        for statement in work
        for node in in_own_scope(statement)
    )
    name = new_name("run", script.identifiers)
    header = f"{'async ' * is_async}def {name}({', '.join(parameters)}): pass"
    [function] = ast.parse(header).body
    assert isinstance(function, FUNCTIONS)
    function.body = body or function.body
    return function


def convert(source: str) -> str:
    source = re.sub(r"\A\s*```\w*\n(.*)\n```\s*\Z", r"\1", source, flags=re.DOTALL)
    script = Script(source)
    if "globals" in script.identifiers - set(script.bindings):
        raise ValueError("it uses globals(), which would no longer have its variables")
    kept = script.top_level()
    imports = [
        statement for statement in script.statements if statement in kept and is_import(statement)
    ]
    rest = [
        statement
        for statement in script.statements
        if statement in kept and not is_import(statement)
    ]
    work = [statement for statement in script.statements if statement not in kept]
    rest += [entry_point(script, work)] if work else []
    # The first comments are kept, since they may name the packages that the script needs.
    comments = itertools.takewhile(lambda line: line.startswith("#"), source.strip().splitlines())
    header = "\n".join([*comments, *map(ast.unparse, imports)])
    module = "\n\n\n".join([header, *map(ast.unparse, rest)]).strip() + "\n"
    compile(module, "module", "exec", dont_inherit=True)
    return module


convert(sys.stdin.buffer.read().decode("utf-8-sig"))
