import builtins as _b
import typing as _t

class ToolError(Exception):
    tool: _b.str
    kind: _b.str
    details: _b.dict[_b.str, _t.Any]

class ToolArgumentError(ToolError, TypeError): ...

class _Call:
    def __call__(self, name: _b.str, arguments: _t.Any = ..., /, **more: _t.Any) -> _t.Any: ...
    async def aio(self, name: _b.str, arguments: _t.Any = ..., /, **more: _t.Any) -> _t.Any: ...

call: _Call

def search(query: _b.str = ..., limit: _b.int = ...) -> _b.list[_b.dict[_b.str, _b.str]]: ...
def describe(name: _b.str) -> _b.str: ...
