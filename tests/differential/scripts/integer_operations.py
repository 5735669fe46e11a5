import hashlib
import operator
import random

# The guest has short cuts for integers of up to 60 bits, so these lie around each edge.
edges = [
    sign * ((1 << bits) + step)
    for bits in (0, 2, 8, 15, 29, 30, 31, 32, 59, 60, 61, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]
generator = random.Random(1)
numbers = edges + [
    generator.getrandbits(generator.randrange(1, 66)) * generator.choice((1, -1)) for _ in range(80)
]

for name in "add sub mul floordiv mod and_ or_ xor lshift rshift".split():
    symbol = {"add": "+", "sub": "-", "mul": "*"}.get(name)
    # Only an instruction that has seen integers before uses the short cuts for these three.
    forms = [eval(f"lambda a, b: a {symbol} b")] if symbol else []
    forms += [getattr(operator, name), getattr(operator, "i" + name.rstrip("_"))]
    digest = hashlib.sha256()
    for a in numbers:
        for b in range(-1, 70) if "shift" in name else numbers:
            for form in forms:
                try:
                    result = form(a, b)
                except (ZeroDivisionError, ValueError) as error:
                    result = error
                digest.update(repr(result).encode())
    print(name, digest.hexdigest()[:16])

big = 1 << 40
print((big - (big - 256)) is int("256"), (big - (big + 5)) is int("-5"), True & True, True + True)
