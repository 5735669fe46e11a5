import functools
import itertools
import operator

print([(key, len(list(run))) for key, run in itertools.groupby("aabccc")])
print(list(itertools.batched(range(5), 2, strict=False)), list(itertools.pairwise("abc")))
print(
    list(itertools.accumulate(range(1, 6), operator.mul)), functools.reduce(operator.xor, range(9))
)
print(list(itertools.islice(itertools.permutations("abc"), 3)))
