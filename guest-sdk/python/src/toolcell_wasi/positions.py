"""Has pandas and scipy return positions to a script as 64-bit integers, as on 64-bit Linux.

In their compiled code, positions have 32 bits, in which a script's arithmetic would wrap silently.
`recipe/c/numpy/wide_positions.h` does the same for numpy.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

from toolcell_guest import after_import

# Each of these methods returns positions, or a tuple in which all arrays and numbers are positions.
_METHODS = """
    argmax argmin argsort asof_locs get_indexer get_indexer_for get_indexer_non_unique get_loc
    get_locs get_slice_bound indexer_at_time indexer_between_time searchsorted slice_locs
""".split()
_INDEX_METHODS = ["join", "reindex", "sort_values", "sortlevel"]
_SCIPY_FUNCTIONS = {
    "scipy.ndimage": ["value_indices"],
    "scipy.optimize": ["linear_sum_assignment"],
    "scipy.signal": ["find_peaks", "peak_prominences"],
}


def _is_pandas(caller: FrameType | None) -> bool:
    """Whether the nearest caller outside numpy is pandas."""
    while caller:
        package = str(caller.f_globals.get("__name__")).partition(".")[0]
        if package != "numpy":
            return package == "pandas"
        caller = caller.f_back
    return False


def _is_a(value: Any, pandas_class: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), pandas_class, ()))


def _widen(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_widen, result))
    if isinstance(result, dict):
        return {key: _widen(value) for key, value in result.items()}
    # An index holds a script's own values, which keep their type.
    is_narrow = getattr(result, "dtype", None) == "int32" and not _is_a(result, "Index")
    return result.astype("int64") if is_narrow else result


def _widen_first(result: Any) -> Any:
    """The other items, such as unique values or the edges of bins, are not positions."""
    return (_widen(result[0]), *result[1:]) if isinstance(result, tuple) else _widen(result)


def _widening(function: Callable[..., Any], widen: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        # A series is always meant for the script, as in `groups.transform(np.argsort)`.
        is_for_script = _is_a(result, "Series") or not _is_pandas(sys._getframe().f_back)
        return widen(result) if is_for_script else result

    return wrapper


def _family(base: Any) -> Iterator[type]:
    """Yields the class, and its subclasses with all of their bases."""
    yield from base.__mro__
    for subclass in base.__subclasses__():
        yield from _family(subclass)


def _change_methods(bases: list[type], names: list[str], widen: Callable[[Any], Any]) -> None:
    for owner in {owner for base in bases for owner in _family(base)}:
        for name in names:
            if isinstance(method := vars(owner).get(name), FunctionType):
                setattr(owner, name, _widening(method, widen))


def _change_pandas(pandas: Any) -> None:
    containers = [pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray]
    _change_methods(containers, _METHODS, _widen)
    _change_methods(containers, ["factorize"], _widen_first)
    _change_methods([pandas.Index], _INDEX_METHODS, _widen)
    for name in ("cut", "factorize", "qcut"):
        setattr(pandas, name, _widening(getattr(pandas, name), _widen_first))
    grouped = pandas.core.groupby.groupby.BaseGroupBy
    grouped.indices = property(_widening(grouped.indices.fget, _widen))


def _taking_wide_bases(peak_widths: Callable[..., Any]) -> Callable[..., Any]:
    """Lets `peak_widths` take what `peak_prominences` has returned, which has been widened."""

    @functools.wraps(peak_widths)
    def wrapper(
        x: Any, peaks: Any, rel_height: float = 0.5, prominence_data: Any = None, wlen: Any = None
    ) -> Any:
        if prominence_data is not None:
            # Clipping leaves a position that does not fit out of bounds, which scipy reports.
            prominence_data = [
                part.clip(-1, 2**31 - 1).astype("int32")
                if getattr(part, "dtype", 0) == "int64"
                else part
                for part in prominence_data
            ]
        return peak_widths(x, peaks, rel_height, prominence_data, wlen)

    return wrapper


def _change_scipy(module: Any) -> None:
    for name in _SCIPY_FUNCTIONS[module.__name__]:
        setattr(module, name, _widening(getattr(module, name), _widen))
    if module.__name__ == "scipy.signal":
        module.peak_widths = _taking_wide_bases(module.peak_widths)


def _change_trees(spatial: Any) -> None:
    _change_methods([spatial.KDTree], ["query", "query_pairs"], _widen)


def _change_numpy(numpy: Any) -> None:
    # C's `long` has 32 bits here, but a script that names it expects Linux's 64.
    numpy.long, numpy.ulong = numpy.int64, numpy.uint64


def install() -> None:
    after_import.change("numpy", _change_numpy)
    after_import.change("pandas", _change_pandas)
    after_import.change("scipy.spatial", _change_trees)
    for name in _SCIPY_FUNCTIONS:
        after_import.change(name, _change_scipy)
