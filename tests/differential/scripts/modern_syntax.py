def kind(value):
    match value:
        case {"type": "point", "at": [x, y]} if x == y:
            return f"diagonal {x=}"
        case [first, *rest]:
            return f"{first!r:>5} and {len(rest)}"
        case str() | None:
            return f"{'nested ' + f'{value}'}"


print([kind(value) for value in ({"type": "point", "at": (2, 2)}, "ab".split("b"), None)])
name = "t-string"
template = t"a {name:>4} b"
print(template.strings, template.interpolations[0].value, [y for x in range(5) if (y := x * x) > 4])
