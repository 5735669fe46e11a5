"""Uses a package once before its snapshot, so that what it loads on first use is in there too."""

from __future__ import annotations

import importlib
import io
from collections.abc import Callable
from typing import Any

_SALES = "day,region,amount\n2024-01-05,north,120.5\n2024-02-11,south,80\n"


def _use_numpy(numpy: Any) -> None:
    values = numpy.arange(6.0).reshape(2, 3)
    str([values, values.mean(), values.std(), numpy.median(values), numpy.unique(values)])


def _use_pandas(pandas: Any) -> None:
    sales = pandas.read_csv(io.StringIO(_SALES), parse_dates=["day"])
    totals = sales.groupby("region")["amount"].agg(["sum", "mean"])
    str([totals, totals.to_csv(), sales.describe(), sales.to_dict("records")])


def _use_pyplot(pyplot: Any) -> None:
    # Nothing is drawn, since that would choose the backend and leave the fonts' files open.
    for name in ("backend_agg", "backend_mixed", "backend_svg"):
        importlib.import_module(f"matplotlib.backends.{name}")
    importlib.import_module("PIL.Image").preinit()


_USES: dict[str, Callable[[Any], None]] = {
    "numpy": _use_numpy,
    "pandas": _use_pandas,
    "matplotlib.pyplot": _use_pyplot,
    "PIL.Image": lambda image: image.preinit(),
}


def warm_up(module: str) -> None:
    if module in _USES:
        _USES[module](importlib.import_module(module))
