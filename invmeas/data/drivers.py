"""Inputs: the signals and settings that drive a system, and that it does not act back on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invmeas.data.season import Season, find_season
from invmeas.data.series import Array, Series, join, thin
from invmeas.errors import InputError

SWITCH_LEVELS = 5  # an input with no more values than this is a switch
UNRELATED = 0.15  # a correlation of neighbouring values that no resolved signal falls below


@dataclass(frozen=True)
class Drivers:
    """What drives some records: the inputs of these `names`, and a `season`."""

    names: tuple[str, ...] = ()
    held: tuple[int, ...] = ()  # the inputs that change in steps
    ranges: tuple[tuple[float, float], ...] = ()
    season: Season | None = None
    varying: bool = False  # any of them changes in the course of a record

    @staticmethod
    def of(
        series: Sequence[Series], names: tuple[str, ...], season: Any, dated: bool, notes: list[str]
    ) -> "Drivers":
        """`season` is the option of `fit`. Inputs that vary may hold the calendar's cycles too."""
        varying = any(
            np.ptp(r.inputs, axis=0).any() for r in series if r.times is not None and len(r)
        )
        cycle = find_season(series, season, dated and not varying, notes)
        if not names:
            return Drivers(season=cycle, varying=cycle is not None)
        drivers = Drivers(
            names, _held(series), _ranges(series, names), cycle, varying or bool(cycle)
        )
        for index, (name, (low, high)) in enumerate(zip(names, drivers.ranges, strict=True)):
            between = "held" if index in drivers.held else "interpolated by a cubic spline"
            how = f", and is {between} between rows" if varying else ""
            notes.append(f"The input {name} ranges from {low:.4g} to {high:.4g}{how}.")
        return drivers


def column_names(inputs: Any) -> tuple[str, ...]:
    """The names of columns, if that is what `inputs` are."""
    listed = [inputs] if isinstance(inputs, str) else inputs
    names = isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed)
    return tuple(listed) if names else ()


def by_record(inputs: Any, lengths: Sequence[int]) -> tuple[list[Array], tuple[str, ...]]:
    """Inputs (n, k) for records of these `lengths`, and their names if they have any.

    They may be shaped like the samples, be shared by all records, or hold one row for each record.
    """
    if isinstance(inputs, Mapping):
        columns = [by_record(values, lengths)[0] for values in inputs.values()]
        return [np.hstack(parts) for parts in zip(*columns, strict=True)], tuple(map(str, inputs))
    listed = isinstance(inputs, list | tuple) and len(inputs) == len(lengths)
    parts = [*map(_numbers, inputs)] if listed else _parts(_numbers(inputs), lengths)
    arrays = []
    for part, length in zip(parts, lengths, strict=True):
        settings = listed and part.ndim == 1 and len(part) != length and len(lengths) > 1
        rows = part[None] if settings else part.reshape(-1, 1) if part.ndim < 2 else part
        if rows.ndim != 2 or len(rows) not in (1, length) or rows.shape[1] > max(length, 20):
            raise InputError(
                f"inputs has the shape {part.shape} for a record of {length:,} rows. Give a row "
                "for each sample, or one for the whole record."
            )
        arrays.append(np.broadcast_to(rows, (length, rows.shape[1])))
    if len(widths := sorted({array.shape[1] for array in arrays})) > 1:
        raise InputError(f"The records differ in their number of inputs: {widths}.")
    first = inputs[0] if listed else inputs
    titles = getattr(first, "columns", [getattr(first, "name", None)])
    return arrays, tuple(titles) if all(isinstance(title, str) for title in titles) else ()


def _parts(values: Array, lengths: Sequence[int]) -> list[Array]:
    """Of one array, the part that belongs to each record."""
    count, shape = len(lengths), values.shape
    if values.ndim == 3 or (count > 1 and shape == (count, lengths[0])):
        if shape[0] != count:
            raise InputError(f"There are {count} records of samples but {shape[0]} of inputs.")
        return list(values)
    if count > 1 and shape[:1] == (sum(lengths),):
        return np.split(values, np.cumsum(lengths)[:-1])
    if count > 1 and shape[:1] == (count,):
        return [np.reshape(row, (1, -1)) for row in values]
    return [values] * count


def _numbers(values: Any) -> Array:
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"inputs are real numbers, or the names of columns: {error}.") from None
    return np.where(np.isinf(array), np.nan, array)


def with_inputs_apart(record: Series, places: Sequence[int]) -> Series:
    """With the columns at `places` as its inputs. A row that lacks one of them becomes a gap."""
    inputs, values = record.values[:, places], np.delete(record.values, places, axis=1)
    values[np.isnan(inputs).any(axis=1)] = np.nan
    clock = np.arange(len(record)) if record.times is None else record.times
    for column in inputs.T:
        known = np.isfinite(column)
        column[~known] = np.interp(clock[~known], clock[known], column[known]) if known.any() else 0
    return replace(record, values=values, driving=inputs)


def _ranges(series: Sequence[Series], names: Sequence[str]) -> tuple[tuple[float, float], ...]:
    """The least and the greatest value of each input, which must differ."""
    values = join([r.inputs[np.isfinite(r.values).any(axis=1)] for r in series])
    for name, column in zip(names, values.T, strict=True):
        if not np.ptp(column):
            raise InputError(
                f"The input {name!r} is constant at {column[0]:g}, so the data cannot show what "
                "it does. Leave it out, or add records at other settings."
            )
    return tuple(zip(values.min(axis=0).tolist(), values.max(axis=0).tolist(), strict=True))


def _held(series: Sequence[Series]) -> tuple[int, ...]:
    """The inputs that keep each value until the next row, where others follow a smooth curve.

    Those are the ones that mostly stand still, that switch among a few levels, or whose values
    are each drawn afresh.
    """
    pairs = [np.stack([r.inputs[:-1], r.inputs[1:]], 2) for r in series if r.times is not None]
    held = []
    for index in range(series[0].inputs.shape[1]):
        before, after = thin(join([p[:, index] for p in pairs] or [np.empty((0, 2))])).T
        if (
            len(np.unique(before)) <= SWITCH_LEVELS
            or np.mean(before == after) > 0.5
            or abs(np.corrcoef(before, after)[0, 1]) < UNRELATED
        ):
            held.append(index)
    return tuple(held)
