"""Turns pandas's frames and series into plain data and back, so that tests compare real ones."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def take_apart(table: Any) -> list[Any]:
    """Returns the arguments of `put_together`."""
    if table.ndim == 1:
        return [_index_parts(table.index), None, [_column_parts(table)], table.name]
    columns = [_column_parts(table.iloc[:, position]) for position in range(table.shape[1])]
    return [_index_parts(table.index), _index_parts(table.columns), columns, None]


def _index_parts(index: Any) -> list[Any]:
    levels = [_column_parts(index.get_level_values(level)) for level in range(index.nlevels)]
    return [levels, [*index.names], getattr(index, "freqstr", None)]


def _column_parts(column: Any) -> list[Any]:
    values = [None if type(it).__name__ in ("NAType", "NaTType") else it for it in column.tolist()]
    if column.dtype.name != "category":
        return [values, str(column.dtype)]
    return [values, [_column_parts(column.dtype.categories), column.dtype.ordered]]


def put_together(index: Any, labels: Any, columns: list[Any], name: Any) -> Any:
    pandas = __import__("pandas")

    def column_of(values: list[Any], kind: Any) -> Any:
        if type(kind) is list:
            kind = pandas.CategoricalDtype(column_of(*kind[0]), kind[1])
        return pandas.Series(values, dtype=kind)

    def index_of(levels: list[Any], names: list[Any], frequency: str | None) -> Any:
        arrays = [column_of(*level) for level in levels]
        if len(arrays) > 1:
            return pandas.MultiIndex.from_arrays(arrays, names=names)
        made = pandas.Index(arrays[0], dtype=arrays[0].dtype, name=names[0])
        return type(made)(made, freq=frequency) if frequency else made

    if labels is None:
        return column_of(*columns[0]).set_axis(index_of(*index)).rename(name)
    rows = index_of(*index)
    data = {position: column_of(*column) for position, column in enumerate(columns)}
    frame = pandas.DataFrame(data, index=range(len(rows)))
    return frame.set_axis(rows).set_axis(index_of(*labels), axis="columns")
