import ast
import copy
import inspect


def greet(name: str, *, loud: bool = False) -> str:
    """Says hello."""
    return name


print(inspect.signature(greet), inspect.getdoc(greet))
print(inspect.getsource(greet))
print(ast.unparse(ast.parse("x=[1,2]  # c")), ast.literal_eval("{'a': (1,)}"), copy.deepcopy([[1]]))
