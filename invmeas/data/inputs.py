"""The many forms that `samples` and `times` may take, brought to one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invmeas.data.clock import timed_record
from invmeas.data.drivers import by_record, column_names, with_inputs_apart
from invmeas.data.series import Array, Series
from invmeas.errors import InputError
from invmeas.io.recording import MAX_COORDINATES, Recording, stack_note


@dataclass(frozen=True)
class Records:
    """Records of the same `channels`, each in order of time or untimed.

    `angles` and `skip` are those of a `Recording`, and `inputs` are the names of the inputs.
    """

    series: tuple[Series, ...]
    channels: tuple[str, ...]
    dated: bool
    notes: tuple[str, ...]
    angles: Mapping[str, float]
    skip: int | None
    inputs: tuple[str, ...] = ()


def as_records(
    samples: Any, times: Any = None, names: Sequence[str] | None = None, inputs: Any = None
) -> Records:
    """Check and convert whatever `prepare` takes. Nothing is judged an outlier, or too short."""
    notes: list[str] = []
    periods, skip = [], None
    if isinstance(samples, Recording):
        notes += samples.notes
        periods, skip = [samples.angles.get(name) for name in samples.columns], samples.skip
        times = samples.times if times is None else times
        samples, names = samples.samples, names or samples.columns
    first = samples[0] if isinstance(samples, list | tuple) and samples else samples
    if hasattr(first, "coords"):
        from invmeas.data.frames import frames_of  # pandas is slow to import

        given = [samples] if first is samples else samples
        samples = [frame for labelled in given for frame in frames_of(labelled, notes)]
    several = _holds_records(samples)
    records = list(samples) if several else [samples]
    if getattr(samples, "ndim", 0) == 3:
        advice = "If time is its first axis, pass samples.swapaxes(0, 1)."
        notes.append(f"{stack_note('the array', samples.shape)} {advice}")
    clocks = _times_of_each(times, len(records)) if several else [times]

    tables, labels = [], None
    for record, stamps in zip(records, clocks, strict=True):
        if hasattr(record, "iloc"):
            from invmeas.data.frames import unpack_frame  # pandas is slow to import

            record, own_stamps, titles = unpack_frame(record, stamps is not None, notes)
            stamps = own_stamps if stamps is None else stamps
            labels = labels or titles  # the first table sets the order of the columns
            if sorted(titles) == sorted(labels):
                record = record[:, [titles.index(label) for label in labels]]
            elif len(titles) > 1:
                raise InputError(f"The records differ in their columns: {labels} and {titles}.")
        tables.append((_as_values(record), stamps))
    arrays, clocks = [values for values, _ in tables], [stamps for _, stamps in tables]
    columns = _channel_names(arrays, names or labels)
    arrays, columns, driving = _with_input_columns(arrays, columns, inputs)
    series = [
        Series(values, None) if stamps is None else timed_record(values, stamps, notes)
        for values, stamps in zip(arrays, clocks, strict=True)
    ]
    are_dated = {record.last_dates is not None for record in series if record.times is not None}
    if len(are_dated) > 1:
        raise InputError("Some records are timed by dates and others by numbers; use one kind.")
    if driving:
        series = [with_inputs_apart(r, [*map(columns.index, driving)]) for r in series]
    angles = {name: period for name, period in zip(columns, periods, strict=False) if period}
    return Records(
        tuple(series),
        tuple(name for name in columns if name not in driving),
        True in are_dated,
        tuple(dict.fromkeys(notes)),
        {name: period for name, period in angles.items() if name not in driving},
        skip,
        driving,
    )


def _with_input_columns(
    arrays: list[Array], columns: tuple[str, ...], inputs: Any
) -> tuple[list[Array], tuple[str, ...], tuple[str, ...]]:
    """The records with the inputs among their columns, all the names, and those of the inputs."""
    if inputs is None or (isinstance(inputs, list | tuple | Mapping) and not inputs):
        return arrays, columns, ()
    if names := column_names(inputs):
        if not set(names) < set(columns) or len(set(names)) < len(names):
            raise InputError(
                f"inputs={[*names]} must name some of {', '.join(columns)}, but not all."
            )
        return arrays, columns, names
    parts, names = by_record(inputs, [*map(len, arrays)])
    count = parts[0].shape[1]
    if len(names) != count:
        letter = next(u for u in ("u", "input") if not {u, f"{u}0"} & set(columns))
        names = (letter,) if count == 1 else tuple(f"{letter}{k}" for k in range(count))
    if shared := set(names) & set(columns):
        raise InputError(
            f"{min(shared)!r} is both a column and an input. If the samples hold the inputs, give "
            f"their names instead: inputs={[*names]}."
        )
    return [np.hstack(pair) for pair in zip(arrays, parts, strict=True)], columns + names, names


def default_names(width: int) -> tuple[str, ...]:
    """x, y, z for up to three unnamed columns, and x0, x1, ... for more."""
    return tuple("xyz"[:width]) if width <= 3 else tuple(f"x{axis}" for axis in range(width))


def _holds_records(samples: Any) -> bool:
    """Whether it is several records, and not the rows of one."""
    if not isinstance(samples, list | tuple):
        return getattr(samples, "ndim", 0) == 3 and len(samples) > 0
    if not samples or np.ndim(samples[0]) == 0:
        return False
    # A nested list of short, equal rows is one table.
    width = len(samples[0])
    rows = np.ndim(samples[0]) == 1 and width <= MAX_COORDINATES and width < len(samples)
    return not (rows and all(np.shape(row) == (width,) for row in samples))


def _times_of_each(times: Any, count: int) -> list[Any]:
    """The times of each of `count` records, which may all share the same."""
    if isinstance(times, list | tuple):
        shared = not any(clock is None or np.ndim(clock) for clock in times[:1])
    else:
        shared = np.ndim(times) < 2
    if shared:
        return [times] * count
    if len(times) != count:
        raise InputError(f"There are {count} records of samples but {len(times)} of times.")
    return list(times)


def _as_values(record: Any) -> Array:
    """One record as (n, c) float64, with NaN for all that is masked or infinite."""
    if hasattr(record, "detach"):
        record = record.detach().cpu().double()
    try:
        if np.iscomplexobj(record):
            raise TypeError("they are complex; give real and imaginary parts as two columns")
        masked = np.ma.isMaskedArray(record)
        values = record.astype(float).filled(np.nan) if masked else np.asarray(record, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The samples must be real numbers: {error}.") from None
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise InputError(
            f"A record has shape {values.shape}; expected (n,), (n, d), (records, n, d) or a list "
            "of records."
        )
    if values.ndim == 1 or (len(values) == 1 and values.size > MAX_COORDINATES):
        values = values.reshape(-1, 1)
    rows, columns = values.shape
    if columns > MAX_COORDINATES:
        advice = (
            "It looks transposed: pass samples.T, or list(samples) if each row is a record."
            if rows < columns
            else "Choose fewer columns."
        )
        raise InputError(
            f"A record of shape {values.shape} has {columns:,} coordinates, and the limit is "
            f"{MAX_COORDINATES}. {advice}"
        )
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _channel_names(arrays: list[Array], names: Sequence[str] | None) -> tuple[str, ...]:
    width, *others = sorted({values.shape[1] for values in arrays})
    if others:
        raise InputError(f"The records differ in their number of columns: {[width, *others]}.")
    if names is None:
        return default_names(width)
    names = [names] if isinstance(names, str) else list(names)
    if len(names) != width:
        raise InputError(f"names={names} does not match the samples' {width} columns.")
    return tuple(map(str, names))
