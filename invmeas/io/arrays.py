"""Named arrays, however deeply they are nested in structs, cells and groups, as one table."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.columns import RUN, RecordLabel, bare_name
from invmeas.io.recording import MAX_COORDINATES, Array, stack_note
from invmeas.io.table import Hints, Table, stated_step

Leaf = tuple[str, list[Array]]  # a name, and its array in each record


def from_arrays(content: Mapping[str, Any], hints: Hints) -> Table:
    """Vectors and matrices of the greatest length, or of a wanted one's length, as columns."""
    leaves, by_record = list(_leaves(content, hints.notes)), "record" in hints.group
    arrays = [
        (name, [_upright(part, [] if by_record else hints.notes) for part in parts])
        for name, parts in leaves
        if all(part.size and part.ndim in (1, 2) for part in parts)
    ]
    if not arrays:
        raise InputError("found no arrays of samples.")
    if by_record and all(len(parts) == 1 and name != "record" for name, parts in arrays):
        arrays = [(name, list(matrix.T[..., None])) for name, [matrix] in arrays]
    named = [leaf for leaf in arrays if leaf[0].lower() in hints.wanted]
    lengths = max(([len(part) for part in parts] for _, parts in named or arrays), key=sum)
    records = np.repeat(np.arange(len(lengths)), lengths)
    columns = []
    for name, parts in arrays:
        parts = parts * len(lengths) if len(parts) == 1 else parts  # such as times that all share
        if [part.shape for part in parts] != [(n, parts[0].shape[1]) for n in lengths]:
            hints.notes.append(f"Skipped {name!r}, whose shape does not fit the other arrays.")
            continue
        rows = np.concatenate(parts)
        for index, column in enumerate(rows.T):
            title = (name if rows.shape[1] == 1 else f"{name}{index}") if name else index
            columns.append(pd.Series(column, name=title))
    frame, label = pd.concat(columns, axis=1), None
    if len(lengths) > 1:
        frame["record"], label = records, RecordLabel(("record",), one_system=True)

    settings = [(name, parts[0]) for name, parts in leaves if parts[0].size in (1, len(lengths))]
    steps = [[stated_step({name: value}) for value in a.flat] for name, a in settings]
    step, *others = next((dict.fromkeys(each) for each in steps if each[0]), [None])
    if others:
        raise InputError("the records differ in their time step. Save their times beside them.")
    return Table(frame, step, label=label)


def _leaves(content: Mapping[str, Any], notes: list[str]) -> Iterator[Leaf]:
    """The arrays in nested structures, each under its own last name."""
    if runs := [name for name in content if _is_run(name, content[name])]:
        runs.sort(key=lambda name: (len(name), name))  # 2 before 10
        rest = {name: content[name] for name in content if name not in runs}
        content = rest | {"": [content[name] for name in runs]}
    for name, value in content.items():
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
            value = value.ravel() if _holds(value.ravel(), np.ndarray | Mapping) else value
        if _holds(value, Mapping):
            value = {key: cells.to_numpy() for key, cells in pd.json_normalize(list(value)).items()}
        elif isinstance(value, np.ndarray) and value.dtype.names:
            value = {field: value[field] for field in value.dtype.names}
        if isinstance(value, Mapping):
            yield from _leaves(value, notes)
        elif not name.startswith("__"):
            try:
                yield name, _records(name, value, notes)
            except ValueError:
                notes.append(f"Skipped {name!r}, whose rows differ in length.")


def _is_run(name: str, value: Any) -> bool:
    """Whether it is a group such as "trial_3"."""
    return bool(re.fullmatch(rf"{RUN} ?\d+", bare_name(name))) and isinstance(value, Mapping)


def _holds(value: Any, kind: Any) -> bool:
    """Whether it is a list or a cell array whose first entry is of that kind."""
    cells = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return (cells or isinstance(value, list)) and len(value) > 0 and isinstance(value[0], kind)


def _records(name: str, value: Any, notes: list[str]) -> list[Array]:
    """Cells of long arrays are records, and so is the first of three axes."""
    if _holds(value, list | np.ndarray):
        if max(map(np.size, value)) > MAX_COORDINATES:
            cells = [np.asarray(cell).squeeze() for cell in value]
            ragged = len({cell.shape for cell in cells}) > 1
            if ragged or not (isinstance(value, list) or _are_columns(cells)):
                return cells
        value = list(value)
    array = np.asarray(value).squeeze()
    if array.ndim != 3:
        return [array]
    notes.append(stack_note(repr(name) if name else "the array", array.shape))
    return list(array)


def _are_columns(cells: list[Array]) -> bool:
    """Whether the first of these vectors alone rises throughout, and so times the others."""
    rising = [cell.ndim == 1 and (cell[1:] > cell[:-1]).all() for cell in cells]
    return rising[0] and not all(rising)


def _upright(array: Array, notes: list[str]) -> Array:
    """The array as (n, d), in the byte order that pandas needs."""
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.ndim == 2 and len(array) <= MAX_COORDINATES < array.shape[1]:
        notes.append(
            "A matrix looks transposed, so its rows were taken for signals. If they are records "
            "of one signal, set group=record."
        )
        return array.T
    return array.reshape(len(array), -1)
