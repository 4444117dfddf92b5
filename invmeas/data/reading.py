"""Files to recordings."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from invmeas.data.cells import as_numbers_or_text
from invmeas.data.columns import with_distinct_names
from invmeas.data.formats import load_table
from invmeas.data.resampling import resampled
from invmeas.data.selection import Name, Selection, as_list
from invmeas.data.series import Recording, Series, counted
from invmeas.errors import InputError

PathLike = str | os.PathLike[str]


def read(
    path: PathLike | Sequence[PathLike],
    columns: Name | Sequence[Name] | None = None,
    time: Name | Sequence[Name] | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    group: Name | None = None,
    resample: str | float | None = None,
    skip: int | None = None,
    missing: Any = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | None = None,
) -> Recording:
    """Read delimited text, .npy, .npz, .mat, .json, .parquet or .xlsx.

    Args:
        path: a local file, a glob pattern or a list of them. Each file is a record.
        columns: the signals, by name or by position from 0. By default, all evident ones.
        time: the time column, or the columns that a date is split over. "-name" reads ages, and
            [] says that there is none.
        where: keep only the rows with these values, as in {"station": "A"}.
        group: a column whose values tell records apart.
        resample: average over bins, such as "7D" or "MS" for dates, or a width for numbers.
        skip: how many samples to leave out at the start of each record.
        missing: further words or numbers that mark a missing value.
        decimal: "," or ".", where the file leaves it open.
        dayfirst: whether 01/02/2024 is in February, where the file leaves it open.
        sheet: the worksheet, where a workbook has several tables.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal={decimal!r} must be '.' or ','.")
    if skip is not None and (not isinstance(skip, int) or skip < 0):
        raise InputError(f"skip={skip!r} must be a number of samples, 0 or more.")
    selection = Selection(as_list(columns), time, dict(where or {}), group, dayfirst)
    codes = [str(code) for code in as_list(missing)]
    records: list[Series] = []
    notes: list[str] = []
    for file in _files(path):
        remarks: list[str] = []
        try:
            frame, mark = load_table(file, decimal, sheet, selection.wanted, remarks)
            names, found = selection.records(_tidied(frame, mark, codes), remarks)
        except InputError as error:
            raise InputError(" ".join([f"{file}: {error}", *remarks])) from error
        found = [record[skip:] for record in found]
        records += [resampled(record, resample) for record in found] if resample else found
        selection = replace(selection, columns=selection.columns or list(names))
        notes += [f"{file.name}: {remark}" for remark in remarks]
    if skip:
        notes.append(f"Left out the first {counted(skip, 'sample')} of each record.")
    if resample:
        notes.append(f"Averaged over bins of {resample}, giving {sum(map(len, records)):,} rows.")
    if len(records) == 1:
        return Recording(records[0].values, records[0].times, names, tuple(notes), skip=skip)
    clocks = [record.times for record in records]
    times = None if all(clock is None for clock in clocks) else clocks
    return Recording([record.values for record in records], times, names, tuple(notes), skip=skip)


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


def _tidied(frame: pd.DataFrame, decimal: str, missing: list[str]) -> pd.DataFrame:
    """Named and typed columns, without the empty ones that trailing separators leave."""
    padding = [name for name in frame.columns if isinstance(name, int) and not frame[name].count()]
    table = with_distinct_names(frame.drop(columns=padding))
    columns = {name: as_numbers_or_text(table[name], decimal, missing) for name in table}
    table = pd.DataFrame(columns, copy=False)
    table.attrs = frame.attrs
    return table
