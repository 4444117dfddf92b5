"""Named arrays, however deeply they are nested in structs, cells and groups, as one table."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from invmeas.errors import InputError
from invmeas.io.columns import RUN, RecordLabel, bare_name
from invmeas.io.recording import MAX_COORDINATES, Array, stack_note
from invmeas.io.table import Hints, Table, stated_step


@dataclass(frozen=True, eq=False)
class Leaf:
    """An array's `parts`, one for each record, and the names of the structures around it."""

    name: str
    parts: list[Array]
    scope: tuple[str, ...]


def from_arrays(content: Mapping[str, Any], hints: Hints) -> Table:
    """Vectors and matrices of the greatest length, or of a wanted one's length, as columns."""
    leaves = list(_leaves(content, (), hints))
    arrays = [_upright(leaf, hints) for leaf in leaves if {p.ndim for p in leaf.parts} <= {1, 2}]
    if not arrays:
        raise InputError("found no arrays of samples.")
    named = [leaf for leaf in arrays if leaf.name.lower() in hints.wanted]
    lengths = max(([len(part) for part in leaf.parts] for leaf in named or arrays), key=sum)
    columns, used = [], []
    for leaf in arrays:
        name, parts = leaf.name, leaf.parts
        parts = parts * len(lengths) if len(parts) == 1 else parts  # such as times that all share
        if [part.shape for part in parts] != [(n, parts[0].shape[1]) for n in lengths]:
            hints.notes.append(f"Skipped {name!r}, whose shape does not fit the other arrays.")
            continue
        used.append(leaf)
        rows = np.concatenate(parts)
        for index, column in enumerate(rows.T):
            title = (name if rows.shape[1] == 1 else f"{name}{index}") if name else index
            columns.append(pd.Series(column, name=title))
    frame, label = pd.concat(columns, axis=1), None
    if len(lengths) > 1:
        frame["record"] = np.repeat(np.arange(len(lengths)), lengths)
        label = RecordLabel(("record",), one_system=True)
    settings = [leaf for leaf in leaves if leaf.parts[0].size in (1, len(lengths))]
    return Table(frame, _step(named or used, settings), label=label)


def _step(arrays: list[Leaf], settings: list[Leaf]) -> float | None:
    """The time step that is stored nearest to the arrays."""
    stated = {s: {stated_step({s.name: value}) for value in s.parts[0].flat} for s in settings}
    stated = {setting: steps for setting, steps in stated.items() if None not in steps}
    if not stated:
        return None

    def nearest(array: Leaf) -> Leaf:
        around = [s for s in stated if s.scope == array.scope[: len(s.scope)]]
        return max(around or stated, key=lambda setting: len(setting.scope))

    step, *others = set().union(*(stated[nearest(array)] for array in arrays))
    if others:
        raise InputError(
            "its arrays or records differ in their time step. Set columns= to some of "
            f"{[array.name for array in arrays]} that share one, or save the times beside them."
        )
    return step


def _leaves(content: Mapping[str, Any], scope: tuple[str, ...], hints: Hints) -> Iterator[Leaf]:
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
            yield from _leaves(value, (*scope, name), hints)
        elif not name.startswith("__"):
            try:
                if parts := [part for part in _records(name, value, hints) if part.size]:
                    yield Leaf(name, parts, scope)
            except ValueError:
                hints.notes.append(f"Skipped {name!r}, whose rows differ in length.")


def _is_run(name: str, value: Any) -> bool:
    """Whether it is a group such as "trial_3"."""
    return bool(re.fullmatch(rf"{RUN} ?\d+", bare_name(name))) and isinstance(value, Mapping)


def _holds(value: Any, kind: Any) -> bool:
    """Whether it is a list or a cell array whose first entry is of that kind."""
    cells = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return (cells or isinstance(value, list)) and len(value) > 0 and isinstance(value[0], kind)


def _records(name: str, value: Any, hints: Hints) -> list[Array]:
    """Cells that are longer than any row are records, and so is one of three axes."""
    if _holds(value, list | np.ndarray):
        if np.ndim(value[0]) > 1 or max(map(np.size, value)) > MAX_COORDINATES:
            cells = [np.asarray(cell).squeeze() for cell in value]
            ragged = len({cell.shape for cell in cells}) > 1
            if ragged or not (isinstance(value, list) or _are_columns(cells)):
                return cells
        value = list(value)
    array = np.asarray(value).squeeze()
    if array.ndim != 3:
        return [array]
    what = repr(name) if name else "the array"
    if hints.trials_last and (np.argmax(array.shape) == 0 or array.shape[2] > MAX_COORDINATES):
        hints.notes.append(f"Took the last axis of {what} for its {array.shape[2]:,} records.")
        return list(np.moveaxis(array, 2, 0))
    hints.notes.append(stack_note(what, array.shape))
    return list(array)


def _are_columns(cells: list[Array]) -> bool:
    """Whether the first of these vectors rises throughout, and so times others that do not."""
    rising = [cell.ndim == 1 and (cell[1:] > cell[:-1]).all() for cell in cells]
    return bool(rising[0]) and not all(rising)


def _upright(leaf: Leaf, hints: Hints) -> Leaf:
    """Each part as (n, d), in the byte order that pandas needs."""
    parts = [part.astype(part.dtype.newbyteorder("="), copy=False) for part in leaf.parts]
    parts = [part.reshape(len(part), -1) for part in parts]
    turned = max(map(len, parts)) <= MAX_COORDINATES < max(part.shape[1] for part in parts)
    parts = [part.T for part in parts] if turned else parts
    if len(parts) == 1 and "record" in hints.group:
        parts = list(parts[0].T[..., None])
    elif turned:
        advice = " If they are records of one signal, set group=record." * (len(parts) == 1)
        hints.notes.append(
            f"A matrix looks transposed, so its rows were taken for signals.{advice}"
        )
    return replace(leaf, parts=parts)
