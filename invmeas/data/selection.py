"""From a table to records: the rows, signals and times to use."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from invmeas.data.cells import without_fill_values
from invmeas.data.columns import (
    FLAG_VALUES,
    RecordLabel,
    find_column,
    is_numeric,
    record_label,
    require_numbers,
    signal_columns,
)
from invmeas.data.series import Array, Series, counted
from invmeas.data.time_columns import Clock, evident_clock, named_clock
from invmeas.errors import InputError

Name = str | int

_STEP_NAMES = {"increment", "dt", "tinterval"}
_RATE_NAMES = {"fs", "samplerate", "sample_rate", "sampling_rate"}


def as_list(items: Any) -> list[Any]:
    """An option that takes one value or several, as a list."""
    if items is None:
        return []
    return [items] if isinstance(items, str | int | float | os.PathLike) else list(items)


@dataclass(frozen=True)
class Selection:
    """The rows and columns that the user asked for."""

    columns: list[Name]
    time: Name | Sequence[Name] | None
    where: dict[str, Any]
    group: Name | None
    dayfirst: bool | None

    @property
    def wanted(self) -> list[str]:
        return [name for name in self.columns + as_list(self.time) if isinstance(name, str)]

    def records(
        self, frame: pd.DataFrame, notes: list[str]
    ) -> tuple[tuple[str, ...], list[Series]]:
        """The names of the signals, and their records."""
        for name, wanted in self.where.items():
            frame = _rows_where(frame, find_column(frame, name), as_list(wanted))
        names = [find_column(frame, name) for name in self.columns]
        label = (
            record_label(frame)
            if self.group is None
            else RecordLabel(find_column(frame, self.group), one_system=True)
        )
        taken = [label.column] if label else []
        clock = self._clock(frame, names + taken)
        taken += clock.columns if clock else ()
        names = names or _evident_signals(frame, taken, notes)
        values = np.column_stack([_signal(frame[name]) for name in names])

        times, source = _times(clock, frame, len(names))
        rows = np.ones(len(frame), bool) if times is None else ~pd.isna(times)
        gaps = np.isnan(values[rows]).any(axis=1)
        notes.append(
            f"Read {', '.join(names)} {source}: {counted(int(rows.sum()), 'row')}, "
            f"{int(gaps.sum()):,} with missing values, {int((~rows).sum()):,} dropped."
        )
        whole = Series(values, times)
        parts = _groups(whole, frame, label, rows, notes) if label else [whole[rows]]
        if clock and clock.forward:
            parts = [part[::-1] if _newest_first(part) else part for part in parts]
        return tuple(names), parts

    def _clock(self, frame: pd.DataFrame, taken: list[str]) -> Clock | None:
        if as_list(self.time):
            return named_clock(frame, as_list(self.time), self.dayfirst)
        if self.time is not None:
            return None  # time=[]
        rest = [name for name in frame if name not in taken and frame[name].count()]
        if not self.columns and len(rest) == 1 and is_numeric(frame[rest[0]]):
            return None  # a lone column is the signal, whatever it looks like
        return evident_clock(frame[rest], self.dayfirst)


def _signal(column: pd.Series) -> Array:
    values = without_fill_values(require_numbers(column))
    if np.isnan(values).all():
        raise InputError(f"column {column.name!r} has no values.")
    return values


def _rows_where(frame: pd.DataFrame, name: str, wanted: list[Any]) -> pd.DataFrame:
    column = frame[name]
    numbers = pd.to_numeric(pd.Series(wanted, dtype=object), errors="coerce").dropna()
    words = list(map(str, wanted))
    chosen = column.isin(numbers) if is_numeric(column) else column.astype(str).isin(words)
    if not chosen.any():
        present = column.dropna().unique()[:20].tolist()
        raise InputError(f"no row has {name} in {wanted}; its values include {present}.")
    return frame[chosen]


def _evident_signals(frame: pd.DataFrame, taken: list[str], notes: list[str]) -> list[str]:
    """All columns that can be states, unless some look like flags or sparse extras."""
    names = signal_columns(frame, taken)
    names = [name for name in names if frame[name].min() != frame[name].max()] or names
    if len(names) >= 12 and {name[:3].lower() for name in names} >= {"jan", "feb", "nov"}:
        raise InputError(
            "the table has a column for each month. Save it with a row for each month, or set "
            "columns= to take the months for separate signals."
        )
    if not names:
        raise InputError(f"found no column of samples among {list(frame.columns)}.")
    sample = frame[names].iloc[:: max(1, len(frame) // 5000)]
    if len(names) > 1 and (doubtful := [name for name in names if _is_doubtful(sample[name])]):
        raise InputError(
            f"it is not plain that all columns are signals, {doubtful[0]!r} for one; set "
            f"columns= to some of {names}."
        )
    if unused := [name for name in frame if name not in names + taken]:
        notes.append(f"Left out {', '.join(unused)}: text, counters, constant or empty.")
    return names


def _is_doubtful(column: pd.Series) -> bool:
    """Whether its name is repeated, or it is mostly one value or empty, or a flag of few values."""
    counts = column.value_counts(dropna=False)
    flag = len(counts) <= min(FLAG_VALUES, len(column) / 20)
    mostly_one_value = counts.iloc[0] > max(1, len(column) / 2)
    return bool(re.search(r"@\d+$", column.name)) or mostly_one_value or flag


def _times(clock: Clock | None, frame: pd.DataFrame, signals: int) -> tuple[Array | None, str]:
    """The rows' times, and the words that say where they are from."""
    settings = {name.lower(): value for name, value in frame.attrs.items() if value > 0}
    steps = [settings[name] for name in _STEP_NAMES & settings.keys()]
    steps += [1 / settings[name] for name in _RATE_NAMES & settings.keys()]
    if steps and (clock is None or clock.counts_rows):
        counts = clock.times if clock else np.arange(len(frame))
        return steps[0] * counts, f"at the file's time step of {steps[0]:g}"
    if clock is None:
        return None, "without times"
    if not clock.orders(signals):
        return None, f"without times (if the rows are in order, set time={clock.columns[0]})"
    return clock.times, f"against {', '.join(clock.columns)}"


def _groups(
    whole: Series, frame: pd.DataFrame, label: RecordLabel, rows: Array, notes: list[str]
) -> list[Series]:
    """One record for each value of the label that has any data."""
    name = label.column
    groups = frame.groupby(name, sort=False, dropna=False, observed=True).indices
    parts = {key: whole[members[rows[members]]] for key, members in groups.items()}
    parts = {key: part for key, part in parts.items() if np.isfinite(part.values).all(axis=1).any()}
    keys = [str(key) for key in parts]
    if not parts:
        raise InputError(f"no {name} has values in all of these columns; set columns=.")
    if len(parts) > 1 and not label.one_system:
        raise InputError(
            f"column {name!r} tells apart {len(parts)} sources, {keys[:10]}. Choose one with "
            f"where={{{name}: {keys[0]}}}, or set group={name} if all measure the same system."
        )
    notes.append(f"Split by {name} into {counted(len(parts), 'record')}: {', '.join(keys[:10])}.")
    return list(parts.values())


def _newest_first(record: Series) -> bool:
    times = record.times
    if times is None or len(times) < 2:
        return False
    return bool(times[-1] < times[0] and (times[1:] <= times[:-1]).all())
