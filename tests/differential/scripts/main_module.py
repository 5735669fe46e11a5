import pickle
import sys
from dataclasses import dataclass


@dataclass
class Point:
    x: int


if __name__ == "__main__":
    print(
        pickle.loads(pickle.dumps(Point(1))),
        Point.__module__,
        sys.modules["__main__"].Point is Point,
    )
    print(__doc__, __package__, __spec__)
