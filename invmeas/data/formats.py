"""Each file format as a DataFrame. Scalars stored beside the arrays go into its `attrs`."""

import io
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from invmeas.data.inputs import MAX_COORDINATES
from invmeas.data.text import read_text
from invmeas.errors import InputError


def load_table(
    path: Path, decimal: str | None, sheet: str | None, wanted: Collection[str], notes: list[str]
) -> tuple[pd.DataFrame, str]:
    """The table in a local file, and the decimal mark of any numbers that are still text."""
    with path.open("rb") as file:
        match path.suffix.lower():
            case ".npy":
                frame = _from_arrays({"": np.load(file, allow_pickle=False)}, notes)
            case ".npz":
                frame = _from_arrays(np.load(file, allow_pickle=False), notes)
            case ".mat":
                from scipy.io import loadmat  # slow to import

                frame = _from_arrays(loadmat(file, simplify_cells=True), notes)
            case ".json":
                frame = _from_json(json.load(file), notes)
            case ".parquet" | ".pq":
                frame = pd.read_parquet(file)
                frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index()
            case ".xlsx" | ".xlsm":
                return read_text(_sheet_as_text(file, sheet), decimal, wanted, notes)
            case _:
                with io.TextIOWrapper(file, "utf-8-sig", errors="replace") as text:
                    return read_text(text, decimal, wanted, notes)
    return frame, decimal or "."


def _sheet_as_text(file: io.BufferedReader, sheet: str | None) -> io.StringIO:
    """A sheet has the same titles, units and footers as a text export, so it is read as one."""
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, engine="openpyxl")
    longest = max(map(len, sheets.values()))
    tables = [name for name, cells in sheets.items() if len(cells) > longest / 4]
    if sheet is None and len(tables) == 1:
        sheet = tables[0]
    if str(sheet) not in sheets:
        raise InputError(f"set sheet= to one of {list(sheets)}.")
    cells = sheets[str(sheet)].dropna(axis=1, how="all")
    return io.StringIO(cells.to_csv(sep=";", header=False, index=False, lineterminator=";\n"))


def _from_json(content: Any, notes: list[str]) -> pd.DataFrame:
    if not isinstance(content, dict):
        return _from_arrays({"": content}, notes)
    if {"columns", "data"} <= content.keys():
        return pd.DataFrame(content["data"], columns=content["columns"])
    if all(isinstance(column, dict) for column in content.values()):
        frame = pd.DataFrame(content)  # as pandas writes it: {column: {row: value}}
        if frame.index.astype(str).str.match(r"\d").all():
            return frame.reset_index()
    return _from_arrays(content, notes)


def _leaves(content: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays in nested structures, each under its own last name."""
    for name, value in content.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(pd.json_normalize(value).items())
        elif isinstance(value, np.ndarray) and value.dtype.names:
            value = {field: value[field] for field in value.dtype.names}
        if isinstance(value, Mapping):
            yield from _leaves(value)
        elif not name.startswith("__"):
            yield name, np.asarray(value).squeeze()


def _from_arrays(content: Mapping[str, Any], notes: list[str]) -> pd.DataFrame:
    """Vectors and matrices of the greatest length as columns; (records, n, d) is stacked."""
    leaves = list(_leaves(content))
    arrays = [(name, array) for name, array in leaves if array.ndim in (1, 2, 3)]
    length = max(
        (max(array.shape[:2]) if array.ndim < 3 else array.shape[1] for _, array in arrays),
        default=0,
    )
    records = max((len(array) for _, array in arrays if array.ndim == 3), default=1)
    columns = [pd.Series(np.repeat(np.arange(records), length), name="record")] * (records > 1)
    for name, array in arrays:
        label = repr(name) if name else "the array"
        if array.ndim == 2 and len(array) <= MAX_COORDINATES < length == array.shape[1]:
            notes.append(
                f"Took the rows of {label} {array.shape} for columns: it looks transposed."
            )
            array = array.T
        if array.ndim < 3 and len(array) == length:
            array = np.broadcast_to(
                array.reshape(length, -1), (records, length, array[0].size if array.ndim > 1 else 1)
            )
        if array.shape[:2] != (records, length):
            notes.append(f"Skipped {label}, whose shape {array.shape} does not fit the rest.")
            continue
        for index, column in enumerate(array.reshape(records * length, -1).T):
            title = (name if array.shape[2] == 1 else f"{name}{index}") if name else index
            columns.append(pd.Series(column.astype(column.dtype.newbyteorder("=")), name=title))
    if not columns:
        raise InputError("found no arrays of samples.")
    frame = pd.concat(columns, axis=1)
    frame.attrs = {name: float(a) for name, a in leaves if a.ndim == 0 and a.dtype.kind in "iuf"}
    return frame
