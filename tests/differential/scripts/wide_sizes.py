import array
import bisect
import collections.abc
import csv
import io
import itertools
import pickle
import random
import struct
import sys

BIG = 10**12


class Squares:
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def insert(self, index, item):
        print(index)

    def __getitem__(self, index):
        return index * index


print(sys.maxsize, min(sys.maxsize, 5_000_000_000), -sys.maxsize - 1)
print(len(range(BIG)), len(range(sys.maxsize)), len(Squares(BIG)), len(Squares(sys.maxsize)))
print(range(BIG)[-1], range(BIG)[::-3][:2], range(BIG).index(BIG - 5), next(reversed(range(BIG))))
print(next(itertools.count(sys.maxsize)), list(enumerate("ab", sys.maxsize)))

print(bisect.bisect_left(range(BIG), 10**20, key=lambda number: number * number))
print(bisect.bisect(range(sys.maxsize), BIG), bisect.bisect_right(range(BIG), 7, lo=2**33))
print(bisect.bisect_left(Squares(BIG), 10**22), bisect.bisect_left(Squares(1), 10**20, 0, hi=BIG))

bisect.insort(Squares(sys.maxsize), 10**30)
print(collections.abc.Set._hash({1, 2}) == hash(frozenset({1, 2})))

random.seed(1)
print(random.choice(range(BIG)), random.sample(range(sys.maxsize), 2), random.choices(range(BIG)))
print(random.randrange(sys.maxsize), [random.Random(seed).random() for seed in (0.1, -1.0, 1e30)])

csv.field_size_limit(sys.maxsize)
print(
    list(itertools.islice("abc", sys.maxsize)),
    "a b c".split(" ", sys.maxsize),
    "abc"[: sys.maxsize],
)
print(io.BytesIO(b"abc").read(sys.maxsize), list(collections.deque("ab", sys.maxsize)))

print([struct.calcsize(code) for code in ("l", "L", "n", "N", "P", "bl", "<l", "=L")])
print(
    struct.pack("bl", 1, -BIG).hex(), struct.unpack("2L", bytes(range(16))), struct.pack("<l", -2)
)
numbers = array.array("l", [BIG, -1])
print(numbers, numbers.itemsize, numbers.tobytes().hex(), array.array("L", bytes(16)))
print(
    pickle.dumps(numbers).hex(), pickle.loads(pickle.dumps(numbers)), memoryview(numbers).tolist()
)
print(memoryview(bytes(range(16))).cast("l").tolist())
