import io
import warnings

import numpy as np

large = np.array([2_000_000_000] * 2)
print(large.dtype, large.sum(), (large * large)[0], np.arange(100_000).dot(np.arange(100_000)))
print(np.ones(3, np.int8).sum().dtype, np.zeros(2, int).dtype, np.prod(np.arange(1, 21)))

np.random.seed(7)
print(np.random.randint(0, 10**12, 2), np.random.rand(2).round(6), np.random.permutation(5))
print(
    np.random.default_rng(7).integers(0, 100, 4), np.random.default_rng(7).normal(size=2).round(6)
)

matrix = np.array([[2.0, 1.0], [1.0, 3.0]])
print(np.linalg.solve(matrix, [3, 5]), np.linalg.eigvalsh(matrix).round(6))
print(np.fft.rfft([1, 2, 3, 4]), np.polyfit([0, 1, 2], [1, 3, 5], 1).round(6))
try:
    np.linalg.inv(np.zeros((2, 2)))
except np.linalg.LinAlgError as error:
    print(error)

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(np.ones(2) / np.zeros(2), np.sqrt(np.array([-1.0])), np.exp(np.array([1000.0])))
print([str(warning.message) for warning in caught])

np.arange(3).tofile("numbers.bin")
np.save("numbers.npy", matrix)
print(np.fromfile("numbers.bin", int), np.load("numbers.npy")[1])
print(np.loadtxt(io.StringIO("1 2\n3 4")).mean(axis=0), np.unique(["b", "a", "b"]))
