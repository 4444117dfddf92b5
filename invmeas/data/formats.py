"""Each file format as a DataFrame. Scalars stored beside the arrays go into its `attrs`."""

import io
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from invmeas.data.inputs import MAX_COORDINATES
from invmeas.data.text import read_text
from invmeas.errors import InputError


def load_table(
    path: Path, decimal: str | None, sheet: str | None, wanted: Collection[str], notes: list[str]
) -> tuple[pd.DataFrame, str]:
    """The table in a local file, and the decimal mark of any numbers that are still text."""
    try:
        with path.open("rb") as file:
            suffix = path.suffix.lower()
            if suffix in _READERS:
                return _READERS[suffix](file, notes), decimal or "."
            if suffix in (".xlsx", ".xlsm"):
                return read_text(_sheet_as_text(file, sheet), decimal, wanted, notes, "|")
            with io.TextIOWrapper(file, "utf-8-sig", errors="replace") as text:
                return read_text(text, decimal, wanted, notes)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise InputError(f"cannot be read: {str(error).strip()}") from error


def _read_numpy(file: BinaryIO, notes: list[str]) -> pd.DataFrame:
    content = np.load(file, allow_pickle=False)
    return _from_arrays({"": content} if isinstance(content, np.ndarray) else content, notes)


def _read_matlab(file: BinaryIO, notes: list[str]) -> pd.DataFrame:
    from scipy.io import loadmat  # slow to import

    try:
        return _from_arrays(loadmat(file, simplify_cells=True), notes)
    except NotImplementedError:
        raise InputError("MATLAB's format 7.3 is not read; save it with the option -v7.") from None


def _read_parquet(file: BinaryIO, notes: list[str]) -> pd.DataFrame:
    return _with_index(pd.read_parquet(file))


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The index as a column, unless it only numbers the rows."""
    numbers = pd.RangeIndex(len(frame))
    return frame.reset_index(drop=not frame.index.name and frame.index.equals(numbers))


def _sheet_as_text(file: BinaryIO, sheet: str | None) -> io.StringIO:
    """A sheet has the same titles, units and footers as a text export, so it is read as one."""
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, engine="openpyxl")
    longest = max(map(len, sheets.values()))
    tables = [name for name, cells in sheets.items() if len(cells) > longest / 4]  # not the notes
    if sheet is None and len(tables) == 1:
        sheet = tables[0]
    if str(sheet) not in sheets:
        raise InputError(f"set sheet= to one of {list(sheets)}.")
    cells = sheets[str(sheet)].dropna(axis=1, how="all")
    return io.StringIO(cells.to_csv(sep="|", header=False, index=False, lineterminator="|\n"))


def _read_json(file: BinaryIO, notes: list[str]) -> pd.DataFrame:
    content = json.load(file)
    if not isinstance(content, dict):
        return _from_arrays({"": content}, notes)
    if {"columns", "data"} <= content.keys():
        return _with_index(pd.DataFrame(content["data"], content.get("index"), content["columns"]))
    # pandas writes {row: value}, {row: {column: value}} or {column: {row: value}}.
    if _has_row_keys(content):
        return pd.DataFrame.from_dict(content, orient="index").reset_index()
    if all(map(_has_row_keys, content.values())):
        return pd.DataFrame(content).reset_index()
    return _from_arrays(content, notes)


def _has_row_keys(content: Any) -> bool:
    """Whether it maps numbers or dates to anything but arrays."""
    return isinstance(content, dict) and all(
        key.lstrip("-")[:1].isdigit() and not isinstance(value, list)
        for key, value in content.items()
    )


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
    arrays = [
        (name, _stacked(array)) for name, array in leaves if array.size and 0 < array.ndim < 4
    ]
    if not arrays:
        raise InputError("found no arrays of samples.")
    records = max(len(array) for _, array in arrays)
    length = max(array.shape[1] for _, array in arrays)
    columns = [pd.Series(np.repeat(np.arange(records), length), name="record")] * (records > 1)
    for name, array in arrays:
        if array.shape[1] != length or len(array) not in (1, records):
            notes.append(f"Skipped {name!r}, whose shape does not fit the other arrays.")
            continue
        rows = np.broadcast_to(array, (records, *array.shape[1:])).reshape(records * length, -1)
        for index, column in enumerate(rows.T):
            title = (name if rows.shape[1] == 1 else f"{name}{index}") if name else index
            columns.append(pd.Series(column, name=title))
    if any(_is_transposed(array) for _, array in leaves):
        notes.append("A matrix looks transposed, so its rows were taken for columns.")
    frame = pd.concat(columns, axis=1)
    frame.attrs = {name: float(a) for name, a in leaves if a.ndim == 0 and a.dtype.kind in "iuf"}
    return frame


def _is_transposed(array: np.ndarray) -> bool:
    return array.ndim == 2 and len(array) <= MAX_COORDINATES < array.shape[1]


def _stacked(array: np.ndarray) -> np.ndarray:
    """The array as (records, n, d), in the byte order that pandas needs."""
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    array = array.T if _is_transposed(array) else array
    return array if array.ndim == 3 else array.reshape(1, len(array), -1)


_READERS = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".mat": _read_matlab,
    ".json": _read_json,
    ".parquet": _read_parquet,
}
