import bisect
import heapq
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from graphlib import TopologicalSorter

words = "the quick the lazy the end quick".split()
by_length = defaultdict(list)
for word in words:
    by_length[len(word)].append(word)
print(Counter(words).most_common(2), dict(by_length), deque(words, maxlen=2), OrderedDict(a=1))
print(heapq.nlargest(2, words), bisect.bisect([1, 3, 5], 4), ChainMap({"a": 1}, {"a": 2})["a"])
print(list(TopologicalSorter({"app": ["db"], "db": ["disk"]}).static_order()), {3, 1, 2} | {9})
