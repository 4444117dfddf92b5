"""From a table to records: the rows, signals and times to use."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.cells import without_fill_values
from invmeas.io.columns import (
    FLAG_VALUES,
    TRACK,
    RecordLabel,
    bare_name,
    find_column,
    is_numeric,
    matching,
    record_label,
    require_numbers,
    signal_columns,
)
from invmeas.io.recording import REVERSED, Array, counted
from invmeas.io.table import Table
from invmeas.io.time_columns import Clock, evident_clock, named_clock, perhaps_time

Name = str | int

_POSITION = r"(position )?[xyz]"
_OF_A_SPOT = r"quality|ecc|radius|.*intensity.*"  # what a tracker measures beside its position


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
    where: dict[str, list[Any]]
    group: list[Name]
    dt: float | None
    dayfirst: bool | None
    fill_values: bool  # whether codes such as -999 mark gaps

    @property
    def wanted(self) -> set[str]:
        """Every column that is named, in lower case."""
        names = [*self.columns, *as_list(self.time), *self.where, *self.group]
        return {name.lower() for name in names if isinstance(name, str)}

    def records(self, table: Table, notes: list[str]) -> list[pd.DataFrame]:
        """The signals of each record, on an index named "time" if they have times."""
        frame = table.frame
        for name, wanted in self.where.items():
            frame = frame[matching(frame[find_column(frame, name)], wanted)]
        names = [find_column(frame, name) for name in self.columns]
        label = self._label(table, frame)
        labels = list(label.columns) if label else []
        clock = self._clock(frame, names, labels, self.dt or table.step)
        taken = labels + list(clock.columns if clock else ())
        names = names or _evident_signals(frame, taken, notes)
        values = np.column_stack([self._signal(frame[name], notes) for name in names])

        times, source = self._times(clock, table.step, len(frame), len(names))
        rows = np.ones(len(frame), bool) if times is None else ~pd.isna(times)
        rows &= frame[labels].notna().all(axis=1).to_numpy()
        gaps = np.isnan(values[rows]).any(axis=1)
        notes.append(
            f"Read {', '.join(names)} {source}: {counted(int(rows.sum()), 'row')}, "
            f"{int(gaps.sum()):,} with missing values, {int((~rows).sum()):,} dropped."
        )
        index = None if times is None else pd.Index(times, name="time")
        whole = pd.DataFrame(values, index, names, copy=False)[rows]
        parts = _groups(whole, frame.loc[rows, labels], label, notes) if label else [whole]
        if clock and clock.forward and times is not None:
            parts = [_in_order(part, bool(label), notes) for part in parts]
        return parts

    def _label(self, table: Table, frame: pd.DataFrame) -> RecordLabel | None:
        if not self.group:
            return table.label or record_label(frame)
        declared = table.label.columns if table.label and table.label.one_system else ()
        names = (*(find_column(frame, name) for name in self.group), *declared)
        return RecordLabel(tuple(dict.fromkeys(names)), one_system=True)

    def _clock(
        self, frame: pd.DataFrame, signals: list[str], labels: list[str], step: float | None
    ) -> Clock | None:
        if as_list(self.time):
            return named_clock(frame, as_list(self.time), self.dayfirst)
        if self.time is not None:
            return None  # time=[]
        rest = [name for name in frame if name not in signals + labels and frame[name].count()]
        if not signals and len(rest) == 1 and is_numeric(frame[rest[0]]):
            return None  # a lone column is the signal, whatever it looks like
        clock = evident_clock(frame[rest], self.dayfirst, [frame[name] for name in labels])
        if not step and (not clock or clock.counts_rows) and (name := perhaps_time(frame[rest])):
            raise InputError(
                f"column {name!r} only rises or falls, but neither its name nor its steps show a "
                f"time. Set time={name} if it is one. If not, give the time step as dt=, or set "
                "time=[]."
            )
        return clock

    def _times(
        self, clock: Clock | None, stated: float | None, rows: int, signals: int
    ) -> tuple[Array | None, str]:
        """The rows' times, and the words that say where they are from."""
        counts = not clock or clock.counts_rows
        if self.dt and clock and not counts and (not self.time or clock.times.dtype.kind != "f"):
            raise InputError(
                f"dt= is for a file without times, and {clock.columns[0]!r} holds them. Leave it "
                "out, or set time=[] to ignore that column."
            )
        if step := self.dt or (counts and stated):
            per = f" for each count of {clock.columns[0]}" if clock else ""
            steps = clock.times if clock else np.arange(rows)
            return step * steps, f"at {'a' if self.dt else 'the stated'} time step of {step:g}{per}"
        if clock is None:
            return None, "without times"
        if not clock.orders(signals):
            return None, f"without times (if the rows are in order, set time={clock.columns[0]})"
        return clock.times, f"against {', '.join(clock.columns)}"

    def _signal(self, column: pd.Series, notes: list[str]) -> Array:
        given = require_numbers(column).to_numpy(float, na_value=np.nan)
        values = without_fill_values(given) if self.fill_values else given
        if len(codes := given[np.isnan(values) & ~np.isnan(given)]):
            notes.append(
                f"Took {codes[0]:g} in {column.name} for a gap, in {counted(len(codes), 'row')}. "
                "To prevent this, set missing=[]."
            )
        if np.isnan(values).all():
            raise InputError(f"column {column.name!r} has no values.")
        return values


def _evident_signals(frame: pd.DataFrame, taken: list[str], notes: list[str]) -> list[str]:
    """All columns that can be states, unless some look like flags or sparse extras."""
    names = signal_columns(frame, taken)
    names = [name for name in names if frame[name].min() != frame[name].max()] or names
    bare = {name: bare_name(name) for name in frame}
    if all(any(re.fullmatch(kind, name) for name in bare.values()) for kind in (TRACK, _OF_A_SPOT)):
        names = [name for name in names if re.fullmatch(_POSITION, bare[name])] or names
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
        notes.append(f"Left out {', '.join(unused)}: no signals, by their names or contents.")
    return names


def _is_doubtful(column: pd.Series) -> bool:
    """Whether its name is repeated, or it is mostly one value or empty, or a flag of few values."""
    counts = column.value_counts(dropna=False)
    flag = len(counts) <= min(FLAG_VALUES, len(column) / 20)
    mostly_one_value = counts.iloc[0] > max(1, len(column) / 2)
    return bool(re.search(r"@\d+$", column.name)) or mostly_one_value or flag


def _groups(
    whole: pd.DataFrame, labels: pd.DataFrame, label: RecordLabel, notes: list[str]
) -> list[pd.DataFrame]:
    """One record for each value of the label that has any data."""
    name = ", ".join(label.columns)
    groups = labels.groupby(list(label.columns), sort=False, observed=True).indices
    complete = np.isfinite(whole.to_numpy()).all(axis=1)
    parts = {key: rows for key, rows in groups.items() if complete[rows].any()}
    if not parts:
        raise InputError(f"no {name} has values in all of these columns; set columns=.")
    keys = ["/".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in parts]
    source = label.columns[0]
    sources = labels[source][complete].unique().tolist()
    if len(sources) > 1 and not label.one_system:
        pooled = source if len(label.columns) == 1 else f"[{name}]"
        raise InputError(
            f"column {source!r} tells apart {len(sources)} sources, {sources[:10]}. Choose one "
            f"with where={{{source}: {sources[-1]}}}, or set group={pooled} if all measure the "
            "same system."
        )
    if len(parts) > 1:
        notes.append(
            f"Split by {name} into {counted(len(keys), 'record')}: {', '.join(keys[:10])}."
        )
    return [whole.iloc[rows] for rows in parts.values()]


def _in_order(record: pd.DataFrame, labelled: bool, notes: list[str]) -> pd.DataFrame:
    """Unlabelled rows in no order may be several runs, which `prepare` is left to judge."""
    times = record.index
    if times.is_monotonic_increasing:
        return record
    if times.is_monotonic_decreasing:
        notes.append(REVERSED)
        return record.iloc[::-1]
    if labelled:
        notes.append("Sorted each record by time.")
    return record.sort_index(kind="stable") if labelled else record
