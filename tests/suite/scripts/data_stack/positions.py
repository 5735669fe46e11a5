import numpy as np
import pandas as pd

sieve = np.ones(100_000, bool)
sieve[:2] = False
for factor in range(2, 317):
    sieve[factor * factor :: factor] = False
primes = np.nonzero(sieve)[0]
print((primes * primes)[-1], np.where(sieve)[0][-1] ** 3, np.argmax(np.cumsum(sieve)) * 10**6)


def types(*results):
    print(*(result.dtype for result in results))


values = np.array([3, 1, 2, 2], np.int32)
types(values.argsort(), np.argmin(values), np.argpartition(values, 1), np.lexsort([values]))
types(np.searchsorted([1, 2], values), np.digitize(values, [2]), np.argwhere(values))
types(*np.unique(values, return_index=True, return_inverse=True, return_counts=True))
types(*np.unravel_index(3, (2, 2)), np.ravel_multi_index([[1], [1]], (2, 2)), np.long(1))
types(np.where(values > 1, values, values), values.argmax(out=np.zeros((), np.int32)))

series, index = pd.Series(values), pd.Index(values)
types(series.argsort(), np.argsort(series), series.argmax(), series.searchsorted(2))
types(*pd.factorize(values), *series.factorize(), *index.sort_values(return_indexer=True))
types(index.unique().get_indexer([2]), *index.get_indexer_non_unique([2]))
types(pd.cut(series, 2, labels=False), pd.qcut(values, 2, labels=False))
types(series.groupby(values).indices[2], series.to_frame().apply(np.argmax))
types(series.groupby(values).agg(np.argmax), series.groupby(values).transform(np.argsort))

frame = pd.DataFrame({"size": values, "name": list("abcd")})
print(frame.iloc[np.argsort(frame["size"], stable=True)]["name"].sum())
print(frame.take(np.flatnonzero(values == 2))["name"].tolist(), series.argsort(stable=True) * 2**31)
