"""Files to recordings."""

import glob
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from invmeas.errors import InputError
from invmeas.io.cells import as_numbers_or_text
from invmeas.io.columns import with_distinct_names
from invmeas.io.formats import load_table
from invmeas.io.recording import Recording, counted
from invmeas.io.resampling import resampled
from invmeas.io.selection import Name, Selection, as_list
from invmeas.io.table import Hints, Table

PathLike = str | os.PathLike[str]


def read(
    path: PathLike | Sequence[PathLike],
    columns: Name | Sequence[Name] | None = None,
    time: Name | Sequence[Name] | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    group: Name | Sequence[Name] | None = None,
    dt: float | None = None,
    resample: str | float | None = None,
    skip: int | None = None,
    missing: Any = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | None = None,
) -> Recording:
    """Read text, a workbook, arrays, or what an instrument or a simulator wrote.

    Args:
        path: a local file, a glob pattern or a list of them. Each file is a record.
        columns: the signals, by name or by position from 0. By default, all evident ones.
        time: the time column, or the columns that a date is split over. "-name" reads ages, and
            [] says that there is none.
        where: keep only the rows with these values, as in {"station": "A"}.
        group: the column or columns whose values tell records apart.
        dt: the time step of a file without times, or of one count of its index or frame number.
        resample: average over bins, such as "7D" or "MS" for dates, or a width for numbers.
        skip: how many samples to leave out at the start of each record. Any number, 0 too,
            takes the place of the search for a start-up transient.
        missing: further words or numbers that mark a missing value; [] keeps codes such as -999.
        decimal: "," or ".", where the file leaves it open.
        dayfirst: whether 01/02/2024 is in February, where the file leaves it open.
        sheet: the worksheet, where a workbook has several tables.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal={decimal!r} must be '.' or ','.")
    if skip is not None and (not isinstance(skip, int) or skip < 0):
        raise InputError(f"skip={skip!r} must be a number of samples, 0 or more.")
    if dt is not None and not (isinstance(dt, Real) and 0 < dt < math.inf):
        raise InputError(f"dt={dt!r} must be a positive number.")
    if not isinstance(where or {}, Mapping):
        raise InputError(f"where= is a mapping such as {{station: A}}, not {where!r}.")
    rows = {name: as_list(wanted) for name, wanted in (where or {}).items()}
    codes, groups = [str(code) for code in as_list(missing)], as_list(group)
    fill_values = missing is None or bool(codes)
    selection = Selection(as_list(columns), time, rows, groups, dt, dayfirst, fill_values)
    wanted = selection.wanted
    records: list[pd.DataFrame] = []
    notes: list[str] = []
    angles: dict[str, float] = {}
    for file in _files(path):
        hints = Hints(wanted, rows, tuple(groups), decimal, sheet)
        try:
            table = load_table(file, hints)
            found = selection.records(_tidied(table, codes), hints.notes)
        except InputError as error:
            raise InputError(" ".join([f"{file}: {error}", *dict.fromkeys(hints.notes)])) from error
        found = [record.iloc[skip:] for record in found]
        records += [resampled(record, resample) for record in found] if resample else found
        names = tuple(found[0].columns)
        selection = replace(selection, columns=selection.columns or list(names))
        angles |= {name: period for name, period in table.angles.items() if name in names}
        notes += [f"{file.name}: {remark}" for remark in dict.fromkeys(hints.notes)]
    if skip:
        notes.append(f"Left out the first {counted(skip, 'sample')} of each record.")
    if resample:
        notes.append(f"Averaged over bins of {resample}, giving {sum(map(len, records)):,} rows.")
    samples: Any = [record.to_numpy(copy=True) for record in records]
    times: Any = [r.index.to_numpy(copy=True) if r.index.name else None for r in records]
    if len(records) == 1 or all(clock is None for clock in times):
        times = times[0]
    samples = samples[0] if len(records) == 1 else samples
    return Recording(samples, times, names, tuple(notes), angles, skip)


def _files(path: PathLike | Sequence[PathLike]) -> Iterator[Path]:
    if not as_list(path):
        raise InputError("No file was given.")
    for entry in as_list(path):
        file = Path(entry).expanduser()
        matches = [file] if file.exists() else sorted(map(Path, glob.glob(str(file))))  # noqa: PTH207
        if not matches:
            hint = " Download it first: only local files are read." if "://" in str(entry) else ""
            raise InputError(f"{entry}: there is no such file.{hint}")
        if folders := [match for match in matches if not match.is_file()]:
            raise InputError(f"{folders[0]} is not a file. For a folder, give a pattern: *.csv.")
        yield from matches


def _tidied(table: Table, missing: list[str]) -> Table:
    """Named and typed columns, without the empty ones that trailing separators leave."""
    frame = table.frame
    padding = [name for name in frame.columns if isinstance(name, int) and not frame[name].count()]
    frame = with_distinct_names(frame.drop(columns=padding))
    columns = {name: as_numbers_or_text(frame[name], table.decimal, missing) for name in frame}
    return replace(table, frame=pd.DataFrame(columns, copy=False))
