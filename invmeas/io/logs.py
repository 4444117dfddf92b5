"""Text that declares its own columns: GROMACS, PLUMED, LAMMPS and LabVIEW."""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.columns import RecordLabel, is_counter
from invmeas.io.table import Hints, Table

_HEAD = 2**16  # characters searched for the signature of a format
_THERMO = re.compile(
    r"^(?P<names>(?=[^\n]*\b(?:Step|Time)\b)[^\n:=#]*)\n(?= *-?\d)(?P<rows>.*?)(?:^Loop time|\Z)",
    re.MULTILINE | re.DOTALL,
)
_TIMESTEP = re.compile(r"^ *(?:timestep|Time step *:)\s+([\d.][-+\d.eE]*)", re.MULTILINE)
_BOOKKEEPING = ("CPU", "CPULeft", "S/CPU", "T/CPU", "Elapsed", "Elaplong")  # of the run itself


def log_reader(text: str) -> Callable[[str, Hints], Table] | None:
    """The reader of the format whose signature the text bears, if any."""
    signatures = {
        r"^#! *FIELDS": _read_plumed,
        r"^@\s*(title|[xy]axis|TYPE|s0)\b": read_xvg,
        r"^(LAMMPS \(|Per MPI rank memory|Loop time of|ITEM: TIMESTEP)": _read_lammps,
        r"\ALabVIEW Measurement": _read_labview,
    }
    return next((read for s, read in signatures.items() if re.search(s, text[:_HEAD], re.M)), None)


def read_xvg(text: str, hints: Hints) -> Table:
    """The first column is the x axis, and the legends name the others."""
    sets = re.split(r"(?m)^&.*", re.sub(r"(?m)^\s*[#@].*", "", text))
    if not any(map(str.strip, sets)):
        raise InputError("found no table of numbers.")
    first, *others = (_rows(block) for block in sets if block.strip())
    if any(not other[0].equals(first[0]) for other in others):
        raise InputError("its sets, parted by &, differ in their times. Save each in its own file.")
    frame = pd.concat([first, *(other.iloc[:, 1:] for other in others)], axis=1, ignore_index=True)
    axes = dict(re.findall(r'(?m)^@\s*([xy])axis\s+label\s+"(.+)"', text))
    legends = re.findall(r'(?m)^@\s*(?:s(\d+)\s+legend|legend\s+string\s+(\d+))\s+"(.*)"', text)
    names = {int(new or old) + 1: legend for new, old, legend in legends}
    if frame.shape[1] == 2 and "y" in axes:
        names.setdefault(1, axes["y"])
    if "x" in axes or is_counter(frame[0]):
        names[0] = axes.get("x", "time")
    return Table(frame.rename(columns=names))


def _read_plumed(text: str, hints: Hints) -> Table:
    """Each restart writes the names of the fields again."""
    _, *parts = re.split(r"(?m)^#! *FIELDS(.*)", text)
    blocks = [
        _rows(rows, names.split()) for names, rows in zip(parts[::2], parts[1::2], strict=True)
    ]
    ends = dict(re.findall(r"(?m)^#! *SET\s+(m(?:in|ax)_\S+)\s+(\S+)", text))
    angles = {
        name: _with_pi(ends[f"max_{name}"]) - _with_pi(ends[f"min_{name}"])
        for name in blocks[0]
        if {f"min_{name}", f"max_{name}"} <= ends.keys()
    }
    return replace(_joined(blocks), angles=angles)


def _with_pi(number: str) -> float:
    """The value of 180, -pi, 2pi or 2*pi."""
    factor, pi, _ = number.lower().partition("pi")
    factor = factor.rstrip("*")
    return float(factor if factor.strip("+-") else f"{factor}1") * (math.pi if pi else 1)


def _read_lammps(text: str, hints: Hints) -> Table:
    """The thermodynamic output of each run. They differ in purpose, so the user picks one."""
    runs: list[pd.DataFrame] = []
    for run in _THERMO.finditer(text):
        names, lines = run["names"].split(), run["rows"].split("\n")  # with warnings among them
        rows = [
            row for row in lines if re.match(r"\s*-?\d", row) and len(row.split()) == len(names)
        ]
        frame = _rows("\n".join(rows), names).assign(run=len(runs) + 1)
        if "Time" not in frame and (steps := _TIMESTEP.findall(text, 0, run.start())):
            frame["Time"] = frame["Step"] * float(steps[-1])
        runs.append(frame)
    if not runs:
        raise InputError("found no table headed Step. Of LAMMPS' files, only such logs are read.")
    chosen = [run for k, run in enumerate(runs, 1) if k in hints.where.get("run", [k])] or runs
    frame = pd.concat(chosen, ignore_index=True)
    if "Time" in frame and frame["Time"].isna().any():
        frame = frame.drop(columns="Time")
    extras = [name for name in _BOOKKEEPING if name.lower() not in hints.wanted]
    frame = frame.drop(columns=extras, errors="ignore")
    return Table(frame, step=1.0, label=RecordLabel(("run",), one_system=False))


def _read_labview(text: str, hints: Hints) -> Table:
    """Each segment has a header, and then a table from X_Value on, whose times may be blank."""
    head, *parts = re.split(r"(?m)^\*\*\*End_of_Header\*\*\*.*\n", text)
    separator = "," if re.search(r"(?m)^Separator.Comma", head) else "\t"
    decimal = "," if re.search(r"(?m)^Decimal_Separator.,", head) else "."

    def setting(header: str, key: str) -> float:
        cells = re.findall(rf"(?m)^{key}{separator}(.*)", header)[-1].split(separator)
        value, *others = {float(cell.replace(decimal, ".")) for cell in cells if cell.strip()}
        if others:
            raise InputError(f"its channels differ in {key}. Save them at one rate.")
        return value

    blocks = []
    for header, part in pairwise(parts):
        rows = re.split(rf"(?m)^(?:Channels|Notes){separator}|^\*\*\*", part)[0]
        frame = pd.read_csv(io.StringIO(rows), sep=separator, decimal=decimal, index_col=False)
        frame = frame.drop(columns="Comment", errors="ignore").dropna(how="all")
        times, step = frame["X_Value"], setting(header, "Delta_X")
        if times.isna().all():
            times = setting(header, "X0") + step * np.arange(len(frame))
        signals = [name for name in frame if not name.startswith(("X_Value", "Unnamed"))]
        blocks.append(frame[signals].assign(time=times))
    return _joined(blocks)


def _rows(text: str, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Numbers between blanks."""
    frame = pd.read_csv(io.StringIO(text), sep=r"\s+", comment="#", header=None, names=names)
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError(f"its rows have more cells than the columns {names}.")
    return frame


def _joined(blocks: list[pd.DataFrame]) -> Table:
    """The blocks end to end. One whose time does not carry on from the last starts a record."""
    blocks = [block for block in blocks if len(block)]
    restarts = [
        "time" not in b or b["time"].iloc[0] <= a["time"].iloc[-1] for a, b in pairwise(blocks)
    ]
    frame = pd.concat(blocks, ignore_index=True)
    if not any(restarts):
        return Table(frame)
    frame["record"] = np.repeat(np.cumsum([0, *restarts]), [len(block) for block in blocks])
    return Table(frame, label=RecordLabel(("record",), one_system=True))
