"""Data frames in and out: pandas, Polars, Arrow and whatever else narwhals knows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.exceptions import DuplicateError

from fleet.core.values import Json
from fleet.errors import Refused
from fleet.files.frame_columns import Column
from fleet.jobs.checking import from_python

_SAME_NAME = "Two of the frame's columns have the same name. Rename one."
_PANDAS_TYPES = {nw.String: "string", nw.Int64: "Int64", nw.Float64: "Float64", nw.Boolean: "boolean"}


class Frame:
    def __init__(self, frame: nw.DataFrame[Any], *, is_series: bool = False) -> None:
        self._frame, self.is_series = frame, is_series
        self._labels = {str(label): label for label in frame.columns}  # those of pandas need not be text
        if len(self._labels) < len(frame.columns):
            raise Refused(_SAME_NAME)

    @classmethod
    def of(cls, data: object) -> "Frame | None":
        """None if it is no frame. A series is a frame of one column, `input` if it has no name."""
        try:
            found: object = nw.from_native(data, pass_through=True, allow_series=True)
        except DuplicateError:
            raise Refused(_SAME_NAME) from None
        if isinstance(found, nw.LazyFrame):
            raise Refused("The frame is lazy, and its rows are needed now. Collect it first.")
        if isinstance(found, nw.Series):
            return cls(found.alias(found.name or "input").to_frame(), is_series=True)
        return cls(found) if isinstance(found, nw.DataFrame) else None

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def names(self) -> list[str]:
        return list(self._labels)

    def rows(self, names: Sequence[str]) -> Iterator[dict[str, Json]]:
        """The cells of these columns, with None for every kind of missing value."""
        columns = [map(_cell, self._frame.get_column(self._labels[name]).to_list()) for name in names]
        return (dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True))

    def extended(self, *groups: Mapping[str, Column]) -> Any:
        """A frame of the kind that was given, with these columns after its own. The last group is named first."""
        taken, named = set(self._labels), list[tuple[str, Column]]()
        for group in reversed(groups):
            named[:0] = [(_free_name(name, taken, group), column) for name, column in group.items()]
        frame = self._frame
        if frame.implementation.is_pandas_like():
            return self._extended_pandas(named)
        series = [nw.new_series(name, c.values, c.dtype, backend=frame.implementation) for name, c in named]
        return frame.with_columns(series).to_native()

    def _extended_pandas(self, named: list[tuple[str, Column]]) -> Any:
        """By position, since an index may repeat, and in the types that can hold a missing value."""
        pandas, frame = nw.get_native_namespace(self._frame), self._frame.to_native().copy()
        for name, column in named:
            if isinstance(column.dtype, nw.Datetime):
                dtype = "datetime64[us, UTC]" if column.dtype.time_zone else "datetime64[us]"
            else:
                dtype = _PANDAS_TYPES.get(type(column.dtype), "object")
            frame[name] = pandas.Series(
                column.objects, frame.index, "object" if column.is_json_text else dtype
            )
        return frame


def _cell(value: object) -> Json:
    """One gap turns a column of integers into floats, which must not change what its other rows say."""
    cell = from_python(value)
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) <= 2**53 else cell


def _free_name(name: str, taken: set[str], siblings: Collection[str]) -> str:
    """A name that is taken gets a number, so that no column is ever replaced."""
    if name in taken:
        numbered = (f"{name}_{number}" for number in count(2))
        name = next(each for each in numbered if each not in taken and each not in siblings)
    taken.add(name)
    return name
