"""A DataFrame or Series that a user passes in place of an array."""

import numpy as np
import pandas as pd

from invmeas.data.columns import record_label, require_numbers, signal_columns, with_distinct_names
from invmeas.data.series import Array
from invmeas.data.time_columns import evident_clock
from invmeas.errors import InputError


def unpack_frame(
    table: pd.DataFrame | pd.Series, timed: bool, notes: list[str]
) -> tuple[Array, Array | None, tuple[str, ...]]:
    """The table's values, times and names. `timed` says that times were passed beside it."""
    if isinstance(table, pd.Series):
        table = table.to_frame("x" if table.name is None else table.name)
    frame = with_distinct_names(table).infer_objects()
    if label := record_label(frame):
        raise InputError(
            f"Column {label.column!r} tells several records apart. Pass them as a list: "
            f"[part for _, part in frame.groupby({label.column!r})]."
        )
    clock = evident_clock(frame, None) if frame.shape[1] > 1 and len(frame) else None
    names = signal_columns(frame, clock.columns if clock else ())
    if not names:
        raise InputError(f"Found no column of numbers among {list(frame.columns)}.")
    if unused := [name for name in frame if name not in names]:
        notes.append(f"Took {', '.join(names)} for the signals, and not {', '.join(unused)}.")
    columns = [require_numbers(frame[name]).to_numpy(float, na_value=np.nan) for name in names]

    index = frame.index
    if not timed and not isinstance(index, pd.RangeIndex | pd.MultiIndex):
        by_index = evident_clock(index.to_frame(False, str(index.name or "index")), None)
        clock = by_index if by_index and (not clock or clock.counts_rows) else clock
    times = clock.times if clock and not timed and clock.orders(len(names)) else None
    return np.column_stack(columns), times, tuple(names)
