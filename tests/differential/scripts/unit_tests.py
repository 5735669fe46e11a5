import doctest
import io
import unittest
from unittest import mock


def add(a, b):
    """
    >>> add(1, 2)
    3
    """
    return a + b


class Cases(unittest.TestCase):
    def test_passes(self):
        with mock.patch("os.getcwd", return_value="/x") as fake:
            self.assertEqual(fake(), "/x")

    def test_fails(self):
        self.assertEqual(add(1, 1), 3)


result = unittest.main(
    argv=["x"], exit=False, testRunner=unittest.TextTestRunner(io.StringIO())
).result
print(result.testsRun, len(result.failures), doctest.testmod())
