import random
import statistics
import uuid

random.seed(42)
sample = [random.gauss(100, 15) for _ in range(200)]
print(round(statistics.mean(sample), 9), round(statistics.stdev(sample), 9))
print(
    [round(q, 6) for q in statistics.quantiles(sample)],
    random.sample(range(100), 4),
    random.getrandbits(70),
)
print(uuid.uuid5(uuid.NAMESPACE_DNS, "example.com"), uuid.uuid4().version)
