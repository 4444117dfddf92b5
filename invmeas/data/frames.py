"""A pandas or xarray object that a user passes in place of an array."""

from typing import Any

import numpy as np
import pandas as pd

from invmeas.data.series import Array
from invmeas.errors import InputError
from invmeas.io.columns import record_label, require_numbers, signal_columns, with_distinct_names
from invmeas.io.labelled import from_xarray
from invmeas.io.table import Hints
from invmeas.io.time_columns import evident_clock, perhaps_time


def unpack_frame(
    table: pd.DataFrame | pd.Series, timed: bool, notes: list[str]
) -> tuple[Array, Array | None, tuple[str, ...]]:
    """The table's values, times and names. `timed` says that times were passed beside it."""
    if isinstance(table, pd.Series):
        table = table.to_frame("x" if table.name is None else table.name)
    frame = with_distinct_names(table).infer_objects()
    if label := record_label(frame):
        raise InputError(
            f"Column {label.columns[0]!r} tells several records apart. Pass them as a list: "
            f"[part for _, part in frame.groupby({list(label.columns)})]."
        )
    clock = evident_clock(frame) if frame.shape[1] > 1 and len(frame) else None
    names = signal_columns(frame, clock.columns if clock else ())
    if not names:
        raise InputError(f"Found no column of numbers among {list(frame.columns)}.")
    if unused := [name for name in frame if name not in names]:
        notes.append(f"Took {', '.join(names)} for the signals, and not {', '.join(unused)}.")
    columns = [require_numbers(frame[name]).to_numpy(float, na_value=np.nan) for name in names]

    index, unclear = frame.index, perhaps_time(frame[unused]) if unused else None
    if not timed and not isinstance(index, pd.RangeIndex | pd.MultiIndex):
        title = index.name or ("time" if index.dtype.kind == "f" else "index")
        indexed = index.to_frame(False, str(title))
        by_index, unclear = evident_clock(indexed), perhaps_time(indexed) or unclear
        clock = by_index if by_index and (not clock or clock.counts_rows) else clock
    if unclear and not timed and (not clock or clock.counts_rows):
        raise InputError(
            f"{unclear!r} only rises or falls, but neither its name nor its steps show a time. "
            "Pass it as times= if it is one, and drop it if not."
        )
    times = clock.times if clock and not timed and clock.orders(len(names)) else None
    return np.column_stack(columns), times, tuple(names)


def frames_of(labelled: Any, notes: list[str]) -> list[Any]:
    """The records of an xarray object. Unnamed axes mean what they do in a plain array."""
    unnamed = all(str(dim).startswith("dim_") for dim in labelled.dims) and not labelled.coords
    if unnamed and not hasattr(labelled, "data_vars"):
        return list(labelled.values) if labelled.ndim == 3 else [labelled.values]
    table = from_xarray(labelled, Hints(notes=notes))
    frames = [table.frame]
    if table.label:
        labels = list(table.label.columns)
        frames = [part.drop(columns=labels) for _, part in table.frame.groupby(labels, sort=False)]
        if len(frames) > 1 and not table.label.one_system:
            raise InputError(
                f"The dimensions {labels} tell sources apart. Choose one with .sel, or pass them "
                "as a list if all measure the same system."
            )
    if table.step:
        return [f.set_axis(pd.Index(table.step * np.arange(len(f)), name="time")) for f in frames]
    return [frame.reset_index(drop=True) for frame in frames]
