"""The library call that reads each format, by the file's suffix. Any other suffix is text."""

import bz2
import datetime
import gzip
import json
import lzma
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.arrays import from_arrays
from invmeas.io.documents import from_json, with_index
from invmeas.io.labelled import from_xarray
from invmeas.io.logs import log_reader, read_xvg
from invmeas.io.table import Hints, Table, stated_step
from invmeas.io.text import read_text

_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def load_table(path: Path, hints: Hints) -> Table:
    """The table in a local file."""
    unpack = _COMPRESSED.get(path.suffix.lower())
    suffix = Path(path.stem if unpack else path).suffix.lower()
    try:
        with (unpack or open)(path, "rb") as file:
            return _READERS.get(suffix, _read_text)(file, hints)
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(
            f"this format needs the extra `formats` ({error}). Install it with "
            'pip install ".[formats]" in the folder of invmeas.'
        ) from error
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise InputError(f"cannot be read: {str(error).strip()}") from error


def _decoded(file: BinaryIO) -> str:
    """UTF-8, or what a byte-order mark says, without the padding of a preallocated file."""
    raw = file.read()
    text = raw.decode(json.detect_encoding(raw), "replace").rstrip("\0\x1a")
    if "\0" in text:
        raise InputError(
            "this is not text: it holds zero bytes, as .xls, .zip and damaged files do. Save it "
            "as CSV or .xlsx, or unpack it."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_text(file: BinaryIO, hints: Hints) -> Table:
    text = _decoded(file)
    return (log_reader(text) or read_text)(text, hints)


def _read_json_lines(file: BinaryIO, hints: Hints) -> Table:
    lines = filter(str.strip, _decoded(file).split("\n"))
    return from_json(list(map(json.loads, lines)), hints)


def _read_numpy(file: BinaryIO, hints: Hints) -> Table:
    content = np.load(file, allow_pickle=False)
    return from_arrays({"": content} if isinstance(content, np.ndarray) else content, hints)


def _read_parquet(file: BinaryIO, hints: Hints) -> Table:
    frame = pd.read_parquet(file)
    return Table(with_index(frame), stated_step(frame.attrs))


def _read_workbook(file: BinaryIO, hints: Hints) -> Table:
    """A sheet has the same titles, units and footers as a text export, so it is read as one."""
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, engine="openpyxl")
    longest = max(map(len, sheets.values()))
    tables = [name for name, cells in sheets.items() if len(cells) > longest / 4]  # not the notes
    sheet = tables[0] if hints.sheet is None and len(tables) == 1 else str(hints.sheet)
    if sheet not in sheets:
        raise InputError(f"set sheet= to one of {list(sheets)}.")
    cells = sheets[sheet].dropna(axis=1, how="all").apply(_with_durations)
    text = cells.to_csv(sep="|", header=False, index=False, lineterminator="|\n")
    return read_text(text, hints, "|")


def _with_durations(cells: pd.Series) -> pd.Series:
    """Beside times of day, a workbook's dates in 1900 are durations of over 24 hours."""
    from openpyxl.utils.datetime import to_excel

    def as_duration(cell: Any) -> Any:
        late = isinstance(cell, datetime.datetime) and cell.year == 1900
        return str(pd.Timedelta(days=to_excel(cell)).round("ms")) if late else cell

    timed = any(isinstance(cell, datetime.time) for cell in cells)
    return cells.map(as_duration) if timed else cells


def _read_wav(file: BinaryIO, hints: Hints) -> Table:
    from scipy.io import wavfile  # slow to import

    rate, samples = wavfile.read(file)
    return Table(pd.DataFrame(samples.astype(float)), 1 / rate)


def _read_matlab(file: BinaryIO, hints: Hints) -> Table:
    from scipy.io import loadmat, matlab  # slow to import

    hints = replace(hints, trials_last=True)
    if matlab.matfile_version(file)[0] == 2:  # as saved with -v7.3
        return _read_hdf5(file, hints)
    content = loadmat(file, simplify_cells=True)
    if "__function_workspace__" in content:
        hints.notes.append("Skipped MATLAB objects, such as tables and datetimes: save arrays.")
    arrays = {k: v for k, v in content.items() if not isinstance(v, matlab.MatlabOpaque)}
    return from_arrays(arrays, hints)


def _read_hdf5(file: BinaryIO, hints: Hints) -> Table:
    import h5py

    def content(node: Any) -> Any:
        kind = node.attrs.get("MATLAB_class")
        settings = {name: a for name, a in node.attrs.items() if stated_step({name: a})}
        if "pandas_type" in node.attrs:
            raise InputError("this is pandas' own layout. Save the table with to_parquet.")
        if isinstance(node, h5py.Group):
            return settings | {k: content(v) for k, v in node.items() if not k.startswith("#")}
        if h5py.check_ref_dtype(node.dtype):  # MATLAB's cells, and the fields of its struct arrays
            return np.fromiter((content(node.file[cell]) for cell in node[()].flat), object)
        if kind == b"char" or "MATLAB_empty" in node.attrs:
            return ""
        values = node.asstr()[()] if h5py.check_string_dtype(node.dtype) else node[()]
        values = values.T if kind else values  # MATLAB stores its axes in reverse
        return settings | {node.name.rpartition("/")[2]: values} if settings else values

    with h5py.File(file) as root:
        return from_arrays(content(root), hints)


def _read_netcdf(file: BinaryIO, hints: Hints) -> Table:
    import xarray as xr

    with xr.open_dataset(file, decode_coords="all", decode_times=False) as dataset:
        for variable in dataset.variables.values():  # a model's own calendar has no real dates
            calendar, units = (str(variable.attrs.get(key, "")) for key in ("calendar", "units"))
            if calendar.endswith(("day", "leap")) or units.startswith(("month", "year")):
                variable.attrs.pop("units", None)
        return from_xarray(xr.decode_cf(dataset, decode_timedelta=False), hints)


def _read_tdms(file: BinaryIO, hints: Hints) -> Table:
    from nptdms import TdmsFile

    channels = [channel for group in TdmsFile.read(file).groups() for channel in group.channels()]
    named = [channel for channel in channels if channel.name.lower() in hints.wanted]
    step, *others = {stated_step(channel.properties) for channel in named or channels}
    if others:
        names = [channel.name for channel in channels]
        raise InputError(f"the channels differ in their rate; set columns= to some of {names}.")
    groups: dict[str, dict[str, Any]] = {}
    for channel in channels:
        groups.setdefault(channel.group_name, {})[channel.name] = channel[:]
    return replace(from_arrays(groups, hints), step=step)


_READERS: dict[str, Callable[[BinaryIO, Hints], Table]] = {
    **dict.fromkeys([".npy", ".npz"], _read_numpy),
    **dict.fromkeys([".jsonl", ".ndjson"], _read_json_lines),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm"], _read_workbook),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], _read_hdf5),
    **dict.fromkeys([".nc", ".nc4", ".cdf"], _read_netcdf),
    ".json": lambda file, hints: from_json(json.loads(_decoded(file)), hints),
    ".xvg": lambda file, hints: read_xvg(_decoded(file), hints),
    ".mat": _read_matlab,
    ".tdms": _read_tdms,
    ".wav": _read_wav,
}
