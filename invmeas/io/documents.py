"""JSON: named arrays, a list of rows, or a table in any of the layouts that pandas writes."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from invmeas.io.arrays import from_arrays
from invmeas.io.columns import is_counter
from invmeas.io.table import Hints, Table

_EPOCH_MILLISECONDS = (3e10, 1e13)  # between one year and three centuries from 1970


def from_json(content: Any, hints: Hints) -> Table:
    table = _table(content, hints)
    frame = table.frame.copy(deep=False)
    for position, (name, column) in enumerate(table.frame.items()):
        if (dates := _as_dates(column)) is not None:
            hints.notes.append(f"Took {name} for dates, in milliseconds since 1970.")
            frame.isetitem(position, dates)
    return replace(table, frame=frame)


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The index as a column, unless it only numbers the rows."""
    numbers = pd.RangeIndex(len(frame))
    return frame.reset_index(drop=not frame.index.name and frame.index.equals(numbers))


def _table(content: Any, hints: Hints) -> Table:
    if not isinstance(content, dict):
        return from_arrays({"": content}, hints)
    if {"schema", "data"} <= content.keys():
        return Table(pd.DataFrame(content["data"]))
    if {"columns", "data"} <= content.keys():
        frame = pd.DataFrame(content["data"], content.get("index"), content["columns"])
        return Table(with_index(frame))
    # pandas writes {row: value}, {row: {column: value}} or {column: {row: value}}.
    if _has_row_keys(content):
        return Table(pd.DataFrame.from_dict(content, orient="index").reset_index())
    if all(map(_has_row_keys, content.values())):
        return Table(pd.DataFrame(content).reset_index())
    return from_arrays(content, hints)


def _has_row_keys(content: Any) -> bool:
    """Whether it maps numbers or dates to anything but arrays."""
    return isinstance(content, dict) and all(
        key.lstrip("-")[:1].isdigit() and not isinstance(value, list)
        for key, value in content.items()
    )


def _as_dates(column: pd.Series) -> pd.Series | None:
    """JSON has no dates, so pandas and JavaScript write milliseconds since 1970 in their place."""
    name, numbers = str(column.name).lower(), pd.to_numeric(column, errors="coerce")
    known, (low, high) = numbers.dropna(), _EPOCH_MILLISECONDS
    whole_days = known.any() and not (known % 86_400_000).any()
    in_range = (whole_days or low < known.abs().max()) and known.abs().max() < high
    if not in_range or (known % 1).any() or re.search(r"[\W_][nuµ]s\b", name):
        return None
    named = re.search("date|time|^index$", name)
    whole_seconds = is_counter(numbers) and not (known % 1000).any()
    return pd.to_datetime(numbers, unit="ms") if named or whole_seconds else None
